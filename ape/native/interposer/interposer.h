// The interposer: a library that stands in front of cuBLAS, and offers its products to libape.
//
// hooks.c    the exported functions, and finding the vendor's own      blas.c, lt.c   reading a call's arguments
// attach.c   reaching callers that did not bind to the hooks           counts.c       the report's counts
// switch.c   whether it is on, and the rules that need no plan
#pragma once

#include <string.h>

#include "../src/offer.h"
#include "entries.h"

enum { R_16F = 2, ANY_TYPE = -1 };

// Each hook exists for CUDA 12 and for CUDA 13, since a process may hold the libraries of both.
typedef enum { CUDA_12, CUDA_13, RELEASE_COUNT } Release;
typedef enum { CUBLAS, CUBLASLT, CUSOLVER, LIBRARY_COUNT } Library;

#define AS_INDEX(name, ...) AT_##name,
typedef enum {
  ENTRIES(AS_INDEX) ENTRY_COUNT,
  BEFORE_QUERIES = ENTRY_COUNT - 1,
  QUERIES(AS_INDEX) FUNCTION_COUNT
} Index;

typedef struct {
  const char *name;
  Library library;
  enum { ROUTED, BY_POINTERS, COUNTED, GROUPED } kind;
  const char *operation;
  int type, integer_bits;
  const char *signature;
  double factor;
} Entry;

extern const Entry ENTRY[FUNCTION_COUNT];

// One call of a hook.
typedef struct {
  Index index;
  Release release;
  const i64 *words;
  i64 algo;
  Product product;  // as far as it has been read
  double flops;
  Verdict verdict;
} Call;

// Return whether the last part of a path starts so.
static inline bool is_named(const char *path, const char *start) {
  const char *slash = strrchr(path, '/');
  return !strncmp(slash ? slash + 1 : path, start, strlen(start));
}

// Return the vendor's library, which then stays open, and its own function. Each is null while that is not loaded.
void *vendor_library(Library library, Release release);
void *real_function(Index index, Release release);

// Return the hook that stands in for a function that the loader has found under this name, or else that function.
void *hook_for(const char *name, void *found);
void *hook_at(Index index, Release release);

// Return the hook for an import with this symbol version, or null.
void *hook_of_version(const char *name, const char *version);

// Judge a call, and return its status.
int intercept(Index index, Release release, const i64 words[]);

// Read a call of either interface, and offer it unless there is a reason to leave it.
void judge_blas(Call *call);
void judge_lt(Call *call);

// The rules that both share. Each returns TAKEN if it has no objection.
Reason by_size(Call *call, i64 b_type, i64 c_type);
Reason by_precision(const Call *call, i64 compute, i64 math_mode);
void offer(Call *call, Stream stream);

// The kinds of type that the counts tell apart.
enum { TYPE_COUNT = 5, OTHER_TYPE = 4 };

static inline int kind_of(i64 type) {
  return type == R_32F ? 0 : type == R_64F ? 1 : type == C_32F ? 2 : type == C_64F ? 3 : OTHER_TYPE;
}

void count(const Call *call);

#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <string.h>

#include "interposer.h"

#define CUBLAS_12 "libcublas.so.12"
#define CUBLAS_13 "libcublas.so.13"
#define CUBLASLT_12 "libcublasLt.so.12"
#define CUBLASLT_13 "libcublasLt.so.13"
#define CUSOLVER_12 "libcusolver.so.11"
#define CUSOLVER_13 "libcusolver.so.12"

static const char *const VERSIONS[][RELEASE_COUNT] = {
    {CUBLAS_12, CUBLAS_13}, {CUBLASLT_12, CUBLASLT_13}, {CUSOLVER_12, CUSOLVER_13}};

#define AS_ENTRY(name, ...) {#name, __VA_ARGS__},
#define AS_QUERY(function, its_library) {.name = #function, .library = its_library},
const Entry ENTRY[FUNCTION_COUNT] = {ENTRIES(AS_ENTRY) QUERIES(AS_QUERY)};

// A hook has the symbol version of the function that it stands in for, and not as a default. So it takes only the calls
// that were linked against that release, and a program that asks dlsym whether cuBLAS is loaded is not misled.
#define AS_ARGUMENT(i) word##i
#define HOOK(name, library, release)                                                    \
  SHARED int hook_##release##_##name(EACH_WORD(AS_PARAMETER)) {                         \
    return intercept(AT_##name, CUDA_##release, (const i64[]){EACH_WORD(AS_ARGUMENT)}); \
  }                                                                                     \
  __asm__(".symver hook_" #release "_" #name "," #name "@" library##_##release);
#define AS_HOOKS(name, library, ...) HOOK(name, library, 12) HOOK(name, library, 13)
ENTRIES(AS_HOOKS)

#define AS_ADDRESSES(name, ...) {hook_12_##name, hook_13_##name},
static const Function HOOKS[ENTRY_COUNT][RELEASE_COUNT] = {ENTRIES(AS_ADDRESSES)};

static void *_Atomic reals[FUNCTION_COUNT][RELEASE_COUNT];

void *hook_at(Index index, Release release) { return (void *)(uintptr_t)HOOKS[index][release]; }

typedef struct {
  int skipped;
  char path[4096];
} Search;

static int next_vendor_library(struct dl_phdr_info *object, size_t size, void *data) {
  Search *search = data;
  const char *slash = strrchr(object->dlpi_name, '/'), *name = slash ? slash + 1 : object->dlpi_name;
  if ((strncmp(name, "libcublas", 9) && strncmp(name, "libcusolver", 11)) || search->skipped--) return 0;
  snprintf(search->path, sizeof search->path, "%s", object->dlpi_name);
  return size > 0;
}

// RTLD_NEXT finds nothing in a library that was opened locally, as they are under Python. The library stays open.
static void *look_for(const char *name, const char *version) {
  for (int i = 0;; i++) {
    Search search = {.skipped = i};
    if (!dl_iterate_phdr(next_vendor_library, &search)) return NULL;
    void *library = dlopen(search.path, RTLD_LAZY | RTLD_NOLOAD);
    void *function = library ? dlvsym(library, name, version) : NULL;
    if (function) return function;
    if (library) dlclose(library);
  }
}

void *real_function(Index index, Release release) {
  void *function = reals[index][release];
  if (function) return function;
  function = look_for(ENTRY[index].name, VERSIONS[ENTRY[index].library][release]);
  dlerror();  // the program must not find our failures there
  return reals[index][release] = function;
}

void *hook_for(const char *name, void *found) {
  for (Index index = 0; found && index < ENTRY_COUNT; index++) {
    if (strcmp(name, ENTRY[index].name)) continue;
    for (Release release = 0; release < RELEASE_COUNT; release++)
      if (found == real_function(index, release)) return hook_at(index, release);
  }
  return found;
}

// The kernels that a context has loaded. Each goes by a description from Python, whose first line is its name.
#pragma once

#include "context.h"
#include "words.h"

typedef struct Kernel {
  struct Kernel *next;
  void *function;
  bool may_start_early;  // because it waits for its predecessor by itself
  i64 shared_bytes;      // that it has been allowed, under KERNELS_LOCK
  char description[];
} Kernel;

// Find these kernels. The planner is asked for those that are not loaded yet.
Status find_kernels(Context *context, const Text descriptions[], i64 count, Kernel *kernels[]);

Status allow_shared_bytes(Kernel *kernel, i64 bytes);

// Return all that the planner needs to know of the context's GPU.
Status describe_fully(Context *context, Card *card);

// These three work on the current context. The words are a list of description, `may_start_early` and image.
SHARED Status ape_load_kernels(const i64 *words, size_t count);
SHARED Status ape_find_function(const char *description, void **function);
SHARED Status ape_describe_fully(Card *card);

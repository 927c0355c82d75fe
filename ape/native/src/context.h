// What the library keeps for each CUDA context.
#pragma once

#include <stdatomic.h>

#include "driver.h"

enum { MOST_CLUSTER_SIZE = 8 };

// What the planner is told of a GPU. `RawCard` in ape/cuda/runtime/device.py has the same fields.
typedef struct {
  char name[128];
  i64 major, minor, sms, clock_khz, memory_clock_khz, bus_bits, has_memory_pools, most_shared_bytes, memory_bytes;
  i64 resident_clusters[MOST_CLUSTER_SIZE];  // of each size from 1 on, or zeros if they have not been counted
} Card;

// It is never freed, so programs may point to it. A context that has been destroyed or reset never returns its `id`.
typedef struct Context {
  struct Context *next;
  unsigned long long id;
  void *raw;
  int device;
  Card card;  // without its clusters
  _Atomic i64 resident_clusters[MOST_CLUSTER_SIZE];
  struct Kernel *kernels;                     // under KERNELS_LOCK
  struct Handle *idle_handles;                // of cuBLAS, under HANDLES_LOCK
  void *_Atomic pool;                         // of workspace
  struct GraphBuffer *_Atomic graph_buffers;  // under WORKSPACE_LOCK
  struct Counters *_Atomic counters;
  volatile uint32_t *_Atomic hints;  // pinned, for skipping.c
} Context;

// Return the thread's context. As in CUDA's runtime, a thread that has none gets the primary context of device 0.
Status current_context(Context **context);

// Return the contexts that the library has met, or the current one if it is among them. These create nothing.
Context *all_contexts(void);
Context *known_current_context(void);

SHARED Status ape_describe(int ordinal, Card *card);

// The library's locks. None is held while Python is called, and none while another is taken.
#pragma once

typedef enum {
  LIBRARIES_LOCK,
  CONTEXTS_LOCK,
  WORKSPACE_LOCK,
  COUNTERS_LOCK,
  KERNELS_LOCK,
  HANDLES_LOCK,
  CACHE_LOCK,
  HELPER_LOCK,
  GATE_LOCK,
  LOCK_COUNT
} Lock;

void lock(Lock which);
void unlock(Lock which);

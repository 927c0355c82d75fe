// What the C programs that know nothing of ape share.
#pragma once
#include <cuda_runtime.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static void require(int status, const char *what) {
  if (!status) return;
  fprintf(stderr, "%s failed with status %d.\n", what, status);
  exit(1);
}

static double after_waiting(void) {
  struct timespec time;
  require(cudaDeviceSynchronize(), "A kernel");
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + 1e-9 * time.tv_nsec;
}

static void *allocated(size_t bytes) {
  void *memory = NULL;
  require(cudaMalloc(&memory, bytes), "cudaMalloc");
  return memory;
}

// Return the next of a sequence that is uniform in (-1, 1).
static double uniform(uint64_t *state) {
  *state = *state * 6364136223846793005u + 1442695040888963407u;
  return (double)(int64_t)*state * 0x1p-63;
}

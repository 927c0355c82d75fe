// Reads `source`, writes `target`, or copies one to the other. With neither, this is the empty kernel.
//
// A block takes PER_THREAD * THREADS vectors of 16 bytes, and the grid covers the memory exactly.
// Parameters  READS, WRITES, THREADS, PER_THREAD.
#include "common/common.cuh"

extern "C" __global__ void __launch_bounds__(THREADS) probe_memory(const uint4 *source, uint4 *target) {
  const i64 first = (i64)blockIdx.x * PER_THREAD * THREADS + threadIdx.x;
  uint4 values[PER_THREAD];
  u32 digest = 0;
  UNROLLED for (int i = 0; i < PER_THREAD; ++i) {
    const u32 noise = (first + i * THREADS) * 2654435761u;
    values[i] = READS ? source[first + i * THREADS] : make_uint4(noise, noise * 3, noise * 5, noise * 7);
    digest ^= values[i].x ^ values[i].y ^ values[i].z ^ values[i].w;
  }
  if (WRITES) {
    UNROLLED for (int i = 0; i < PER_THREAD; ++i)
      target[first + i * THREADS] = values[i];
  } else if (READS && digest == 0x9E3779B9) {  // almost never, but the loads cannot be left out
    target[first].x = digest;
  }
}

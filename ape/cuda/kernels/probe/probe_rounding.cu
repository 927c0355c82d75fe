// dot.c += dot.a . dot.b, by one tensor instruction.
//
// Every row of A is `a` and every column of B is `b`, so each entry of the result is the same sum.
// Parameters  TYPE, and WGMMA. One block of 128 threads.
#include "probe/probe_instructions.cuh"

struct Dot {
  u32 a[8];
  u32 b[8];
  float c;
};

extern "C" __global__ void __launch_bounds__(128) probe_rounding(Dot *dot) {
  const int word = threadIdx.x % 4;
  u32 a[4] = {dot->a[word], dot->a[word], dot->a[word + 4], dot->a[word + 4]};
  float d[4] = {dot->c, dot->c, dot->c, dot->c};
#if WGMMA
  __shared__ __align__(128) u32 tile[64];  // unswizzled: 16 bytes of each of 8 columns, and then the other 16
  if (threadIdx.x < 64) tile[threadIdx.x] = dot->b[threadIdx.x / 32 * 4 + word];
  show_to_tensor_cores();
  __syncthreads();
  pin(a);
  pin(d);
  wgmma_fence();
  wgmma(TYPE(), d, a, describe(tile, 128, 128, 0));
  wgmma_commit();
  wgmma_wait<0>();
  pin(d);
#else
  mma(TYPE(), d, a, {dot->b[word], dot->b[word + 4]});
#endif
  __syncthreads();
  if (threadIdx.x == 0) dot->c = d[0];
}

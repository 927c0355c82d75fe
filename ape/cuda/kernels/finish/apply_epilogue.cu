// out = epilogue(sums), for the dense FP32 sums that cuBLAS left in the workspace, or for zeros.
// One thread takes four entries of a row.
#include "finish/store.cuh"

extern "C" __global__ void __launch_bounds__(256) apply_epilogue(KERNEL_ARGUMENTS) {
  grid_dependency_wait();
  const u32 m = args.m, n = args.n, runs = ceil_div(n, 4);
  for (i64 index = (i64)blockIdx.x * blockDim.x + threadIdx.x; index < args.matrices * m * runs;
       index += (i64)gridDim.x * blockDim.x) {
    const i64 row = index / runs;
    const int j = index % runs * 4;
    const Run run = {int(row / m), int(row % m), j, false, (1u << min(n - j, 4u)) - 1};
    float sums[4];
    UNROLLED for (int s = 0; s < 4; ++s)
      sums[s] = args.has_sums && j + s < n ? ((const float *)(call.workspace + args.sums))[row * n + j + s] : 0;
    store_four(call, args, run, sums);
  }
}

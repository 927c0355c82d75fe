// Add up planes of scaled partial sums, then certify and store the result. One warp takes one patch at a time.
//
// Input  The planes that cuBLAS wrote, or the slices of k that packed.cu did.
// Order  Planes are added in order, in FP64, and rounded once.
#include "common/triangle.cuh"
#include "finish/certify.cuh"

constexpr int WARPS = 4;

extern "C" __global__ void __launch_bounds__(32 * WARPS) finish(KERNEL_ARGUMENTS) {
  __shared__ __align__(16) float patches[WARPS][PATCH_FLOATS];
  grid_dependency_wait();
  if (args.may_abandon && failure_counts_of(call, args).forecast) return;
  const int warp = threadIdx.x / 32, r = threadIdx.x % 32 / 8, c = threadIdx.x % 8 * 4;
  const u32 down = ceil_div(args.m, PATCH_ROWS), across = ceil_div(args.n, PATCH_COLUMNS);
  float *patch = patches[warp];
  for (i64 index = blockIdx.x * WARPS + warp; index < args.matrices * down * across; index += gridDim.x * WARPS) {
    const i64 band = index / across;
    const int matrix = band / down, row = band % down * PATCH_ROWS, column = index % across * PATCH_COLUMNS;
    if (args.triangular && column / SQUARE > row / SQUARE) continue;
    double totals[4][4] = {};
    _Pragma("unroll 2") for (int plane = 0; plane < args.plane_count; ++plane) {
      UNROLLED for (int q = 0; q < 4; ++q) {
        const float4 part = *(const float4 *)in_plane<float>(call, args, plane, matrix, row + 4 * q + r, column + c);
        totals[q][0] += part.x;
        totals[q][1] += part.y;
        totals[q][2] += part.z;
        totals[q][3] += part.w;
      }
    }
    UNROLLED for (int q = 0; q < 4; ++q) {
      *(float4 *)(patch + (4 * q + r) * PATCH_STRIDE + c) =
          make_float4(totals[q][0], totals[q][1], totals[q][2], totals[q][3]);
    }
    __syncwarp();
    finish_patch(call, args, matrix, row, column, patch, false, false);
    __syncwarp();
  }
}

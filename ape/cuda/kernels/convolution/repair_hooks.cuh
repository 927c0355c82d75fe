// The hooks with which repair.cu reads a convolution's operands, and redoes the sums that padding has spoilt.
#pragma once
#include "convolution/skip_padding.cuh"
#include "finish/repair_slices.cuh"

constexpr int REPAIR_BLOCKS = 1;
constexpr bool HAS_EVEN_ROWS = false;

template <int SIDE, int ROWS> struct FeedSource {
  const char *base;
  const Spot *origins;

  DEVICE void locate(const Call &call, const Args &args, const Strides &strides, int matrix, int, int) {
    base = (SIDE ? call.b : call.a) + offset_of(args, strides, matrix, 0, 0);
  }

  // Finds the spot of each of the block's rows once, in shared memory.
  DEVICE void prepare(const Args &args, int first_row, int row) {
    __shared__ Spot spots[ROWS];
    const int t = threadIdx.x;
    origins = spots + row;
    if (t < ROWS) spots[t] = spot_of_row(SIDE ? args.windows.b : args.windows.a, first_row + t, base);
    __syncthreads();
  }

  template <int GAP, int TYPE, int COUNT>
  DEVICE void load(float (&values)[COUNT], const Args &args, const Strides &, int k, int available) const {
    const Gather &gather = SIDE ? args.windows.b : args.windows.a;
    const Spot tap = spot_of(gather.k, k);
    UNROLLED for (int q = 0; q < COUNT; ++q)
      values[q] = GAP * q < available ? value_at(gather, origins[GAP * q] + tap) : 0;
  }
};

DEVICE double corrected_share(const Call &call, const Args &args, const Job &job, int i, int j, double sum) {
  if (isnan(sum) && skips_pixels(args, i))
    return sum_inside(call, args, job.matrix, i, j, job.first_k + threadIdx.x, job.end_k, THREADS);
  return sum;
}

// The warp shares each dot product that it redoes.
template <int PITCH>
DEVICE void correct_patch(const Call &call, const Args &args, int matrix, int row, int column, double *patch) {
  if (!args.windows.skips_padding) return;
  const int lane = threadIdx.x % 32;
  ROLLED for (int i = row; i < min(row + PATCH_ROWS, (int)args.m); ++i, patch += PITCH) {
    const bool is_spoilt = column + lane < args.n && isnan(patch[lane]) && skips_pixels(args, i);
    ROLLED for (u32 left = __ballot_sync(ALL_LANES, is_spoilt); left; left &= left - 1) {
      const int owner = __ffs(left) - 1;
      const double sum = sum_over_warp(sum_inside(call, args, matrix, i, column + owner, lane, args.k, 32));
      if (lane == owner) patch[lane] = sum;
    }
  }
  __syncwarp();
}

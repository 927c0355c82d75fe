// The gradient of a depthwise weight in plain FP32, where the channels are neighbours in memory.
//
// Work        A block takes 32 channels, one for each lane, and a square of TAPS by TAPS entries of each. The terms come
//             in runs along a row of the result's gradient, and the warps take the runs of a plane in turn. Those of
//             neighbouring warps lie under one another, and so share most of their pixels through L1.
// Order       A thread sums its terms in FP32. The warps' sums, and then the planes, are added in FP64.
// Parameters  TAPS; STEP, the layer's stride along a row; BLOCKS, that share a multiprocessor.
#include "common/planes.cuh"

constexpr int WARPS = 8;
constexpr int RUN = 8;
constexpr int SPAN = (RUN - 1) * STEP + TAPS;  // of the pixels that a run meets in one row

extern "C" __global__ void __launch_bounds__(32 * WARPS, BLOCKS) sum_by_channels(KERNEL_ARGUMENTS) {
  __shared__ float of_warps[WARPS][TAPS][32];
  const int warp = uniform(threadIdx.x / 32), lane = threadIdx.x % 32;
  const u32 across = ceil_div(args.m, TAPS), squares = ceil_div(args.matrices, TAPS) * across;
  const u32 square = blockIdx.x % squares, channel = blockIdx.x / squares * 32 + lane;
  const int top = square / across * TAPS, left = square % across * TAPS;
  const Pictures &x = args.x, &y = args.y;
  const i64 own = 4ll * min(channel, (u32)args.n - 1);
  const u32 runs_across = ceil_div(y.width, RUN), runs = args.images * runs_across * y.height;
  const u32 first = blockIdx.y * args.runs_of_a_plane, end = min(first + (u32)args.runs_of_a_plane, runs);
  grid_dependency_wait();

  float sums[TAPS][TAPS] = {};
  ROLLED for (u32 run = first + warp; run < end; run += WARPS) {
    const u32 strip = run / (u32)y.height, image = strip / runs_across;
    const int row = run % (u32)y.height, column = strip % runs_across * RUN, length = (int)y.width - column;
    const int start = column * STEP + left - (int)args.before[1];
    const char *from = call.b + own + image * y.image_bytes + row * y.row_bytes + column * y.pixel_bytes;
    float factors[RUN];
    UNROLLED for (int j = 0; j < RUN; ++j, from += y.pixel_bytes)
      factors[j] = j < length ? *(const float *)from : 0;
    UNROLLED for (int r = 0; r < TAPS; ++r) {
      const int at = row * (int)args.row_stride + (top + r) * (int)args.row_dilation - (int)args.before[0];
      const u32 width = (u32)at < x.height ? x.width : 0;
      from = call.a + own + image * x.image_bytes + at * x.row_bytes + start * x.pixel_bytes;
      float pixels[SPAN];
      UNROLLED for (int j = 0; j < SPAN; ++j, from += x.pixel_bytes)
        pixels[j] = u32(start + j) < width ? *(const float *)from : 0;
      UNROLLED for (int j = 0; j < RUN; ++j) {
        UNROLLED for (int t = 0; t < TAPS; ++t) {
          if (j < length) sums[r][t] = fmaf(pixels[j * STEP + t], factors[j], sums[r][t]);
        }
      }
    }
  }

  UNROLLED for (int r = 0; r < TAPS; ++r) {
    __syncthreads();
    UNROLLED for (int t = 0; t < TAPS; ++t)
      of_warps[warp][t][lane] = sums[r][t];
    __syncthreads();
    if (warp >= TAPS || top + r >= args.matrices || left + warp >= args.m || channel >= args.n) continue;
    double total = 0;
    UNROLLED for (int other = 0; other < WARPS; ++other)
      total += of_warps[other][warp][lane];
    partial_sum(call, args, blockIdx.y, top + r, left + warp, channel) = total;
  }
}

// The main loop's copier for a convolution that is packed by lanes, as ape/cuda/lower/convolution/lanes.py explains.
//
// A tile's rows are those of several windows, and each window's lie in other lines. So each thread of the loading warp
// copies one segment of them. A segment starts at a multiple of 8 rows, which keeps the swizzle in step with the
// address.
#pragma once
#include "hopper/main_loop.cuh"

template <int SHARE> struct SegmentCopier {
  static constexpr int OWN_ROWS = TILE_ROWS / CLUSTER;
  static constexpr int left_out = CLUSTER * SHARE - TILE_ROWS * LINE_BYTES;  // of a slot: the rows past the tile

  int to;  // these two count from where WholeCopier would start
  i64 from;
  int bytes;

  DEVICE SegmentCopier(const Args &args, const Job &job) {
    const Segments &segments = args.windows.segments;
    const int rows = min((int)segments.rows, OWN_ROWS), first = threadIdx.x % 32 * rows,
              half = blockIdx.x % CLUSTER * SHARE;
    const int row = blockIdx.x % CLUSTER * OWN_ROWS + first;
    u32 window = job.row + row;
    const u32 image = take_digit(window, segments.images);
    const u32 line = job.row + row < args.m ? distance_to_tap(args.windows.taps.axes, window) : 0;
    to = row * LINE_BYTES - half;
    from = line * args.a.line_bytes + ((i64)image - job.row) * LINE_BYTES - half;
    bytes = first < OWN_ROWS ? rows * LINE_BYTES : 0;
  }

  // A thread that fell two rounds behind the others would wait for ever.
  DEVICE bool takes_part() const {
    __syncwarp();
    return bytes;
  }

  DEVICE bool leads() const { return threadIdx.x % 32 == 0; }
};

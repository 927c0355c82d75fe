// What the kernels that pack by lanes share. ape/cuda/lower/convolution/lanes.py explains the layout.
#pragma once
#include "common/failure_counts.cuh"
#include "convolution/gather.cuh"

// One channel's statistics. All three start at zero, and are combined as integers, so that they do not depend on
// timing.
struct Totals {
  u32 largest;  // the bits of a magnitude, in which NaN is above infinity
  u32 lost;
  u32 peak;  // the last place that holds the largest magnitude
};

DEVICE i64 channel_stride(const Gather &pixels) { return pixels.k[sizeof(pixels.k) / sizeof(Digit) - 1].bytes; }

DEVICE Totals *totals_of(const Call &call, const LaneSource &source, int matrix) {
  return (Totals *)(call.workspace + source.totals) + matrix * source.rows;
}

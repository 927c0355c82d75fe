// When each pixel is packed once, a window is one packed row for each tap, each with a scale of its own.
#pragma once
#include "common/packed_operands.cuh"
#include "convolution/matrix_hooks.cuh"

DEVICE u32 rows_to_tap(const Taps &taps, u32 tap) { return (u32)taps.first_row + distance_to_tap(taps.axes, tap); }

// A tap's factors, one for each padded row, which bring a pixel's scale to its window's.
DEVICE float *factors_of(const Call &call, const Args &args, int matrix, int tap) {
  const Taps &taps = args.windows.taps;
  return (float *)(call.workspace + taps.factors) +
         (packed_matrix(args.a, matrix) * taps.count + tap) * args.a.padded_rows;
}

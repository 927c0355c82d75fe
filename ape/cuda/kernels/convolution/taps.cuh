// When each pixel is packed once, a window is one packed row for each tap, each with a scale of its own.
#pragma once
#include "common/packed_operands.cuh"

DEVICE u32 rows_to_tap(const Taps &taps, u32 tap) {
  const u32 along_x = take_digit(tap, taps.across);
  u32 rows = 0;
  UNROLLED for (int i = 0; i < 2; ++i) {
    u32 t = i ? along_x : tap;
    const u32 phase = take_digit(t, taps.axes[i].period);
    rows += phase * (u32)taps.axes[i].phase_rows + t * (u32)taps.axes[i].shift;
  }
  return rows;
}

// From a pixel's scale to its window's, for each padded row.
DEVICE float *factors_of(const Call &call, const Args &args, int matrix, int tap) {
  const Taps &taps = args.windows.taps;
  return (float *)(call.workspace + taps.factors) + (packed_matrix(args.a, matrix) * taps.count + tap) * args.a.padded_rows;
}

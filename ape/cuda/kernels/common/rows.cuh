// One row of A or column of B as the caller holds it, for the paths that read single values.
#pragma once
#include "common/elements.cuh"
#include "common/arguments.cuh"

#if IS_CONVOLUTION
struct Row {
  const Gather &gather;
  Spot origin;

  DEVICE Row(const Call &call, const Args &args, int side, int matrix, int row)
      : gather(side ? args.windows.b : args.windows.a),
        origin(spot_of_row(gather, row,
                           (side ? call.b : call.a) + batch_offset(args, (side ? args.b : args.a).strides, matrix))) {}

  DEVICE float at(int k, int) const { return value_at(gather, origin + spot_of(gather.k, k)); }
};

// From an index along a packed row. By pixels those go tap by tap, with padded channels, and padding gives args.k.
DEVICE int unpacked_k(const Args &args, u32 index) {
  const Taps &taps = args.windows.taps;
  if (taps.count == 1) return index;
  const int channel = take_digit(index, taps.padded_channels);
  return channel < taps.channels ? index * taps.tap_step + channel * taps.channel_step : args.k;
}
#else
struct Row {
  const Strides &strides;
  const char *first;

  DEVICE Row(const Call &call, const Args &args, int side, int matrix, int row)
      : strides((side ? args.b : args.a).strides),
        first((side ? call.b : call.a) + offset_of(args, strides, matrix, row, 0)) {}

  DEVICE float at(int k, int type) const { return load_float(first + k * strides.column, type); }
};

DEVICE int unpacked_k(const Args &, u32 index) { return index; }
#endif

// The hooks that describe a convolution's arrays as matrices, and the places of its results and biases.
#pragma once
#include "common/elements.cuh"
#include "common/arguments.cuh"
#include "convolution/gather.cuh"

constexpr int READS_AHEAD = 4;
constexpr bool HAS_INFINITE_LOSSES = true;  // from pack_hooks.cuh and join_lanes.cu
constexpr bool IS_ALL_FLOAT32 = true;

struct Row {
  const Gather &gather;
  Spot origin;

  DEVICE Row(const Call &call, const Args &args, int side, int matrix, int row)
      : gather(side ? args.windows.b : args.windows.a),
        origin(spot_of_row(gather, row,
                           (side ? call.b : call.a) + batch_offset(args, (side ? args.b : args.a).strides, matrix))) {}

  DEVICE float at(int k, int) const { return value_at(gather, origin + spot_of(gather.k, k)); }
};

// When A is packed by pixels, a packed row goes tap by tap, with padded channels. An index in the padding gives args.k.
DEVICE int unpacked_k(const Args &args, u32 index) {
  const Taps &taps = args.windows.taps;
  if (taps.count == 1) return index;
  const int channel = take_digit(index, taps.padded_channels);
  return channel < taps.channels ? index * taps.tap_step + channel * taps.channel_step : args.k;
}

DEVICE bool is_triangular(const Args &) { return false; }

DEVICE bool has_row(const Args &args, int i) {
  return steps_to_row(args.windows.out, i).is_inside(args.windows.wanted);
}

// The spot of a row's column 0 in the result. Its other columns lie `windows.out.k` from there: evenly apart, if
// `windows.out.is_straight`.
DEVICE Spot spot_of_results(const Call &call, const Args &args, int matrix, int i) {
  return spot_of_row(args.windows.out, i, call.out + batch_offset(args, args.out, matrix));
}

DEVICE bool is_in_result(const Args &args, const Spot &spot) { return spot.is_inside(args.windows.out.box); }
DEVICE char *address_of(const Spot &spot) { return (char *)__cvta_global_to_generic(spot.bytes); }

DEVICE void store_at(const Args &args, const Spot &spot, float value) {
  if (is_in_result(args, spot)) *(float *)address_of(spot) = value;
}

// The bias of column j. Even a j past the last column gives some channel's.
DEVICE const float *bias_at(const Call &call, const Args &args, int matrix, u32 j) {
  take_digit(j, args.windows.columns[1]);
  return (const float *)(call.c + offset_of(args, args.c, matrix, 0, take_digit(j, args.windows.columns[0])));
}

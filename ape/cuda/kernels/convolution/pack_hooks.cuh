// The hooks with which pack.cu reads a convolution's operands, whose rows are windows, pixels or filters.
#pragma once
#include "common/arguments.cuh"
#include "convolution/gather.cuh"

constexpr int HELD_VALUES = 16;
constexpr int PACK_BLOCKS = 3;
constexpr bool SIDES_SHARE_CODE = false;  // a branch for each side makes the many fields of its Gather constants

struct StripRow {
  int lines;
  int length;
  const char *source;
  const Gather &gather;
  Spot origin;

  DEVICE StripRow(const Args &args) : gather(blockIdx.y ? args.windows.b : args.windows.a) {}

  DEVICE void locate(const Call &call, const Args &args, const Operand &x, int matrix, int row) {
    origin = spot_of_row(gather, row, (blockIdx.y ? call.b : call.a) + batch_offset(args, x.strides, matrix));
    lines = gather.lines;
    length = row < x.rows && (!gather.is_straight || origin.is_inside(gather.box)) ? gather.length : 0;
    source = (const char *)__cvta_global_to_generic(origin.bytes);
  }

  DEVICE bool is_scattered() const { return !gather.is_straight; }

  template <class Element, int VALUES> DEVICE void load_scattered(Element (&values)[VALUES], int k) const {
    constexpr int OUTER = sizeof(gather.k) / sizeof(Digit) - 1;
    const Digit &inner = gather.k[OUTER];
    const Spot step = step_of(inner, 1);
    u32 run = k;
    const int left = (int)inner.base - take_digit(run, inner);  // before the innermost digit carries
    Spot spot = k < length ? origin + spot_of(gather.k, k) : NOWHERE;
    if (left >= VALUES) {
      UNROLLED for (int i = 0; i < VALUES; ++i, spot = spot + step)
        values[i] = value_at(gather, spot);
      return;
    }
    int next = left;
    UNROLLED for (int i = 0; i < VALUES; ++i, spot = spot + step) {
      if (i && i == next) {
        const Spot start = spot_of_first<OUTER>(gather.k, ++run);
        spot = i < length - k ? origin + start : NOWHERE;
        next += (int)inner.base;
      }
      values[i] = value_at(gather, spot);
    }
  }
};

// Padding may make NaN of the entries of a filter that is not finite.
DEVICE bool distrusts_nans(const Args &args, u32 largest) {
  return blockIdx.y && args.windows.skips_padding && largest >= INFINITY_BITS;
}

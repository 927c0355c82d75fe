// Matrices whose rows are windows of images. ../gather.py fills in the same fields, in the same order.
//
// A row's index, and an index along k, are each a few digits. Every digit moves a spot in memory and in an image, and a
// spot outside the image stands for zero. That covers padding, strides, dilation and any layout.
#pragma once
#include "common/common.cuh"

struct Digit {
  i64 base;
  i64 bits;     // that hold base - 1
  i64 inverse;  // 2^(31 + bits) / base, rounded up
  i64 bytes;    // these three are what one step adds to a spot
  i64 y;
  i64 x;
};

struct Gather {
  Digit rows[5];  // the most significant first
  Digit k[3];
  i64 bytes;      // these three are the spot of row 0 at k = 0
  i64 y;
  i64 x;
  i64 height;
  i64 width;
  i64 length;     // of a row
  i64 lines;      // that a packed row takes
  i64 is_straight;  // whether a row stays on one pixel, and its values are evenly spaced
};

// Along one axis, tap t reads the packed pixel that lies (t % period) * phase + (t / period) * shift rows further on.
struct TapAxis {
  Digit period;
  i64 phase;
  i64 shift;
};

// When each pixel is packed once, a window is several packed rows: one for each tap.
struct Taps {
  i64 count;    // 1 if whole windows are packed
  Digit across;
  Digit steps;  // of the main loop, for one tap
  TapAxis axes[2];
  i64 pixel_rows;   // that are packed, for each matrix
  i64 pixel_scans;  // workspace offset of their scans
  i64 factors;      // workspace offset of [matrix][tap][padded row]: from a pixel's scale to its window's
};

struct Windows {
  Gather a;
  Gather b;
  Gather out;  // by rows alone. Those outside it lie between two rows of an image, and are dropped.
  Taps taps;
};

struct alignas(16) Spot {
  i64 bytes;
  int y;
  int x;

  DEVICE Spot operator+(const Spot &other) const { return {bytes + other.bytes, y + other.y, x + other.x}; }
  DEVICE bool is_inside(const Gather &gather) const { return ((u32)y < (u32)gather.height) & ((u32)x < (u32)gather.width); }
};

constexpr int FAR = 1 << 29;  // a coordinate that is outside any image, even with another added

// Takes the digit off an index below 2^31, and returns it.
DEVICE u32 take_digit(u32 &index, const Digit &digit) {
  const u32 whole = index;
  index = __umulhi(2 * index, digit.inverse) >> (u32)digit.bits;
  return whole - index * (u32)digit.base;
}

DEVICE Spot step_of(const Digit &digit, u32 count) { return {count * digit.bytes, int(count * (u32)digit.y), int(count * (u32)digit.x)}; }

template <int COUNT> DEVICE Spot spot_of(const Digit (&digits)[COUNT], u32 index) {
  Spot spot = {};
  UNROLLED for (int i = COUNT - 1; i > 0; --i) {
    if (COUNT <= 3 || (u32)digits[i].base > 1) spot = spot + step_of(digits[i], take_digit(index, digits[i]));
  }
  return spot + step_of(digits[0], index);
}

DEVICE Spot spot_of_row(const Gather &gather, u32 row, const char *base = nullptr) {
  return Spot{(i64)base + gather.bytes, (int)gather.y, (int)gather.x} + spot_of(gather.rows, row);
}

// The spot's bytes count from address 0. Left to itself, the compiler puts the whole address under the test.
DEVICE float value_at(const Gather &gather, const Spot &spot) {
  float value;
  asm volatile("{ .reg .pred p; setp.lt.u32 p, %2, %3; setp.lt.and.u32 p, %4, %5, p; mov.f32 %0, 0f00000000; @p ld.global.f32 %0, [%1]; }"
               : "=&f"(value) : "l"(spot.bytes), "r"(spot.y), "r"((u32)gather.height), "r"(spot.x), "r"((u32)gather.width));
  return value;
}

DEVICE u32 rows_to_tap(const Taps &taps, u32 tap) {
  const u32 along_x = take_digit(tap, taps.across);
  u32 rows = 0;
  UNROLLED for (int i = 0; i < 2; ++i) {
    u32 t = i ? along_x : tap;
    const u32 phase = take_digit(t, taps.axes[i].period);
    rows += phase * (u32)taps.axes[i].phase + t * (u32)taps.axes[i].shift;
  }
  return rows;
}

// Matrices whose rows are windows of images. ape/cuda/lower/convolution/gather.py defines and explains the structs.
#pragma once
#include "common/common.cuh"

struct alignas(16) Spot {
  i64 bytes;
  u32 y;
  u32 x;

  DEVICE Spot operator+(const Spot &other) const { return {bytes + other.bytes, y + other.y, x + other.x}; }
  DEVICE bool is_inside(const Box &box) const {
    return ((y & (u32)box.row_bits) < (u32)box.height) & (y < (u32)box.rows) & (x < (u32)box.width);
  }
};

constexpr Spot NOWHERE = {0, 0, 1u << 31};  // outside any image, even with another spot added

// Takes the digit off an index below 2^31, and returns it.
DEVICE u32 take_digit(u32 &index, const Digit &digit) {
  const u32 whole = index;
  index = __umulhi(2 * index, digit.inverse) >> (u32)digit.bits;
  return whole - index * (u32)digit.base;
}

DEVICE Spot step_of(const Digit &digit, u32 count) {
  return {count * digit.bytes, count * (u32)digit.y, count * (u32)digit.x};
}

// The spot of an index, by the first USED of the digits. A row's digits are many, and mostly idle.
template <int USED, int COUNT> DEVICE Spot spot_of_first(const Digit (&digits)[COUNT], u32 index) {
  Spot spot = {};
  UNROLLED for (int i = USED - 1; i > 0; --i) {
    if (COUNT <= 4 || (u32)digits[i].base > 1) spot = spot + step_of(digits[i], take_digit(index, digits[i]));
  }
  return spot + step_of(digits[0], index);
}

template <int COUNT> DEVICE Spot spot_of(const Digit (&digits)[COUNT], u32 index) {
  return spot_of_first<COUNT>(digits, index);
}

// How far a row's spot lies from that of row 0.
DEVICE Spot steps_to_row(const Gather &gather, u32 row) {
  constexpr int LAST = sizeof(gather.rows) / sizeof(Digit) - 1;
  const u32 last = take_digit(row, gather.rows[LAST]);
  Spot spot = spot_of_first<LAST>(gather.rows, row) + step_of(gather.rows[LAST], last);
  if (last >= (u32)gather.real_rows) spot.x = NOWHERE.x;
  return spot;
}

DEVICE Spot spot_of_row(const Gather &gather, u32 row, const char *base = nullptr) {
  return Spot{(i64)base + gather.bytes, (u32)gather.y, (u32)gather.x} + steps_to_row(gather, row);
}

// The spot's bytes count from address 0. Left to itself, the compiler puts the whole address under the test.
DEVICE float value_at(const Gather &gather, const Spot &spot) {
  const Box &box = gather.box;
  float value;
  asm volatile("{ .reg .pred p; setp.lt.u32 p, %2, %3; setp.lt.and.u32 p, %4, %5, p; setp.lt.and.u32 p, %6, %7, p;"
               "  mov.f32 %0, 0f00000000; @p ld.global.f32 %0, [%1]; }"
               : "=&f"(value)
               : "l"(spot.bytes), "r"(spot.y & (u32)box.row_bits), "r"((u32)box.height), "r"(spot.y),
                 "r"((u32)box.rows), "r"(spot.x), "r"((u32)box.width));
  return value;
}

// How many packed rows, or lines, a tap lies from its window.
template <int COUNT> DEVICE u32 distance_to_tap(const TapAxis (&axes)[COUNT], u32 tap) {
  u32 distance = 0;
  UNROLLED for (int i = COUNT - 1; i >= 0; --i) {
    u32 t = i ? take_digit(tap, axes[i].taps) : tap;
    const u32 phase = take_digit(t, axes[i].period);
    distance += phase * (u32)axes[i].phase_rows + t * (u32)axes[i].shift;
  }
  return distance;
}

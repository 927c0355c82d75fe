// Matrices whose rows are windows of images. ape/cuda/lower/gather.py defines and explains the structs.
#pragma once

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

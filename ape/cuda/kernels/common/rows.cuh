// FP32 operands as the streaming kernels and the repair see them.
#pragma once
#include "common/async_copies.cuh"

constexpr int FRAGMENT_ROWS = 16;  // that a warp splits at a time

// The rows of one matrix from some row on, and a slice of k.
struct Rows {
  const char *first;
  i64 row_bytes;
  i64 k_bytes;
  int count;
  int k;

  // Whether neighbouring rows are nearer than neighbouring k.
  DEVICE bool is_down() const { return llabs(row_bytes) < llabs(k_bytes); }
  DEVICE bool is_contiguous() const { return (is_down() ? row_bytes : k_bytes) == 4; }
  DEVICE float at(int row, int at_k) const {
    return at_k < k ? *(const float *)(first + row * row_bytes + at_k * k_bytes) : 0;
  }
};

// Orders floats by magnitude, with zero above everything.
DEVICE u32 rank_above_zero(float x) { return 2 * __float_as_uint(x) - 1; }

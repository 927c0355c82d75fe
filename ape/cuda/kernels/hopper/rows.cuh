// FP32 operands as the streaming kernels see them, and asynchronous copies from them to shared memory.
#pragma once
#include "common/common.cuh"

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
  DEVICE float at(int row, int at_k) const { return at_k < k ? *(const float *)(first + row * row_bytes + at_k * k_bytes) : 0; }
};

// Copies `bytes`, and fills the rest of SIZE bytes with zeros.
template <int SIZE> DEVICE void copy_async(u32 to, const char *from, int bytes) {
  if (SIZE == 16) {
    asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(bytes) : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global.L2::128B [%0], [%1], 4, %2;" ::"r"(to), "l"(from), "r"(bytes) : "memory");
  }
}

DEVICE void end_copy_group() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int PENDING> DEVICE void await_copy_groups() { asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory"); }
DEVICE void arrive_after_copies(u32 barrier) { asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(barrier) : "memory"); }

// Orders floats by magnitude, with zero above everything.
DEVICE u32 rank_above_zero(float x) { return 2 * __float_as_uint(x) - 1; }

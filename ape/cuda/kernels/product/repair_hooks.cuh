// The hooks with which repair.cu reads a plain product's operands.
#pragma once
#include "common/elements.cuh"
#include "finish/repair_slices.cuh"

constexpr int REPAIR_BLOCKS = 2;      // that share a multiprocessor
constexpr bool HAS_EVEN_ROWS = true;  // whether strides alone describe the operands, so that floats need no Feed

// Where one thread of a Feed reads, among a block's ROWS rows of A (0) or B (1).
template <int SIDE, int ROWS> struct FeedSource {
  const char *next;

  // Starts at this row and k.
  DEVICE void locate(const Call &call, const Args &args, const Strides &strides, int matrix, int row, int k) {
    next = (SIDE ? call.b : call.a) + offset_of(args, strides, matrix, row, k);
  }

  // The block's threads call this together, each with its own row among those from `first_row` on.
  DEVICE void prepare(const Args &, int first_row, int row) {}

  // Loads every GAP-th row at k, which grows by DEPTH with each call. Past `available` rows, the values are zero.
  template <int GAP, int TYPE, int COUNT>
  DEVICE void load(float (&values)[COUNT], const Args &, const Strides &strides, int k, int available) {
    const char *from = next;
    UNROLLED for (int q = 0; q < COUNT; ++q, from += GAP * strides.row)
      values[q] = GAP * q < available ? load_float(from, TYPE) : 0;
    next += DEPTH * strides.column;
  }
};

// These two may replace sums that differ from the operation's: a thread's share of entry (i, j), and a warp's patch at
// (row, column), whose rows are PITCH apart.
DEVICE double corrected_share(const Call &, const Args &, const Job &, int i, int j, double sum) { return sum; }
template <int PITCH>
DEVICE void correct_patch(const Call &, const Args &, int matrix, int row, int column, double *patch) {}

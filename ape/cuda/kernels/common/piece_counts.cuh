// What the range scan of an integer product records.
#pragma once
#include "common/layout.cuh"
#include "common/wide.cuh"

// For a row of A or a column of B. Each value is the offset plus the sum over its pieces of digit * 256^piece.
struct alignas(16) IntegerScan {
  Wide<2> offset;
  Wide<2> sum;  // of the values, less their offsets
};

// For the whole product. The host clears it.
struct PieceCounts {
  u32 a_pieces;  // that hold anything but zeros
  u32 b_pieces;
  u32 overflowed;
};

DEVICE PieceCounts &piece_counts_of(const Call &call, const Layout &layout) { return *(PieceCounts *)(call.workspace + layout.failure_counts); }

// Level L is the terms with a + b = L.
DEVICE int live_levels(const Layout &layout, const PieceCounts &piece_counts) {
  return min((int)layout.integers.levels, (int)(piece_counts.a_pieces + piece_counts.b_pieces) - 1);
}

DEVICE int plane_of(const Layout &layout, int slice, int level) {
  return layout.integers.folds ? slice : slice * layout.integers.levels + level;
}

DEVICE bool is_direct(const Call &call, const Layout &layout) { return layout.integers.direct && call.alpha.integer == 1; }

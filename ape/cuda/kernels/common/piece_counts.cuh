// What the range scan of an integer product records.
#pragma once
#include "common/packed_operands.cuh"
#include "common/wide.cuh"

// The scan of a row of A or a column of B. Each value is the offset plus the sum over its pieces of digit * 256^piece.
struct alignas(16) IntegerScan {
  Wide<2> offset;
  Wide<2> sum;  // of the values, less their offsets
};

// The counts of pieces in the whole product, which the host clears.
struct PieceCounts {
  u32 a_pieces;  // that hold anything but zeros
  u32 b_pieces;
  u32 overflowed;
};

DEVICE PieceCounts &piece_counts_of(const Call &call, const Args &args) {
  return *(PieceCounts *)(call.workspace + args.piece_counts);
}

// Level L is the terms with a + b = L.
DEVICE int live_levels(const Args &args, const PieceCounts &piece_counts) {
  return min((int)args.levels, (int)(piece_counts.a_pieces + piece_counts.b_pieces) - 1);
}

DEVICE int plane_of(const Args &args, int slice, int level) { return args.folds ? slice : slice * args.levels + level; }

DEVICE bool is_direct(const Call &call, const Args &args) { return args.is_direct && call.alpha.integer == 1; }

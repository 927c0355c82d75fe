// The hooks with which the pack kernels read a plain product's operands. The grid's second axis chooses the operand.
#pragma once
#include "common/arguments.cuh"

constexpr int HELD_VALUES = 32;          // for each thread of pack.cu, between the scan and the split
constexpr int PACK_BLOCKS = 4;           // that share a multiprocessor, unless both operands are narrow
constexpr bool SIDES_SHARE_CODE = true;  // whether one branch serves two operands that are split alike

// The row that one thread of a Strip reads.
struct StripRow {
  int lines;
  int length;  // k, or 0 in a row of padding
  const char *source;

  DEVICE StripRow(const Args &) {}

  DEVICE void locate(const Call &call, const Args &args, const Operand &x, int matrix, int row) {
    lines = args.lines;
    length = row < x.rows ? args.k : 0;
    source = (blockIdx.y ? call.b : call.a) + offset_of(args, x.strides, matrix, row, 0);
  }

  // A row whose values are not evenly spaced from `source` loads them itself, from k on.
  DEVICE bool is_scattered() const { return false; }
  template <class Element, int VALUES> DEVICE void load_scattered(Element (&values)[VALUES], int k) const {}
};

// Whether every NaN among the entries of a row, whose largest magnitude has these bits, must be left to the repair.
DEVICE bool distrusts_nans(const Args &, u32 largest) { return false; }

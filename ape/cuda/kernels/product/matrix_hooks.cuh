// The hooks that describe a plain product's matrices, whose rows and columns are evenly spaced.
#pragma once
#include "common/elements.cuh"
#include "common/arguments.cuh"

constexpr int READS_AHEAD = 8;               // values of a Row whose loads are in flight together
constexpr bool HAS_INFINITE_LOSSES = false;  // whether a Scan's `lost` may be infinite
constexpr bool IS_ALL_FLOAT32 = false;       // whether A and B can have no other type

// One row of A or column of B as the caller holds it, for the paths that read single values.
struct Row {
  const Strides &strides;
  const char *first;

  DEVICE Row(const Call &call, const Args &args, int side, int matrix, int row)
      : strides((side ? args.b : args.a).strides),
        first((side ? call.b : call.a) + offset_of(args, strides, matrix, row, 0)) {}

  DEVICE float at(int k, int type) const { return load_float(first + k * strides.column, type); }
};

// The k that an index along a packed row stands for.
DEVICE int unpacked_k(const Args &, u32 index) { return index; }

// Whether the squares above the diagonal are left out.
DEVICE bool is_triangular(const Args &args) { return args.triangular; }

// Whether a row before args.m is part of the result.
DEVICE bool has_row(const Args &, int) { return true; }

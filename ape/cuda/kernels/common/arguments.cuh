// The two arguments that every kernel takes, and the places in a result that they describe.
//
// Call  What changes from call to call: the addresses and scalars of Operands, in ape/problem/operands.py.
// Args  What a plan fixes: the struct of this kernel's family, from ape/cuda/lower/. Most are in an arguments.py there.
#pragma once
#include "common/common.cuh"

union Scalar {
  double real;
  i64 integer;  // in an integer product
};

#include "generated/structs.cuh"

// HOOKS names the folder of the *_hooks.cuh files, which say how an operation's arrays are read and written. Each file
// defines the same names in every such folder, and those in product/ explain them.
#ifndef HOOKS
#define HOOKS product
#endif
#define QUOTE(text) #text
#define STRINGIZE(text) QUOTE(text)

constexpr int BATCH_AXES = sizeof(Strides::batch) / sizeof(i64);
constexpr int LINE_BYTES = 64;  // of one piece of one row: the unit along k

DEVICE i64 batch_offset(const Args &args, const Strides &strides, u32 matrix) {
  i64 offset = 0;
  if (matrix) {
    UNROLLED for (int axis = BATCH_AXES - 1; axis > 0; --axis) {
      offset += matrix % (u32)args.batch[axis] * strides.batch[axis];
      matrix /= (u32)args.batch[axis];
    }
    offset += matrix * strides.batch[0];
  }
  return offset;
}

DEVICE i64 offset_of(const Args &args, const Strides &strides, u32 matrix, i64 row, i64 column) {
  return batch_offset(args, strides, matrix) + row * strides.row + column * strides.column;
}

// Whether an array is nearer to column-major, so that neighbouring threads should take neighbouring rows.
DEVICE bool is_column_major(const Strides &strides) { return llabs(strides.row) < llabs(strides.column); }

// The two arguments that every kernel takes, and the places in a result that they describe.
//
// Call  What changes from call to call: the addresses and scalars of Operands, in ape/problem/operands.py.
// Args  What a plan fixes: the struct of this kernel's family, from ape/cuda/lower/. Most are in arguments.py.
#pragma once
#include "common/common.cuh"

union Scalar {
  double real;
  i64 integer;  // in an integer product
};

#include "generated/structs.cuh"

#ifndef IS_CONVOLUTION
#define IS_CONVOLUTION 0
#endif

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

#if IS_CONVOLUTION
#include "convolution/gather.cuh"

DEVICE bool has_row(const Args &args, int i) {
  return steps_to_row(args.windows.out, i).is_inside(args.windows.wanted);
}

// Of a row's column 0. Its other columns lie `windows.out.k` from there: evenly apart, if `windows.out.is_straight`.
DEVICE Spot spot_of_results(const Call &call, const Args &args, int matrix, int i) {
  return spot_of_row(args.windows.out, i, call.out + batch_offset(args, args.out, matrix));
}

DEVICE bool is_in_result(const Args &args, const Spot &spot) { return spot.is_inside(args.windows.out.box); }
DEVICE char *address_of(const Spot &spot) { return (char *)__cvta_global_to_generic(spot.bytes); }

DEVICE void store_at(const Args &args, const Spot &spot, float value) {
  if (is_in_result(args, spot)) *(float *)address_of(spot) = value;
}

// Any j gives some channel's.
DEVICE const float *bias_at(const Call &call, const Args &args, int matrix, u32 j) {
  take_digit(j, args.windows.columns[1]);
  return (const float *)(call.c + offset_of(args, args.c, matrix, 0, take_digit(j, args.windows.columns[0])));
}
#else
DEVICE bool has_row(const Args &, int) { return true; }

DEVICE char *result_at(const Call &call, const Args &args, int matrix, int i, int j) {
  return call.out + offset_of(args, args.out, matrix, i, j);
}
#endif

// Whether an array is nearer to column-major, so that neighbouring threads should take neighbouring rows.
DEVICE bool is_column_major(const Strides &strides) { return llabs(strides.row) < llabs(strides.column); }

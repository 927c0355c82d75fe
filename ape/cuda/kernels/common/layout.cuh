// The two arguments that every kernel takes. ../layout.py fills in the same fields, in the same order.
#pragma once
#include "convolution/gather.cuh"

#ifndef IS_CONVOLUTION
#define IS_CONVOLUTION 0  // whether this is a convolution's kernel
#endif

constexpr int BATCH_AXES = 4;
constexpr int LINE_BYTES = 64;  // of one piece of one row: the unit along k

union Scalar {
  double real;
  i64 integer;  // in an integer product
};

// What changes from call to call.
struct Call {
  const char *a;
  const char *b;
  const char *c;  // null when it is not read
  char *out;
  char *workspace;
  char *prepared;  // B's pieces and scans, if they were made beforehand
  u64 *counter;    // of the entries that streamed.cu repairs, or null
  Scalar alpha;
  Scalar beta;
  const char *bias;  // these two may be null
  const char *grad_at;
};

// A product is one pass, or a first pass and a second that runs only where the first could not be certified.
enum Role { ONLY, FIRST, SECOND };

// In bytes.
struct Strides {
  i64 row;
  i64 column;
  i64 batch[BATCH_AXES];
};

// A, or the transpose of B: rows by k.
struct Operand {
  Strides strides;
  i64 rows;
  i64 padded_rows;
  i64 matrices;      // that are packed: 1 if the whole batch shares one
  i64 strip;         // rows that are packed together
  i64 cluster_size;          // blocks that pack one strip or share a tile of streamed.cu; threads in convolve_thin.cu
  i64 scans;         // workspace offset of one Scan for each padded row
  i64 pieces;        // workspace offset of the lines, which lie the following distances apart
  i64 matrix_bytes;
  i64 piece_bytes;
  i64 line_bytes;
  i64 row_bytes;
  i64 type;          // of the caller's elements: see elements.cuh
  i64 is_prepared;   // whether `scans` and `pieces` count from call.prepared instead
};

// See epilogue.cuh.
struct Epilogue {
  Strides bias;
  Strides grad_at;
  i64 bias_type;
  i64 grad_at_type;
  i64 activation;
  i64 is_plain;  // the host chooses the kernel by it
};

// What only an integer product needs.
struct Integers {
  i64 levels;   // weights that reach the result
  i64 folds;    // whether a slice's levels share one plane, modulo 2^32, rather than have one each
  i64 narrows;  // whether to scan for each row's range, rather than take its type's
  i64 words;    // of 64 bits, that hold any exact entry, if one that does not fit must be reported; else 0
  i64 direct;   // whether, for alpha = 1, the one plane is the result, so that the main loop stores it there
};

// What a plan fixes.
struct Layout {
  Operand a;
  Operand b;
  Strides c;
  Strides out;
  i64 batch[BATCH_AXES];
  i64 matrices;
  i64 c_type;
  i64 out_type;
  Epilogue epilogue;
  Integers integers;
  i64 k;
  i64 lines;         // in each row of each piece
  i64 swizzle;       // whether lines are stored in wgmma's 64-byte swizzle
  i64 strict;        // whether any lost value fails its row or column
  i64 invariant;     // whether an entry's treatment must not depend on other rows
  i64 swapped;       // in streamed.cu, whether `a` describes B, and `c` and `out` are transposed.
                     // expand.cu and convolve_thin.cu each give it a meaning of their own.
  i64 triangular;    // whether the squares above the diagonal are left out: see triangle.cuh
  i64 first_row;     // of `a` that a launch of streamed.cu starts at
  i64 role;
  i64 fallback_threshold;         // a second pass runs if more blocks than this are needy
  i64 failure_counts;      // workspace offset of the FailureCounts, or of an integer product's PieceCounts
  i64 failure_words;
  i64 mask;          // workspace offset of one bit for each entry, set where it failed
  i64 planes;        // workspace offset of partial sums: [plane][matrix][padded row][padded column]
  i64 plane_count;   // slices of k, or 0 if the main loop finishes the result itself
#if IS_CONVOLUTION
  Windows windows;   // in place of the strides within a matrix of A or B, and of the row strides of `out`
#endif
};

#define KERNEL_ARGUMENTS const __grid_constant__ Call call, const __grid_constant__ Layout layout

DEVICE i64 batch_offset(const Layout &layout, const Strides &strides, u32 matrix) {
  i64 offset = 0;
  if (matrix) {
    UNROLLED for (int axis = BATCH_AXES - 1; axis > 0; --axis) {
      offset += matrix % (u32)layout.batch[axis] * strides.batch[axis];
      matrix /= (u32)layout.batch[axis];
    }
    offset += matrix * strides.batch[0];
  }
  return offset;
}

DEVICE i64 offset_of(const Layout &layout, const Strides &strides, u32 matrix, i64 row, i64 column) {
  return batch_offset(layout, strides, matrix) + row * strides.row + column * strides.column;
}

#if IS_CONVOLUTION
DEVICE bool has_row(const Layout &layout, int i) { return spot_of_row(layout.windows.out, i).is_inside(layout.windows.out); }

DEVICE char *result_at(const Call &call, const Layout &layout, int matrix, int i, int j) {
  return call.out + offset_of(layout, layout.out, matrix, 0, j) + spot_of_row(layout.windows.out, i).bytes;
}
#else
DEVICE bool has_row(const Layout &, int) { return true; }

DEVICE char *result_at(const Call &call, const Layout &layout, int matrix, int i, int j) {
  return call.out + offset_of(layout, layout.out, matrix, i, j);
}
#endif

// Whether an array is nearer to column-major, so that neighbouring threads should take neighbouring rows.
DEVICE bool is_column_major(const Strides &strides) { return llabs(strides.row) < llabs(strides.column); }

DEVICE i64 packed_matrix(const Operand &x, int matrix) { return x.matrices > 1 ? matrix : 0; }

DEVICE char *home_of(const Call &call, const Operand &x) { return x.is_prepared ? call.prepared : call.workspace; }

DEVICE char *pieces_of(const Call &call, const Operand &x, int matrix) {
  return home_of(call, x) + x.pieces + packed_matrix(x, matrix) * x.matrix_bytes;
}

template <class Record> DEVICE Record *scans_of(const Call &call, const Operand &x, int matrix) {
  return (Record *)(home_of(call, x) + x.scans) + packed_matrix(x, matrix) * x.padded_rows;
}

template <class Sum> DEVICE Sum *in_plane(const Call &call, const Layout &layout, int plane, int matrix, int i, int j) {
  const i64 row = (plane * layout.matrices + matrix) * layout.a.padded_rows + i;
  return (Sum *)(call.workspace + layout.planes) + row * layout.b.padded_rows + j;
}

#if IS_CONVOLUTION
DEVICE float *factors_of(const Call &call, const Layout &layout, int matrix, int tap) {
  const Taps &taps = layout.windows.taps;
  return (float *)(call.workspace + taps.factors) + (packed_matrix(layout.a, matrix) * taps.count + tap) * layout.a.padded_rows;
}
#endif

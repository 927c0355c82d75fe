// Where a packed product keeps its pieces, its scans and its planes of partial sums.
#pragma once
#include "common/arguments.cuh"

DEVICE i64 packed_matrix(const Operand &x, int matrix) { return x.matrices > 1 ? matrix : 0; }

DEVICE char *home_of(const Call &call, const Operand &x) { return x.is_prepared ? call.prepared : call.workspace; }

DEVICE char *pieces_of(const Call &call, const Operand &x, int matrix) {
  return home_of(call, x) + x.pieces + packed_matrix(x, matrix) * x.matrix_bytes;
}

template <class Record> DEVICE Record *scans_of(const Call &call, const Operand &x, int matrix) {
  return (Record *)(home_of(call, x) + x.scans) + packed_matrix(x, matrix) * x.padded_rows;
}

template <class Sum> DEVICE Sum *in_plane(const Call &call, const Args &args, int plane, int matrix, int i, int j) {
  const i64 row = (plane * args.matrices + matrix) * args.a.padded_rows + i;
  return (Sum *)(call.workspace + args.planes) + row * args.b.padded_rows + j;
}

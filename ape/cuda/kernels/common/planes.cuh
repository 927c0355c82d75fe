// The planes of partial sums, in FP64, that add_planes.cu adds up. They run the way that `out` does.
#pragma once
#include "common/arguments.cuh"

DEVICE double &partial_sum(const Call &call, const Args &args, int plane, int matrix, i64 i, i64 j) {
  const i64 at = is_column_major(args.out) ? j * args.padded_m + i : i * args.padded_n + j;
  return ((double *)(call.workspace + args.planes) +
          (plane * args.matrices + matrix) * args.padded_m * args.padded_n)[at];
}

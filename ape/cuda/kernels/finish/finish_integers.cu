// out = alpha * (the planes' weighted sum, with the offsets put back) + beta * c
//
// Input   Planes of 32-bit sums, and each row's IntegerScan. With k = 0 there are neither.
// Work    A warp takes 8 rows by 32 columns at a time, and a lane one column of those.
// Range   Arithmetic is modulo 2^(64 * EXACT_WORDS), which holds the exact entry if the host must be told that one
//         does not fit. Such an entry is stored wrapped, and the host then discards the result.
// SATURATES  Whether the exact sums go through epilogue.cuh instead, in FP64, and then round to nearest and saturate.
#include "common/piece_counts.cuh"
#include "finish/epilogue.cuh"

constexpr int THREADS = 256;
constexpr int ROWS = 8;

DEVICE void store_saturated(const Call &call, const Args &args, const Run &run, i64 sum) {
  double z[1] = {args.k ? call.alpha.real * sum : 0};
  apply_epilogue_to(call, args, run, z);
  const int type = args.out_type, bits = 8 * bytes_of(type) - is_signed(type);
  const i64 nearest = isnan(z[0]) ? 0 : __double2ll_rn(z[0]);
  store_integer(call.out + run.offset(args, args.out), type,
                max(min(nearest, (1ll << bits) - 1), is_signed(type) ? -(1ll << bits) : 0));
}

DEVICE void finish_column(const Call &call, const Args &args, int matrix, int row, int j) {
  using Number = Wide<EXACT_WORDS>;
  PieceCounts &piece_counts = piece_counts_of(call, args);
  Number sums[ROWS] = {};
  if (args.k) {
    ROLLED for (int level = args.folds ? 0 : live_levels(args, piece_counts) - 1; level >= 0; --level) {
      i64 level_sums[ROWS] = {};
      ROLLED for (int slice = 0; slice < args.plane_count; ++slice) {
        const int *from = in_plane<int>(call, args, plane_of(args, slice, level), matrix, row, j);
        UNROLLED for (int r = 0; r < ROWS; ++r)
          level_sums[r] += from[r * args.b.padded_rows];
      }
      UNROLLED for (int r = 0; r < ROWS; ++r)
        sums[r] = sums[r] * Number::of(256) + Number::of(level_sums[r]);
    }
    // (a + x)(b + y) = ab + x(b + y) + ay, where x and y are the offsets.
    const IntegerScan column = scans_of<IntegerScan>(call, args.b, matrix)[j];
    const IntegerScan *rows = scans_of<IntegerScan>(call, args.a, matrix) + row;
    const Number offset = Number::of(column.offset), total = Number::of(column.sum) + offset * Number::of(args.k);
    UNROLLED for (int r = 0; r < ROWS; ++r) {
      sums[r] = sums[r] + Number::of(rows[r].offset) * total + Number::of(rows[r].sum) * offset;
    }
    if (!SATURATES && call.alpha.integer != 1) {
      UNROLLED for (int r = 0; r < ROWS; ++r)
        sums[r] = sums[r] * Number::of(call.alpha.integer);
    }
  }
  const int count = args.m - row, c_type = args.c_type, out_type = args.out_type;
  if (SATURATES) {
    ROLLED for (int r = 0; r < min(count, ROWS); ++r) {
      store_saturated(call, args, {matrix, row + r, j, true, 1}, sums[0].words[0]);
      UNROLLED for (int t = 0; t + 1 < ROWS; ++t)
        sums[t] = sums[t + 1];  // so that they stay in registers
    }
    return;
  }
  if (call.c) {
    const char *c = call.c + offset_of(args, args.c, matrix, row, j);
    UNROLLED for (int r = 0; r < ROWS; ++r, c += args.c.row) {
      const u64 bits = r < count ? load_integer(c, c_type) : 0;
      sums[r] = sums[r] + Number::of(bits, is_signed(c_type)) * Number::of(call.beta.integer);
    }
  }
  char *out = call.out + offset_of(args, args.out, matrix, row, j);
  UNROLLED for (int r = 0; r < ROWS; ++r, out += args.out.row) {
    if (r >= count) break;
    store_integer(out, out_type, sums[r].words[0]);
    if (args.exact_words) {
      const bool fits = Number::of(extended(sums[r].words[0], out_type), is_signed(out_type)) == sums[r];
      if (!fits || (!is_signed(out_type) && sums[r].is_negative())) piece_counts.overflowed = 1;
    }
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, EXACT_WORDS == 1 && !SATURATES ? 4 : 2)
    finish_integers(KERNEL_ARGUMENTS) {
  grid_dependency_wait();
  if (is_direct(call, args)) return;
  const u32 down = ceil_div(args.m, ROWS), across = ceil_div(args.n, 32), warps = THREADS / 32;
  for (i64 index = blockIdx.x * warps + threadIdx.x / 32; index < args.matrices * down * across;
       index += gridDim.x * warps) {
    const i64 band = index / across;
    const int matrix = band / down, row = band % down * ROWS, j = index % across * 32 + threadIdx.x % 32;
    if (j >= args.n) continue;
    finish_column(call, args, matrix, row, j);
  }
}

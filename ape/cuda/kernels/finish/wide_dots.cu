// A small float64 or complex product as plain sums in FP64. One launch takes the host less time than a call of cuBLAS.
//
// Work        A group of `lanes` threads, within one warp, takes SIDE by SIDE entries and deals out their terms in turn.
// Complex     Each part of an entry is a real sum of 2k terms. alpha is real, and there is no `c`.
// Order       Fixed by the shape alone.
// Parameters  REAL, the type of a part; PARTS.
#include "common/arguments.cuh"

constexpr int THREADS = 256;
constexpr int SIDE = 4;

// One term of SIDE rows. Past the operand's edge, the last row stands in.
DEVICE void load_term(double (&values)[SIDE][PARTS], const char *from, const Strides &strides, int rows_left) {
  UNROLLED for (int r = 0; r < SIDE; ++r) {
    UNROLLED for (int part = 0; part < PARTS; ++part)
      values[r][part] = ((const REAL *)from)[part];
    if (r + 1 < rows_left) from += strides.row;
  }
}

DEVICE void add_term(double (&sum)[PARTS], const double (&x)[PARTS], const double (&y)[PARTS]) {
  constexpr int LAST = PARTS - 1;
  sum[0] = fma(x[0], y[0], sum[0]);
  if (PARTS == 1) return;
  sum[0] = fma(-x[LAST], y[LAST], sum[0]);
  sum[LAST] = fma(x[LAST], y[0], fma(x[0], y[LAST], sum[LAST]));
}

extern "C" __global__ void __launch_bounds__(THREADS) wide_dots(KERNEL_ARGUMENTS) {
  const u32 lanes = args.lanes, lane = threadIdx.x % lanes;
  const u32 down = ceil_div(args.m, SIDE), across = ceil_div(args.n, SIDE);
  const u32 tile = blockIdx.x * (THREADS / lanes) + threadIdx.x / lanes, band = tile / across;
  const int matrix = band / down, i = band % down * SIDE, j = tile % across * SIDE;
  const int k = matrix < args.matrices ? args.k : 0;
  const char *a = call.a + offset_of(args, args.a, matrix, i, 0), *b = call.b + offset_of(args, args.b, matrix, j, 0);
  grid_dependency_wait();

  double sums[SIDE * SIDE][PARTS] = {};
  _Pragma("unroll 2") for (int at = lane; at < k; at += lanes) {
    double left[SIDE][PARTS], right[SIDE][PARTS];
    load_term(left, a + at * args.a.column, args.a, args.m - i);
    load_term(right, b + at * args.b.column, args.b, args.n - j);
    UNROLLED for (int e = 0; e < SIDE * SIDE; ++e)
      add_term(sums[e], left[e / SIDE], right[e % SIDE]);
  }
  ROLLED for (u32 bit = lanes / 2; bit; bit /= 2) {
    UNROLLED for (int s = 0; s < SIDE * SIDE * PARTS; ++s)
      sums[s / PARTS][s % PARTS] += __shfl_xor_sync(ALL_LANES, sums[s / PARTS][s % PARTS], bit);
  }
  if (!k || lane) return;

  char *out = call.out + offset_of(args, args.out, matrix, i, j);
  const char *c = call.c + offset_of(args, args.c, matrix, i, j);
  UNROLLED for (int e = 0; e < SIDE * SIDE; ++e) {
    const int row = e / SIDE, column = e % SIDE;
    if (i + row >= args.m || j + column >= args.n) continue;
    UNROLLED for (int part = 0; part < PARTS; ++part) {
      double value = call.alpha.real * sums[e][part];
      if (PARTS == 1 && args.c_type)
        value = fma(call.beta.real, (double)*(const REAL *)(c + row * args.c.row + column * args.c.column), value);
      ((REAL *)(out + row * args.out.row + column * args.out.column))[part] = value;
    }
  }
}

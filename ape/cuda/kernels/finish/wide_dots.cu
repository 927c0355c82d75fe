// A small float64 or complex product on the FP64 tensor cores. One launch takes the host less time than a call of cuBLAS.
//
// Work        A group of `lanes` threads, in whole warps, takes SIDE by SIDE entries. Its warps deal out the steps of k
//             in turn, and load their fragments straight from the operands.
// Complex     Each part of an entry is a real sum of 2k terms. alpha is real, and there is no `c`.
// Order       Fixed by the shape alone.
// Parameters  REAL, the type of a part; PARTS.
#include "common/arguments.cuh"
#include "common/doubles.cuh"

constexpr int WARPS = 8;
constexpr int SIDE = 16;
constexpr int FRAGMENTS = 4;  // of 4 terms each, in a step

// Lane 4g + t holds rows g and g + 8 of a tile, at the t-th term of each fragment. Past the operand's edge they are zero.
struct Step {
  double values[FRAGMENTS][PARTS][2];

  DEVICE Step(const char *from, const Strides &strides, int rows_left, int terms_left) {
    UNROLLED for (int i = 0; i < 2 * FRAGMENTS; ++i) {
      const int h = i % 2, f = i / 2;
      const REAL *at = (const REAL *)(from + 8 * h * strides.row + 4 * f * strides.column);
      UNROLLED for (int part = 0; part < PARTS; ++part)
        values[f][part][h] = 8 * h < rows_left && 4 * f < terms_left ? at[part] : 0;
    }
  }
};

extern "C" __global__ void __launch_bounds__(32 * WARPS, 16 / (PARTS * sizeof(REAL))) wide_dots(KERNEL_ARGUMENTS) {
  __shared__ double of_warps[WARPS][PARTS][SIDE][SIDE];
  const int warp = threadIdx.x / 32, g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
  const u32 lanes = args.lanes, warps = lanes / 32, down = ceil_div(args.m, SIDE), across = ceil_div(args.n, SIDE);
  const u32 tile = blockIdx.x * (WARPS / warps) + warp / warps, band = tile / across;
  const int matrix = band / down, i = band % down * SIDE, j = tile % across * SIDE;
  const int k = matrix < args.matrices ? args.k : 0;
  const char *a = call.a + offset_of(args, args.a, matrix, i + g, t),
             *b = call.b + offset_of(args, args.b, matrix, j + g, t);
  grid_dependency_wait();

  double sums[PARTS][2][4] = {};  // by halves of the columns
  ROLLED for (int at = warp % warps * 4 * FRAGMENTS; at < k; at += warps * 4 * FRAGMENTS) {
    const Step x(a + at * args.a.column, args.a, args.m - i - g, k - at - t);
    const Step y(b + at * args.b.column, args.b, args.n - j - g, k - at - t);
    UNROLLED for (int e = 0; e < 2 * FRAGMENTS; ++e) {
      UNROLLED for (int term = 0; term < PARTS * PARTS; ++term) {
        const int f = e / 2, h = e % 2, left = term / PARTS, right = term % PARTS;
        const double factor = y.values[f][right][h];
        multiply_add(sums[left ^ right][h], x.values[f][left], left && right ? -factor : factor);
      }
    }
  }
  UNROLLED for (int e = 0; e < 8 * PARTS; ++e)
    of_warps[warp][e / 8][g + e / 2 % 2 * 8][e / 4 % 2 * 8 + 2 * t + e % 2] = sums[e / 8][e / 4 % 2][e % 4];
  __syncthreads();

  ROLLED for (int entry = threadIdx.x % lanes; k && entry < SIDE * SIDE; entry += lanes) {
    const int row = entry / SIDE, column = entry % SIDE;
    if (i + row >= args.m || j + column >= args.n) continue;
    REAL *out = (REAL *)(call.out + offset_of(args, args.out, matrix, i + row, j + column));
    UNROLLED for (int part = 0; part < PARTS; ++part) {
      double value = 0;
      for (int other = 0; other < warps; ++other) value += of_warps[warp - warp % warps + other][part][row][column];
      value *= call.alpha.real;
      if (PARTS == 1 && args.c_type) {
        const REAL *c = (const REAL *)(call.c + offset_of(args, args.c, matrix, i + row, j + column));
        value = fma(call.beta.real, (double)*c, value);
      }
      out[part] = value;
    }
  }
}

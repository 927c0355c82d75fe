// Write a matrix `c`, of any float or complex type, as the real one of twice its sides that multiplies as it does.
//
// Each value x + iy becomes the block [[x, y], [-y, x]]. `out` has one pair of floats for each value, and the block's
// other pair lies half its row stride on. With `is_transposed`, all of this is transposed.
//
// Conjugates  B's negates y. A's negates the block's second row, which is all that A's imaginary parts multiply.
#include "common/elements.cuh"
#include "common/arguments.cuh"

extern "C" __global__ void __launch_bounds__(256) expand(KERNEL_ARGUMENTS) {
  constexpr int AHEAD = 4;
  grid_dependency_wait();
  const u32 m = args.m, n = args.n, down = ceil_div(m, AHEAD);
  for (i64 index = (i64)blockIdx.x * blockDim.x + threadIdx.x; index < args.matrices * down * n;
       index += (i64)gridDim.x * blockDim.x) {
    const i64 band = index / n;
    const u32 j = index - band * n, i = band % down * AHEAD, matrix = band / down;
    const char *from = call.c + offset_of(args, args.c, matrix, i, j);
    char *to = call.out + offset_of(args, args.out, matrix, i, j);
    Complex<float> values[AHEAD];
    UNROLLED for (int t = 0; t < AHEAD; ++t) {
      if (i + t < m) values[t] = load_complex<float>(from + t * args.c.row, args.c_type);
    }
    UNROLLED for (int t = 0; t < AHEAD; ++t, to += args.out.row) {
      if (i + t >= m) break;
      const float x = values[t].real;
      const float y = args.conjugates[1] ? -values[t].imaginary : values[t].imaginary;
      const float2 second = args.conjugates[0] ? float2{y, -x} : float2{-y, x};
      *(float2 *)to = {x, args.is_transposed ? second.x : y};
      *(float2 *)(to + args.out.row / 2) = {args.is_transposed ? y : second.x, second.y};
    }
  }
}

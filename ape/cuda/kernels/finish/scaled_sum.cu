// out = turn * x + beta * c with complex scalars, computed in FP64. A scalar that is real multiplies part by part.
//
// Input       x is the call's `a`.
// Mirror      If it MIRRORS, x is `out`, of which only the lower triangle is read, and it stands for both.
// Parameters  REAL, the type of a part; PARTS; MIRRORS.
#include "common/arguments.cuh"
#include "common/numbers.cuh"

// A warp takes 8 x 4 entries, so that it fills whole sectors along both axes.
extern "C" __global__ void __launch_bounds__(256) scaled_sum(KERNEL_ARGUMENTS) {
  grid_dependency_wait();
  const i64 down = (args.m + 7) / 8;
  const i64 across = (args.n + 31) / 32;
  for (i64 patch = blockIdx.x; patch < args.matrices * down * across; patch += gridDim.x) {
    const u32 matrix = patch / across / down;
    const i64 i = patch / across % down * 8 + threadIdx.x % 32 / 4;
    const i64 j = patch % across * 32 + threadIdx.x / 32 * 4 + threadIdx.x % 4;
    if (i >= args.m || j >= args.n || (MIRRORS && j > i)) continue;
    const double turn_imaginary = args.turns_back ? -call.turn_imaginary : call.turn_imaginary;
    const double2 scaled = times(call.turn_real, turn_imaginary, load(call.a + offset_of(args, args.x, matrix, i, j)));
    const auto add_at = [&](i64 row, i64 column) {
      const double2 added = args.c_type ? times(call.beta.real, call.beta_imaginary,
                                                load(call.c + offset_of(args, args.c, matrix, row, column)))
                                        : double2{-0., -0.};
      store(call.out + offset_of(args, args.out, matrix, row, column), {scaled.x + added.x, scaled.y + added.y});
    };
    add_at(i, j);
    if (MIRRORS && j < i) add_at(j, i);
  }
}

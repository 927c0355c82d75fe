// Compute again each NaN of out = alpha * a @ b, from the terms inside the triangle of `a` alone, in FP64.
//
// The product took the other triangle as zeros, and a zero times an infinity or a NaN of `b` is NaN.
// Parameters  Those of numbers.cuh.
#include "level3/squares.cuh"

DEVICE double2 by_definition(const Call &call, const Args &args, i64 i, i64 j) {
  const auto of_b = [&](i64 k) { return load(call.b + k * args.b.row + j * args.b.column); };
  const i64 skipped = args.has_unit_diagonal, end = args.is_lower ? i + 1 - skipped : args.m;
  double2 sum = skipped ? of_b(i) : double2{};
  ROLLED for (i64 k = args.is_lower ? 0 : i + skipped; k < end && !(isnan(sum.x) && (PARTS == 1 || isnan(sum.y)));
              ++k) {
    const double2 stored = load(call.a + i * args.a.row + k * args.a.column), y = of_b(k);
    const double2 x = {stored.x, args.is_conjugated ? -stored.y : stored.y};
    sum.x = fma(x.x, y.x, sum.x);
    if (PARTS == 2) sum = {fma(-x.y, y.y, sum.x), fma(x.y, y.x, fma(x.x, y.y, sum.y))};
  }
  return times(call.alpha.real, call.alpha_imaginary, sum);
}

extern "C" __global__ void __launch_bounds__(THREADS) mend_triangular(KERNEL_ARGUMENTS) {
  const u32 across = ceil_div(args.n, SIDE);
  const i64 top = blockIdx.x / across * SIDE, left = blockIdx.x % across * SIDE;
  const int rows = min(args.m - top, (i64)SIDE), columns = min(args.n - left, (i64)SIDE);
  const Walk walk(is_column_major(args.out));
  const Entries out(call.out, args.out.row, args.out.column, top, left, walk);
  grid_dependency_wait();
  if (isnan(call.alpha.real)) return;

  Number values[TURNS];
  gather(values, out,
         walk.where(rows == SIDE && columns == SIDE, [&](int2 at) { return at.x < rows && at.y < columns; }));
  u32 spoilt = 0;
  UNROLLED for (int turn = 0; turn < TURNS; ++turn)
    spoilt |= (isnan(values[turn].parts[0]) || isnan(values[turn].parts[PARTS - 1])) << turn;
  ROLLED for (; spoilt; spoilt &= spoilt - 1) {
    const int turn = __ffs(spoilt) - 1;
    store(out[turn], by_definition(call, args, top + walk[turn].x, left + walk[turn].y));
  }
}

// out = some rows of the symmetric, Hermitian or triangular matrix whose lower triangle `c` holds.
//
// Nothing above the diagonal of `c` is read, nor a diagonal that counts as ones.
// Parameters  Those of numbers.cuh.
#include "level3/squares.cuh"

extern "C" __global__ void __launch_bounds__(THREADS) spread_triangle(KERNEL_ARGUMENTS) {
  __shared__ Square square;
  const Spreading &how = args.how;
  const u32 across = ceil_div(args.n, SIDE);
  const i64 top = blockIdx.x / across * SIDE, left = blockIdx.x % across * SIDE;
  const int rows = min(args.m - top, (i64)SIDE), columns = min(args.n - left, (i64)SIDE);
  // The column of the diagonal in the square's first row.
  const int diagonal = how.is_whole ? SIDE : max(min(how.first_row + top - left, (i64)SIDE), (i64)-SIDE);
  const bool is_full = rows == SIDE && columns == SIDE, is_below = diagonal == SIDE, is_above = diagonal == -SIDE;
  const auto is_inside = [&](int2 at) { return at.x < rows && at.y < columns; };
  const auto is_unit = [&](int2 at) { return how.has_unit_diagonal && at.y == at.x + diagonal; };
  const auto is_stored = [&](int2 at) { return is_inside(at) && at.y <= at.x + diagonal && !is_unit(at); };
  const auto is_mirrored = [&](int2 at) { return is_inside(at) && at.y > at.x + diagonal; };
  const Walk own(is_column_major(args.c)), crossing(!is_column_major(args.c)), last(is_column_major(args.out));
  const i64 row = how.first_row + top;
  grid_dependency_wait();

  if (!is_above)
    square.fill(own, Entries(call.c, args.c.row, args.c.column, row, left, own),
                own.where(is_full && is_below, is_stored), how.is_conjugated);
  if (!is_below && how.mirrors)
    square.fill(crossing, Entries(call.c, args.c.column, args.c.row, row, left, crossing),
                crossing.where(is_full && is_above, is_mirrored), how.is_conjugated != how.is_hermitian);
  __syncthreads();

  const Entries out(call.out, args.out.row, args.out.column, top, left, last);
  if (is_full && (is_below || (is_above && how.mirrors))) {
    UNROLLED for (int turn = 0; turn < TURNS; ++turn)
      *(Number *)out[turn] = square.at(last, turn);
    return;
  }
  ROLLED for (int turn = 0; turn < TURNS; ++turn) {
    const int2 at = last[turn];
    if (!is_inside(at)) continue;
    Number x = is_unit(at) ? Number{{1}} : is_mirrored(at) && !how.mirrors ? Number{} : square.at(last, turn);
    if (PARTS == 2 && how.is_hermitian && at.y == at.x + diagonal) x.parts[PARTS - 1] = 0;
    *(Number *)out[turn] = x;
  }
}

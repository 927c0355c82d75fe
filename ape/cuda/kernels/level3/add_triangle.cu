// The lower triangle of out = turn * x + beta * out, computed in FP64. Nothing above the diagonal is touched.
//
// Input       x is the call's `a`, and is row-major. If the update is doubled, the transpose of turn * x is added too, or
//             in a Hermitian one its conjugate transpose.
// Parameters  Those of numbers.cuh.
#include "common/triangle.cuh"
#include "level3/squares.cuh"

extern "C" __global__ void __launch_bounds__(THREADS) add_triangle(KERNEL_ARGUMENTS) {
  __shared__ Square own, opposite;
  const int2 cell = cell_in_triangle(blockIdx.x);
  const i64 top = cell.x * SIDE, left = cell.y * SIDE;
  const int rows = min(args.m - top, (i64)SIDE);
  const auto turns_of = [&](Walk walk) {
    return walk.where(rows == SIDE && top > left, [&](int2 at) { return at.x < rows && (top > left || at.y <= at.x); });
  };
  const Walk along(false), down(true), last(is_column_major(args.out));
  const Entries out(call.out, args.out.row, args.out.column, top, left, last);
  const i64 entry = sizeof(Number);
  const u32 turns = turns_of(last);
  grid_dependency_wait();

  Number added[TURNS];
  gather(added, out, args.adds ? turns : 0);
  if (args.has_x) own.fill(along, Entries(call.a, args.n * entry, entry, top, left, along), turns_of(along));
  if (args.has_x && args.is_doubled)
    opposite.fill(down, Entries(call.a, entry, args.n * entry, top, left, down), turns_of(down));
  __syncthreads();

  const auto turned = [&](Number x) { return times(call.turn_real, PARTS == 2 ? call.turn_imaginary : 0, x.wide()); };
  UNROLLED for (int turn = 0; turn < TURNS; ++turn) {
    if (!(turns >> turn & 1)) continue;
    double2 sum =
        args.adds ? times(call.beta.real, PARTS == 2 ? call.beta_imaginary : 0, added[turn].wide()) : double2{};
    if (args.has_x) {
      const double2 x = turned(own.at(last, turn)), y = args.is_doubled ? turned(opposite.at(last, turn)) : double2{};
      sum = {sum.x + (x.x + y.x), sum.y + (x.y + (args.is_hermitian ? -y.y : y.y))};
    }
    store(out[turn], {sum.x, args.is_hermitian && top == left && last[turn].x == last[turn].y ? 0 : sum.y});
  }
}

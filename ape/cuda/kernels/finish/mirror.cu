// out = the symmetric matrix whose lower triangle `out` holds, plus beta * c, in place.
//
// One block takes one square on or below the diagonal, by way of shared memory, and writes it and its transpose.
#include "common/triangle.cuh"
#include "finish/store.cuh"

constexpr int SIDE = 64;
constexpr int THREADS = 256;
constexpr int RUNS = SIDE * SIDE / 4 / THREADS;  // of four entries, for each thread

extern "C" __global__ void __launch_bounds__(THREADS) mirror(KERNEL_ARGUMENTS) {
  __shared__ float square[SIDE][SIDE + 1];
  grid_dependency_wait();
  const int2 cell = cell_in_triangle(blockIdx.x);
  const int n = args.m;
  const bool down = is_column_major(args.out);

  // Calls visit(index, run, r, c) on this thread's runs in the square at (row, column).
  const auto for_each_run = [&](int row, int column, auto visit) {
    UNROLLED for (int index = 0; index < RUNS; ++index) {
      const int outer = index * (SIDE / RUNS) + threadIdx.x / (SIDE / 4), inner = threadIdx.x % (SIDE / 4) * 4;
      const int r = down ? inner : outer, c = down ? outer : inner, i = row * SIDE + r, j = column * SIDE + c;
      visit(index, Run{0, i, j, down, max(i, j) < n ? (1u << min(n - (down ? i : j), 4)) - 1 : 0}, r, c);
    }
  };
  float values[RUNS][4];
  for_each_run(cell.x, cell.y, [&](int index, const Run &run, int, int) {
    load_run(values[index], call.out, args.out, FLOAT32, args, run);
  });
  for_each_run(cell.x, cell.y, [&](int index, const Run &, int r, int c) {
    UNROLLED for (int s = 0; s < 4; ++s)
      square[r + s * down][c + s * !down] = values[index][s];
  });
  __syncthreads();

  const bool is_diagonal = cell.x == cell.y;
  const auto write = [&](bool transposed) {
    for_each_run(transposed ? cell.y : cell.x, transposed ? cell.x : cell.y, [&](int, const Run &run, int r, int c) {
      float sums[4];
      UNROLLED for (int s = 0; s < 4; ++s) {
        const int i = r + s * down, j = c + s * !down;
        sums[s] = (is_diagonal ? i < j : transposed) ? square[j][i] : square[i][j];
      }
      store_four(call, args, run, sums);
    });
  };
  write(true);
  if (call.c && !is_diagonal) write(false);
}

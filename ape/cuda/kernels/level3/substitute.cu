// Overwrite `out` with the solution of c x = out, for a lower triangular c of a few hundred rows, in plain FP32.
//
// Work   A block takes SIDE columns, and goes down them SIDE rows at a time. Of those, a warp takes ROWS rows, and a
//        thread two columns. It reads the rows that it has solved back from `out`.
// Order  A row's products are summed from zero, and subtracted once. Nothing above the diagonal is used.
// Pivots Each row would wait long for a division. A reciprocal in FP64 is as accurate, and is never out of range.
#include "common/arguments.cuh"
#include "common/async_copies.cuh"

constexpr int SIDE = 64, PITCH = SIDE + 4;
constexpr int ROWS = 8, WARPS = SIDE / ROWS, THREADS = 32 * WARPS;

// The part of a matrix that one tile holds, as [k][at]. Neighbouring threads take neighbours in memory.
struct Tile {
  static constexpr int GAP = THREADS / SIDE;  // between a thread's entries

  char *own;
  i64 step;
  int place;
  int place_step;
  int count;

  DEVICE Tile(const char *first, i64 k_bytes, i64 at_bytes, int ks, int ats) {
    const bool walks_k = llabs(at_bytes) <= llabs(k_bytes);
    const int inner = threadIdx.x % SIDE, outer = threadIdx.x / SIDE, k = walks_k ? outer : inner,
              at = walks_k ? inner : outer;
    own = (char *)first + k * k_bytes + at * at_bytes;
    step = GAP * (walks_k ? k_bytes : at_bytes);
    place = k * PITCH + at;
    place_step = GAP * (walks_k ? PITCH : 1);
    count = k < ks && at < ats ? ceil_div(min(walks_k ? ks : ats, SIDE) - outer, GAP) : 0;
  }

  // Starts copying the tile to shared memory, with zeros past the matrix.
  DEVICE void fetch(float *tile) const {
    _Pragma("unroll 4") for (int i = 0; i < SIDE / GAP; ++i)
        copy_async<4>(shared_address(tile + place + i * place_step), own + i * step, i < count ? 4 : 0);
  }

  DEVICE void store(const float *tile) const {
    _Pragma("unroll 4") for (int i = 0; i < count; ++i) * (float *)(own + i * step) = tile[place + i * place_step];
  }
};

// Adds x times a column of c to the sums from `first` on.
DEVICE void add_column(float2 (&sums)[ROWS], const float *column, float2 x, int first = 0) {
  const float4 upper = *(const float4 *)column, lower = *(const float4 *)(column + 4);
  const float values[ROWS] = {upper.x, upper.y, upper.z, upper.w, lower.x, lower.y, lower.z, lower.w};
  UNROLLED for (int i = first; i < ROWS; ++i)
    sums[i] = {fmaf(values[i], x.x, sums[i].x), fmaf(values[i], x.y, sums[i].y)};
}

extern "C" __global__ void __launch_bounds__(THREADS, 3) substitute(KERNEL_ARGUMENTS) {
  __shared__ __align__(16) float columns[SIDE * PITCH], sides[SIDE * PITCH];
  __shared__ double reciprocals[SIDE];
  grid_dependency_wait();
  const i64 first_column = (i64)blockIdx.x * SIDE;
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32, m = args.m;
  const auto rows_from = [&](int k) {
    return Tile(call.out + k * args.out.row + first_column * args.out.column, args.out.row, args.out.column, m - k,
                min(args.n - first_column, (i64)SIDE));
  };
  const auto column = [&](int j) { return columns + j * PITCH + warp * ROWS; };
  const auto own = [&](int j) -> float2 & { return *(float2 *)(sides + j * PITCH + lane * 2); };

  ROLLED for (int row = 0; row < m; row += SIDE) {
    float2 sums[ROWS] = {};
    ROLLED for (int k = 0;; k += SIDE) {
      __syncthreads();
      Tile(call.c + row * args.c.row + k * args.c.column, args.c.column, args.c.row, m - k, m - row).fetch(columns);
      rows_from(k).fetch(sides);
      end_copy_group();
      await_copy_groups<0>();
      __syncthreads();
      if (k == row) break;
      _Pragma("unroll 4") for (int j = 0; j < SIDE; ++j) add_column(sums, column(j), own(j));
    }
    if (const int j = warp * ROWS + lane; lane < ROWS)
      reciprocals[j] = args.has_unit_diagonal || row + j >= m ? 1 : 1. / column(j)[lane];
    __syncwarp();
    ROLLED for (int turn = 0; turn < WARPS; ++turn) {
      if (turn == warp) {  // each sum becomes a solution, and is stored last so that no load waits for that
        UNROLLED for (int i = 0, j = warp * ROWS; i < ROWS; ++i, ++j) {
          const float2 b = own(j);
          sums[i] = {float((b.x - sums[i].x) * reciprocals[j]), float((b.y - sums[i].y) * reciprocals[j])};
          add_column(sums, column(j), sums[i], i + 1);
        }
        UNROLLED for (int i = 0; i < ROWS; ++i)
          own(warp * ROWS + i) = sums[i];
      }
      __syncthreads();
      if (turn >= warp) continue;
      UNROLLED for (int i = 0, j = turn * ROWS; i < ROWS; ++i, ++j)
        add_column(sums, column(j), own(j));
    }
    rows_from(row).store(sides);
  }
}

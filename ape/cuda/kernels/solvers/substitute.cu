// Overwrite `out` with the solution of c x = out, for a lower triangular c of a few hundred rows, in plain FP32.
//
// Work   A block takes SIDE columns, one for each thread, and goes down them SIDE rows at a time. It reads the rows that
//        it has solved back from `out`.
// Order  A row's products are summed from zero, and subtracted once. Nothing above the diagonal is used.
#include "common/arguments.cuh"
#include "hopper/rows.cuh"

constexpr int SIDE = 64, PITCH = SIDE + 4;

// The part of a matrix that one tile holds, as [k][at]. Neighbouring threads take neighbours in memory.
struct Tile {
  char *own;
  i64 step;
  int place;
  int place_step;
  int count;

  DEVICE Tile(const char *first, i64 k_bytes, i64 at_bytes, int ks, int ats) {
    const bool walks_k = llabs(at_bytes) <= llabs(k_bytes);
    own = (char *)first + threadIdx.x * (walks_k ? at_bytes : k_bytes);
    step = walks_k ? k_bytes : at_bytes;
    place = threadIdx.x * (walks_k ? 1 : PITCH);
    place_step = walks_k ? PITCH : 1;
    count = (int)threadIdx.x < (walks_k ? ats : ks) ? min(walks_k ? ks : ats, SIDE) : 0;
  }

  // With zeros past the matrix.
  DEVICE void fetch(float *tile) const {
    _Pragma("unroll 8") for (int i = 0; i < SIDE; ++i) copy_async<4>(shared_address(tile + place + i * place_step), own + i * step, i < count ? 4 : 0);
  }

  DEVICE void store(const float *tile) const {
    _Pragma("unroll 8") for (int i = 0; i < count; ++i) *(float *)(own + i * step) = tile[place + i * place_step];
  }
};

// Adds x times a column of c to the sums from `first` on.
DEVICE void add_column(float (&sums)[SIDE], const float *column, float x, int first) {
  UNROLLED for (int i = first / 4 * 4; i < SIDE; i += 4) {
    const float4 four = *(const float4 *)(column + i);
    const float values[] = {four.x, four.y, four.z, four.w};
    UNROLLED for (int j = 0; j < 4; ++j) {
      if (i + j >= first) sums[i + j] = fmaf(values[j], x, sums[i + j]);
    }
  }
}

extern "C" __global__ void __launch_bounds__(SIDE, 4) substitute(KERNEL_ARGUMENTS) {
  __shared__ __align__(16) float columns[SIDE * PITCH], sides[SIDE * PITCH];
  grid_dependency_wait();
  const i64 first_column = (i64)blockIdx.x * SIDE;
  const auto rows_from = [&](int k) {
    return Tile(call.out + k * args.out.row + first_column * args.out.column, args.out.row, args.out.column, args.m - k, min(args.n - first_column, (i64)SIDE));
  };
  float *own = sides + threadIdx.x;
  ROLLED for (int row = 0; row < args.m; row += SIDE) {
    float sums[SIDE] = {};
    ROLLED for (int k = 0;; k += SIDE) {
      __syncthreads();
      Tile(call.c + row * args.c.row + k * args.c.column, args.c.column, args.c.row, args.m - k, args.m - row).fetch(columns);
      rows_from(k).fetch(sides);
      end_copy_group();
      await_copy_groups<0>();
      __syncthreads();
      if (k == row) break;
      _Pragma("unroll 4") for (int j = 0; j < SIDE; ++j) add_column(sums, columns + j * PITCH, own[j * PITCH], 0);
    }
    UNROLLED for (int j = 0; j < SIDE; ++j) {
      const bool divides = !args.has_unit_diagonal && row + j < args.m;
      const float x = own[j * PITCH] = (own[j * PITCH] - sums[j]) / (divides ? columns[j * PITCH + j] : 1);
      add_column(sums, columns + j * PITCH, x, j + 1);
    }
    __syncthreads();
    rows_from(row).store(sides);
  }
}

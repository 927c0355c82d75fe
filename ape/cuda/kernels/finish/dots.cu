// A product as plain sums in FP64, which neither overflow nor underflow, for results too small for the tensor cores.
//
// Work        A group of `lanes` threads takes SIDE by SIDE entries, and deals out their terms in turn. The grid's
//             second axis cuts k among planes, which add_planes.cu adds up.
// Order       Fixed by the shape alone.
// Parameters  SIDE; A_TYPE and B_TYPE, the operands'.
#include "common/planes.cuh"
#include "finish/store.cuh"

constexpr int THREADS = 512;
constexpr int AHEAD = SIDE == 1 ? 16 : 2;  // terms whose loads are in flight together

// One term of SIDE rows. Past the operand's edge, the last row stands in.
template <int TYPE>
DEVICE void load_term(float (&values)[SIDE], const char *from, const Strides &strides, int rows_left, bool exists) {
  UNROLLED for (int r = 0; r < SIDE; ++r) {
    values[r] = exists ? load_float(from, TYPE) : 0;
    if (r + 1 < rows_left) from += strides.row;
  }
}

// The group's first thread gets the total.
DEVICE double sum_over_group(double sum, int lanes) {
  __shared__ double partials[THREADS / 32];
  ROLLED for (int bit = min(lanes, 32) / 2; bit; bit /= 2)
    sum += __shfl_xor_sync(ALL_LANES, sum, bit);
  if (lanes <= 32) return sum;
  if (threadIdx.x % 32 == 0) partials[threadIdx.x / 32] = sum;
  __syncthreads();
  for (int warp = 1; warp < lanes / 32 && threadIdx.x % lanes == 0; ++warp) sum += partials[threadIdx.x / 32 + warp];
  __syncthreads();
  return sum;
}

extern "C" __global__ void __launch_bounds__(THREADS, 1) dots(KERNEL_ARGUMENTS) {
  const u32 lanes = args.lanes, down = ceil_div(args.m, SIDE), across = ceil_div(args.n, SIDE),
            lane = threadIdx.x % lanes;
  const u64 tile = (u64)blockIdx.x * (THREADS / lanes) + threadIdx.x / lanes, band = tile / across;
  const int matrix = band / down, i = band % down * SIDE, j = tile % across * SIDE;
  const i64 k = matrix < args.matrices ? args.k : 0;
  const char *a = call.a + offset_of(args, args.a, matrix, i, 0), *b = call.b + offset_of(args, args.b, matrix, j, 0);
  grid_dependency_wait();

  double sums[SIDE][SIDE] = {};
  ROLLED for (i64 first = blockIdx.y * AHEAD * lanes + lane; first < k; first += gridDim.y * AHEAD * lanes) {
    float left[AHEAD][SIDE], right[AHEAD][SIDE];
    UNROLLED for (int t = 0; t < AHEAD; ++t) {
      const i64 at = first + t * lanes;
      load_term<A_TYPE>(left[t], a + at * args.a.column, args.a, args.m - i, at < k);
      load_term<B_TYPE>(right[t], b + at * args.b.column, args.b, args.n - j, at < k);
    }
    UNROLLED for (int t = 0; t < AHEAD; ++t) {
      UNROLLED for (int e = 0; e < SIDE * SIDE; ++e) {
        sums[e / SIDE][e % SIDE] = fma((double)left[t][e / SIDE], (double)right[t][e % SIDE], sums[e / SIDE][e % SIDE]);
      }
    }
  }

  const int columns = min((int)args.n - j, SIDE);
  UNROLLED for (int r = 0; r < SIDE; ++r) {
    UNROLLED for (int c = 0; c < SIDE; ++c)
      sums[r][c] = sum_over_group(sums[r][c], lanes);
    if (!k || lane || i + r >= args.m) continue;
    if (args.plane_count) {
      UNROLLED for (int c = 0; c < SIDE; ++c) {
        if (c < columns) partial_sum(call, args, blockIdx.y, matrix, i + r, j + c) = sums[r][c];
      }
    } else {
      store_run<SIDE>(call, args, {matrix, i + r, j, false, (1u << columns) - 1}, [&](auto take) {
        UNROLLED for (int c = 0; c < SIDE; ++c)
          take(c, call.alpha.real * sums[r][c]);
      });
    }
  }
}

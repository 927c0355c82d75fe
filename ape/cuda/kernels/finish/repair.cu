// Redo the marked entries in FP64, from the original operands. Always launched, and usually idle.
//
// Sparse  A block of the result with few failures: all threads share each dot product.
// Dense   Otherwise the whole block is multiplied on the FP64 tensor cores, and its marked entries are stored.
//         So it always is under batch invariance, since the two ways add in different orders.
// Types   A_TYPE and B_TYPE are the operands'.
// Whole   With no failure counts, every entry is computed this way.
// Range   FP64 holds every product of two floats exactly, so nothing overflows or underflows, and infinities and
//         NaNs go where they would in an FP64 product.
#include "common/doubles.cuh"
#include "common/failure_counts.cuh"
#include "common/rows.cuh"
#include "finish/epilogue.cuh"

constexpr int THREADS = 128;
constexpr int DEPTH = 16;          // of k in one buffer
constexpr int STRIDE = DEPTH + 4;  // doubles between a buffer's rows: no bank conflicts
constexpr int BUFFER = (BLOCK_ROWS + BLOCK_COLUMNS) * STRIDE;

struct Block {
  int matrix;
  int row;
  int column;
};

DEVICE void repair_entry(const Call &call, const Args &args, int matrix, int i, int j, double *partials) {
  constexpr int AHEAD = IS_CONVOLUTION ? 4 : 16;
  const Row a(call, args, 0, matrix, i), b(call, args, 1, matrix, j);
  double sum = 0;
  for (int first = threadIdx.x; first < args.k; first += AHEAD * THREADS) {
    float left[AHEAD], right[AHEAD];
    UNROLLED for (int t = 0; t < AHEAD; ++t) {
      const int k = first + t * THREADS;
      left[t] = k < args.k ? a.at(k, A_TYPE) : 0;
      right[t] = k < args.k ? b.at(k, B_TYPE) : 0;
    }
    UNROLLED for (int t = 0; t < AHEAD; ++t) sum = fma((double)left[t], (double)right[t], sum);
  }
  UNROLLED for (int bit = 16; bit; bit /= 2) sum += __shfl_xor_sync(ALL_LANES, sum, bit);
  if (threadIdx.x % 32 == 0) partials[threadIdx.x / 32] = sum;
  __syncthreads();
  if (threadIdx.x == 0) store_entry(call, args, matrix, i, j, partials[0] + partials[1] + partials[2] + partials[3]);
  __syncthreads();
}

DEVICE void repair_sparse(const Call &call, const Args &args, const Block &block, double *partials) {
  __shared__ int2 entries[SPARSE_LIMIT];
  __shared__ u32 found;
  if (threadIdx.x == 0) found = 0;
  __syncthreads();
  const int column = block.column + threadIdx.x / 32 * PATCH_COLUMNS, lane = threadIdx.x % 32;
  for (int row = block.row; row < block.row + BLOCK_ROWS; row += PATCH_ROWS) {
    if (row >= args.m || column >= args.n) break;
    for (u32 left = mask_at(call, args, block.matrix, row, column)[lane]; left; left &= left - 1) {
      const int2 at = entry_in_patch(is_column_major(args.out), lane, __ffs(left) - 1);
      entries[atomicAdd(&found, 1)] = make_int2(row + at.x, column + at.y);
    }
  }
  __syncthreads();
  const u32 count = found;
  for (u32 e = 0; e < count; ++e) repair_entry(call, args, block.matrix, entries[e].x, entries[e].y, partials);
}

// Brings ROWS rows of an operand to shared memory as doubles, DEPTH of k at a time, by way of registers.
template <int SIDE, int ROWS, int TYPE> struct Feed {
  static constexpr int COUNT = ROWS / 8;
  const Strides &strides;
  const char *source;
  int rows_left;
  int k_left;
  int slot;
  float values[COUNT];
#if IS_CONVOLUTION
  const Spot *origins;
#endif

  DEVICE Feed(const Call &call, const Args &args, int matrix, int first_row) : strides((SIDE ? args.b : args.a).strides) {
    const int t = threadIdx.x;
    const int row = is_column_major(strides) ? t / 4 % 8 : t / DEPTH, k = is_column_major(strides) ? t / 32 * 4 + t % 4 : t % DEPTH;
    source = (SIDE ? call.b : call.a) + offset_of(args, strides, matrix, IS_CONVOLUTION ? 0 : first_row + row, IS_CONVOLUTION ? 0 : k);
    rows_left = (SIDE ? args.n : args.m) - first_row - row;
    k_left = args.k - k;
    slot = row * STRIDE + k;
#if IS_CONVOLUTION
    __shared__ Spot spots[ROWS];
    origins = spots + row;
    if (t < ROWS) spots[t] = spot_of_row(SIDE ? args.windows.b : args.windows.a, first_row + t, source);
    __syncthreads();
#endif
  }

  DEVICE void fetch(const Args &args) {
    const int available = k_left > 0 ? rows_left : 0;
#if IS_CONVOLUTION
    const Gather &gather = SIDE ? args.windows.b : args.windows.a;
    const Spot tap = spot_of(gather.k, args.k - k_left);
    UNROLLED for (int q = 0; q < COUNT; ++q) values[q] = 8 * q < available ? value_at(gather, origins[8 * q] + tap) : 0;
#else
    const char *from = source;
    UNROLLED for (int q = 0; q < COUNT; ++q, from += 8 * strides.row) values[q] = 8 * q < available ? load_float(from, TYPE) : 0;
    source += DEPTH * strides.column;
#endif
    k_left -= DEPTH;
  }

  DEVICE void deliver(double *buffer) const {
    UNROLLED for (int q = 0; q < COUNT; ++q) buffer[slot + 8 * q * STRIDE] = values[q];
  }
};

// Each warp multiplies 32 rows by 64 columns.
DEVICE void repair_dense(const Call &call, const Args &args, const Block &block, double *buffers) {
  Feed<0, BLOCK_ROWS, A_TYPE> a(call, args, block.matrix, block.row);
  Feed<1, BLOCK_COLUMNS, B_TYPE> b(call, args, block.matrix, block.column);
  const int warp = threadIdx.x / 32, group = threadIdx.x % 32 / 4, member = threadIdx.x % 4;
  const int own_row = warp / 2 * 32 + group, own_column = warp % 2 * 64;
  double sums[2][8][4] = {};
  a.fetch(args);
  b.fetch(args);
  ROLLED for (int step = 0; step < ceil_div(args.k, DEPTH); ++step) {
    double *buffer = buffers + step % 2 * BUFFER;
    a.deliver(buffer);
    b.deliver(buffer + BLOCK_ROWS * STRIDE);
    __syncthreads();
    a.fetch(args);
    b.fetch(args);
    const double *left = buffer + own_row * STRIDE + member;
    const double *right = buffer + (BLOCK_ROWS + own_column + group) * STRIDE + member;
    UNROLLED for (int k = 0; k < DEPTH; k += 4) {
      const double rows[2][2] = {{left[k], left[8 * STRIDE + k]}, {left[16 * STRIDE + k], left[24 * STRIDE + k]}};
      UNROLLED for (int q = 0; q < 8; ++q) {
        const double column = right[8 * q * STRIDE + k];
        UNROLLED for (int p = 0; p < 2; ++p) multiply_add(sums[p][q], rows[p], column);
      }
    }
  }

  // The sums pass through shared memory, half at a time, so that one rolled loop can store them.
  constexpr int HALF = 32;
  UNROLLED for (int p = 0; p < 2; ++p) {
    __syncthreads();
    UNROLLED for (int e = 0; e < HALF; ++e) buffers[e * THREADS + threadIdx.x] = sums[p][e / 4][e % 4];
    ROLLED for (int e = 0; e < HALF; ++e) {
      const int i = block.row + own_row + 16 * p + e / 2 % 2 * 8;
      const int j = block.column + own_column + e / 4 * 8 + 2 * member + e % 2;
      if (i < args.m && j < args.n && (!args.failure_words || is_marked(call, args, block.matrix, i, j))) {
        store_entry(call, args, block.matrix, i, j, buffers[e * THREADS + threadIdx.x]);
      }
    }
  }
  __syncthreads();
}

extern "C" __global__ void __launch_bounds__(THREADS, 2) repair(KERNEL_ARGUMENTS) {
  extern __shared__ double buffers[];  // two of BUFFER
  grid_dependency_wait();
  if (args.failure_words && !failure_counts_of(call, args).marked) return;
  const u32 down = ceil_div(args.m, BLOCK_ROWS), across = ceil_div(args.n, BLOCK_COLUMNS);
  for (u32 index = blockIdx.x; index < args.matrices * down * across; index += gridDim.x) {
    const u32 band = index / across;
    const Block block = {int(band / down), int(band % down * BLOCK_ROWS), int(index % across * BLOCK_COLUMNS)};
    const u32 failures = args.failure_words ? unwritten(count_at(call, args, block.matrix, block.row, block.column)) : ~0u;
    if (failures > (args.invariant ? 0 : SPARSE_LIMIT)) {
      repair_dense(call, args, block, buffers);
    } else if (failures) {
      repair_sparse(call, args, block, buffers);
    }
  }
}

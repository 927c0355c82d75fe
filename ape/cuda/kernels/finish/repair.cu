// Redo the marked entries in FP64, from the original operands. Always launched, and usually idle.
//
// Work    The parts of the result that have failures are listed. If they are too few to fill the chip, k is cut into
//         slices, which repair_slices.cuh adds up. Under batch invariance it never is.
// Sparse  A part with few failures: all threads share each dot product.
// Dense   Otherwise its patches with failures are multiplied on the FP64 tensor cores, and the marked entries stored.
//         So it always is under batch invariance, since the two ways add in different orders.
// Types   A_TYPE and B_TYPE are the operands'. SHARED_BYTES is the launch's.
// Whole   With no failure counts, or a forecast of NEEDS_FP64, every entry is computed this way.
// Range   FP64 holds every product of two floats exactly, so nothing overflows or underflows, and infinities and
//         NaNs go where they would in an FP64 product.
// Hooks   Those of repair_hooks.cuh feed the dense way, and may correct the sums of either.
#include "common/triangle.cuh"
#include "finish/repair_slices.cuh"
#include "finish/store.cuh"
#include "finish/sweep.cuh"
#include STRINGIZE(HOOKS/matrix_hooks.cuh)
#include STRINGIZE(HOOKS/repair_hooks.cuh)

constexpr int STRIDE = DEPTH + 4;  // doubles between a buffer's rows: no bank conflicts
constexpr int BUFFER = (BLOCK_ROWS + BLOCK_COLUMNS) * STRIDE;
constexpr int PITCH = PATCH_COLUMNS + 1;                           // and between a patch's
constexpr int LEAST_DENSE_SLICE = 128, LEAST_SPARSE_SLICE = 2048;  // of k, that repay adding up

using BlockSweep = Sweep<BLOCK_ROWS, BLOCK_COLUMNS, 2 * DEPTH>;
static_assert(sizeof(BlockSweep) <= SHARED_BYTES && 2 * BUFFER * 8 <= SHARED_BYTES, "the host asks for enough");

// A warp has two patches, one above the other. Those of a row, or of a column, go to different schedulers.
struct Patches {
  int row;  // within the block
  int column;
  u32 marks;  // this lane's 16 bits of each

  DEVICE Patches(const Call &call, const Args &args, const Job &job)
      : row(threadIdx.x / 128 * 2 * PATCH_ROWS), column((threadIdx.x / 32 + threadIdx.x / 128) % 4 * PATCH_COLUMNS),
        marks(0) {
    UNROLLED for (int p = 0; p < 2; ++p) {
      const int i = job.row + row + p * PATCH_ROWS, j = job.column + column;
      if (i < args.m && j < args.n)
        marks |= (job.takes_all ? within_result(args, i, j) : mask_at(call, args, job.matrix, i, j)[threadIdx.x % 32])
                 << 16 * p;
    }
  }

  // This lane's bits of a patch that starts in the result.
  static DEVICE u32 within_result(const Args &args, int i, int j) {
    const int rows = args.m - i - entry(args, 0).x, columns = args.n - j - entry(args, 0).y;
    return min(rows, columns) > 0 ? (1u << min(is_column_major(args.out) ? columns : rows, 16)) - 1 : 0;
  }

  // The row and column, within the two, that a bit of `marks` stands for.
  static DEVICE int2 entry(const Args &args, int bit) {
    const int2 at = entry_in_patch(is_column_major(args.out), threadIdx.x % 32, bit % 16);
    return make_int2(bit / 16 * PATCH_ROWS + at.x, at.y);
  }
};

// This thread's share of one dot product.
DEVICE double sum_of_terms(const Call &call, const Args &args, const Job &job, int i, int j) {
  const Row a(call, args, 0, job.matrix, i), b(call, args, 1, job.matrix, j);
  double sum = 0;
  ROLLED for (int first = job.first_k + threadIdx.x; first < job.end_k; first += READS_AHEAD * THREADS) {
    float left[READS_AHEAD], right[READS_AHEAD];
    UNROLLED for (int t = 0; t < READS_AHEAD; ++t) {
      const int k = first + t * THREADS;
      left[t] = k < job.end_k ? a.at(k, A_TYPE) : 0;
      right[t] = k < job.end_k ? b.at(k, B_TYPE) : 0;
    }
    UNROLLED for (int t = 0; t < READS_AHEAD; ++t)
      sum = fma((double)left[t], (double)right[t], sum);
  }
  return corrected_share(call, args, job, i, j, sum);
}

DEVICE void repair_sparse(const Call &call, const Args &args, const Job &job, double *partials) {
  __shared__ int entries[SPARSE_LIMIT];
  __shared__ u32 found;
  const Patches own(call, args, job);
  if (threadIdx.x == 0) found = 0;
  __syncthreads();
  for (u32 left = own.marks; left; left &= left - 1) {
    const int2 at = Patches::entry(args, __ffs(left) - 1);
    entries[atomicAdd(&found, 1)] = (own.row + at.x) * BLOCK_COLUMNS + own.column + at.y;
  }
  __syncthreads();
  const u32 count = found;
  ROLLED for (u32 e = 0; e < count; ++e) {
    const double sum = sum_over_warp(
        sum_of_terms(call, args, job, job.row + entries[e] / BLOCK_COLUMNS, job.column + entries[e] % BLOCK_COLUMNS));
    if (threadIdx.x % 32 == 0) partials[e * WARPS + threadIdx.x / 32] = sum;
  }
  __syncthreads();

  // Each slice found the entries in an order of its own, so thread t takes the t-th least.
  int entry = -1;
  double total[1] = {};
  ROLLED for (u32 e = 0; e < count && threadIdx.x < count; ++e) {
    u32 rank = 0;
    ROLLED for (u32 other = 0; other < count; ++other)
      rank += entries[other] < entries[e];
    if (rank != threadIdx.x) continue;
    entry = entries[e];
    UNROLLED for (int warp = 0; warp < WARPS; ++warp)
      total[0] += partials[e * WARPS + warp];
  }
  if (join_slices(call, args, job, total, entry >= 0) && entry >= 0) {
    store_entry(call, args, job.matrix, job.row + entry / BLOCK_COLUMNS, job.column + entry % BLOCK_COLUMNS, total[0]);
  }
}

// Brings ROWS rows of an operand to shared memory as doubles, DEPTH of k at a time, by way of registers. In either
// layout a warp reads whole sectors.
template <int SIDE, int ROWS, int TYPE> struct Feed {
  static constexpr int GAP = THREADS / DEPTH, COUNT = ROWS / GAP;
  const Strides &strides;
  FeedSource<SIDE, ROWS> source;
  int rows_left;
  int k;
  int slot;
  float values[COUNT];

  DEVICE Feed(const Call &call, const Args &args, const Job &job) : strides((SIDE ? args.b : args.a).strides) {
    const int t = threadIdx.x, first_row = SIDE ? job.column : job.row;
    const int row = is_column_major(strides) ? t / 4 % GAP : t / DEPTH,
              own_k = is_column_major(strides) ? t / (4 * GAP) * 4 + t % 4 : t % DEPTH;
    k = job.first_k + own_k;
    source.locate(call, args, strides, job.matrix, first_row + row, k);
    rows_left = (SIDE ? args.n : args.m) - first_row - row;
    slot = row * STRIDE + own_k;
    source.prepare(args, first_row, row);
  }

  DEVICE void fetch(const Args &args, const Job &job) {
    const int available = k < job.end_k ? rows_left : 0;
    source.template load<GAP, TYPE>(values, args, strides, k, available);
    k += DEPTH;
  }

  DEVICE void deliver(double *buffer) const {
    UNROLLED for (int q = 0; q < COUNT; ++q)
      buffer[slot + GAP * q * STRIDE] = values[q];
  }
};

using Sums = double[2][4][4];  // [patch][8 columns][the instruction's four]

DEVICE void sum_from_feeds(const Call &call, const Args &args, const Job &job, const Patches &own, bool is_active,
                           double *buffers, Sums &sums) {
  Feed<0, BLOCK_ROWS, A_TYPE> a(call, args, job);
  Feed<1, BLOCK_COLUMNS, B_TYPE> b(call, args, job);
  a.fetch(args, job);
  b.fetch(args, job);
  const int group = threadIdx.x % 32 / 4, member = threadIdx.x % 4;
  const auto feed = [&](int step) {
    a.deliver(buffers + step % 2 * BUFFER);
    b.deliver(buffers + step % 2 * BUFFER + BLOCK_ROWS * STRIDE);
    a.fetch(args, job);
    b.fetch(args, job);
  };
  feed(0);
  // Of each scheduler's two warps, one feeds while the other multiplies.
  const bool feeds_first = threadIdx.x < THREADS / 2;
  ROLLED for (int step = 0; step < ceil_div(job.end_k - job.first_k, DEPTH); ++step) {
    const double *buffer = buffers + step % 2 * BUFFER;
    __syncthreads();
    if (feeds_first) feed(step + 1);
    const double *left = buffer + (own.row + group) * STRIDE + member;
    const double *right = buffer + (BLOCK_ROWS + own.column + group) * STRIDE + member;
    UNROLLED for (int k = 0; k < DEPTH && is_active; k += 4) {
      const double rows[2][2] = {{left[k], left[8 * STRIDE + k]}, {left[16 * STRIDE + k], left[24 * STRIDE + k]}};
      UNROLLED for (int q = 0; q < 4; ++q) {
        const double column = right[8 * q * STRIDE + k];
        UNROLLED for (int p = 0; p < 2; ++p)
          multiply_add(sums[p][q], rows[p], column);
      }
    }
    if (!feeds_first) feed(step + 1);
  }
  __syncthreads();
}

DEVICE void sum_by_sweep(const Call &call, const Args &args, const Job &job, const Patches &own, bool is_active,
                         double *buffers, Sums &sums) {
  const auto rows_of = [&](const char *base, const Strides &strides, int first, int count) {
    return Rows{base + offset_of(args, strides, job.matrix, first, job.first_k), strides.row, strides.column,
                count - first, job.end_k - job.first_k};
  };
  const Rows a = rows_of(call.a, args.a.strides, job.row, args.m),
             b = rows_of(call.b, args.b.strides, job.column, args.n);
  ((BlockSweep *)buffers)->run(a, b, {own.row / 8, own.column / 8, is_active}, sums, [] { __syncthreads(); });
}

DEVICE void repair_dense(const Call &call, const Args &args, const Job &job, double *buffers) {
  const Patches own(call, args, job);
  const bool is_active = __any_sync(ALL_LANES, own.marks);
  double sums[32] = {};
  if constexpr (HAS_EVEN_ROWS && A_TYPE == FLOAT32 && B_TYPE == FLOAT32) {
    sum_by_sweep(call, args, job, own, is_active, buffers, (Sums &)sums);
  } else {
    sum_from_feeds(call, args, job, own, is_active, buffers, (Sums &)sums);
  }
  if (!join_slices(call, args, job, sums, is_active)) return;

  // The sums pass through shared memory, a patch at a time, to the lanes that hold their marks.
  const int lane = kept(threadIdx.x % 32), group = lane / 4, member = lane % 4;
  double *patch = buffers + threadIdx.x / 32 * PATCH_ROWS * PITCH;
  UNROLLED for (int p = 0; p < 2; ++p) {
    UNROLLED for (int e = 0; e < 16; ++e)
      patch[(group + e / 2 % 2 * 8) * PITCH + e / 4 * 8 + 2 * member + e % 2] = sums[16 * p + e];
    __syncwarp();
    correct_patch<PITCH>(call, args, job.matrix, job.row + own.row + p * PATCH_ROWS, job.column + own.column, patch);
    const bool down = is_column_major(args.out);
    const int2 at = Patches::entry(args, 16 * p);
    const double *first = patch + at.x % PATCH_ROWS * PITCH + at.y;
    ROLLED for (int s = 0; s < 16; s += 4) {
      const Run run = {job.matrix, job.row + own.row + at.x + !down * s, job.column + own.column + at.y + down * s,
                       !down, own.marks >> 16 * p + s & 15};
      if (!run.wanted) continue;
      store_run<4>(call, args, run, [&](auto take) {
        UNROLLED for (int i = 0; i < 4; ++i)
          take(i, call.alpha.real * first[(s + i) * (down ? 1 : PITCH)]);
      });
    }
    __syncwarp();
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, REPAIR_BLOCKS) repair(KERNEL_ARGUMENTS) {
  extern __shared__ __align__(128) double buffers[];  // two of BUFFER, or a Sweep
  grid_dependency_wait();
  if (args.failure_words && !(failure_counts_of(call, args).listed | failure_counts_of(call, args).forecast)) return;
  ROLLED for (u32 item = blockIdx.x;;
              item += gridDim.x) {  // all is found anew, or it would take registers from the sums
    const u32 down = ceil_div(args.m, BLOCK_ROWS), across = ceil_div(args.n, BLOCK_COLUMNS);
    const volatile FailureCounts &counts = failure_counts_of(call, args);
    const bool takes_all = !args.failure_words || counts.forecast == NEEDS_FP64;
    const u32 listed = takes_all ? args.matrices * down * across : counts.listed;
    if (!listed) return;
    const u32 slices = max(min((u32)args.slot_count / listed, (u32)args.k / LEAST_DENSE_SLICE), 1);
    if (item >= listed * slices) return;
    const u32 index = takes_all ? item % listed : failed_blocks_of(call, args)[item % listed], band = index / across;
    Job job = {int(band / down), int(band % down * BLOCK_ROWS), int(index % across * BLOCK_COLUMNS), takes_all};
    if (is_triangular(args) && job.column / SQUARE > job.row / SQUARE) continue;
    const u32 failures = takes_all
                             ? min(int(args.m) - job.row, BLOCK_ROWS) * min(int(args.n) - job.column, BLOCK_COLUMNS)
                             : unwritten(count_at(call, args, job.matrix, job.row, job.column));
    const bool is_dense = takes_all || failures > (args.invariant ? 0 : SPARSE_LIMIT);
    job.slices = is_dense ? slices : min(slices, ceil_div(args.k, LEAST_SPARSE_SLICE));
    job.slice = item / listed;
    job.first_slot = item % listed * slices;
    if (!failures || job.slice >= job.slices) continue;
    if (call.counter && args.failure_words && !job.slice && !threadIdx.x) atomicAdd(call.counter, (u64)failures);
    job.cut(args.k);
    is_dense ? repair_dense(call, args, job, buffers) : repair_sparse(call, args, job, buffers);
    __syncthreads();
  }
}

// The part of a product that one block of streamed.cu or half_packed.cu takes, and the block's shared memory.
//
// Parameters  WIDTH; SLICE_K, the unit in which k is cut among blocks; SHARED_BYTES.
#pragma once
#include "common/arguments.cuh"
#include "finish/sweep.cuh"
#include "hopper/wgmma.cuh"

constexpr int WARPS = 8;  // that multiply and finish
constexpr int FINISHERS = 32 * WARPS;
constexpr int HEIGHT = WARPS * FRAGMENT_ROWS;
constexpr int FRAGMENTS = WIDTH / FRAGMENT_ROWS;  // of X
constexpr int STEP_K = 64;                        // of a slot
constexpr int FEW = 16;                           // failures in a cluster, that are redone one by one
constexpr int MAX_CLUSTER_SIZE = 8;
constexpr int RUN = 4;  // entries that a thread finishes together

// Clusters run along X first, so that those which read the same rows of W run together.
struct Job {
  int matrix;
  int plane;
  int row;     // of W
  int column;  // the row of X
  int member;  // of the cluster
  int first_k;
  int length;

  DEVICE explicit Job(const Args &args) {
    const u32 cluster_size = args.cluster_size, planes = max((u32)args.plane_count, 1);
    const u32 down = (u32)(args.end_row - args.first_row) / HEIGHT, across = (u32)args.padded_n / WIDTH;
    const u32 cluster = blockIdx.x / cluster_size, tile = cluster / across / down;
    member = blockIdx.x % cluster_size;
    column = cluster % across * WIDTH;
    row = args.first_row + cluster / across % down * HEIGHT;
    plane = tile % planes;
    matrix = tile / planes;
    take_slice(args, plane * cluster_size + member, 1);
  }

  // Takes `count` of the blocks' slices of k, from the given one on.
  DEVICE void take_slice(const Args &args, u32 slice, u32 count) {
    const u32 units = ceil_div(args.k, SLICE_K), slices = max((u32)args.plane_count, 1) * (u32)args.cluster_size;
    const auto start = [&](u32 at) { return (at * (units / slices) + min(at, units % slices)) * SLICE_K; };
    first_k = start(slice);
    length = min(start(slice + count), (u32)args.k) - first_k;
  }

  // The tile is cut into runs along the axis in which `out` is nearest to contiguous, and the cluster's finishers take
  // them in turn. These two give the place of a thread's n-th entry: in that order, and as rows of W and X.
  DEVICE u32 index_of(const Args &args, u32 n) const {
    return RUN * ((n / RUN * (u32)args.cluster_size + member) * FINISHERS + threadIdx.x) + n % RUN;
  }

  DEVICE int2 entry_of(const Args &args, u32 n) const {
    const u32 at = index_of(args, n);
    return is_column_major(args.out) ? make_int2(at % HEIGHT, at / HEIGHT) : make_int2(at / WIDTH, at % WIDTH);
  }

  DEVICE Rows rows_of(const Args &args, const Strides &strides, int rows, const char *base, int first) const {
    return {base + offset_of(args, strides, matrix, first, first_k), strides.row, strides.column, rows - first, length};
  }

  DEVICE Rows long_rows(const Call &call, const Args &args) const {
    return rows_of(args, args.w, args.m, args.is_swapped ? call.b : call.a, row);
  }

  DEVICE Rows short_rows(const Call &call, const Args &args) const {
    return rows_of(args, args.x, args.n, args.is_swapped ? call.a : call.b, column);
  }
};

// What a block, or the cluster, has seen of one row. Neither is scaled.
struct alignas(8) Range {
  float top;   // the largest magnitude; NaN in a row with a NaN
  float lost;  // the least |entry| that absorbs its losses to underflow, per unit of the other row's top
};

struct Shared {
  union {
    char main_loop[SHARED_BYTES - 7 * 1024];
    float totals[(HEIGHT + 4) * (WIDTH + 8)];
    Sweep<HEIGHT, WIDTH, STEP_K> sweep;
    double repairs[(HEIGHT + 2) * (WIDTH + 2)];
  };
  Range ranges[HEIGHT + WIDTH];    // the block's: W's rows, then X's
  Range bounds[HEIGHT + WIDTH];    // the cluster's
  alignas(16) Range worst[WARPS];  // of each 32 of those
  Job job;                         // which would take registers from the main loop
  u32 failures;                    // in the whole cluster
  u32 assigned;                    // of those, to a block so far: the first block counts
  u32 to_repair[FEW];              // the entries that are assigned to this block
  bool is_abandoned;  // whether the first values have shown that the tile needs FP64, and ended its main loop

  // The totals lie along the same axis as `out`.
  DEVICE float &total_at(bool along_w, int w, int x) {
    return totals[along_w ? x * (HEIGHT + 4) + w : w * (WIDTH + 8) + x];
  }

  DEVICE double &repair_at(bool along_w, int w, int x) {
    return repairs[along_w ? x * (HEIGHT + 2) + w : w * (WIDTH + 2) + x];
  }
};

template <class Loop> struct SharedWith : Shared {
  static_assert(sizeof(Loop) <= sizeof(main_loop), "the main loop fits");
  DEVICE Loop &loop() { return *(Loop *)main_loop; }
};

// The block's shared memory, which is ready after its next barrier.
template <class Memory> DEVICE Memory &memory_of_block(const Args &args) {
  static_assert(sizeof(Memory) + 1024 <= SHARED_BYTES, "the host asks for enough, with room to align it");
  Memory &shared = aligned_shared_memory<Memory>();
  if (threadIdx.x == 32) {
    shared.failures = shared.assigned = 0;
    shared.job = Job(args);
    shared.is_abandoned = false;
  }
  return shared;
}

DEVICE void sync_finishers() { asm volatile("bar.sync 2, %0;" ::"n"(FINISHERS) : "memory"); }

// Waits for the first COUNT threads, and returns how many of them vote. It comes before a main loop, which any such
// test inside it would slow by a few percent.
template <int COUNT> DEVICE int count_votes(bool vote) {
  int count;
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %1, 0; barrier.red.popc.u32 %0, 3, %2, p; }"
               : "=r"(count)
               : "r"((int)vote), "n"(COUNT)
               : "memory");
  return uniform(count);
}

// A whole product in one launch, reading each operand as FP32 and splitting it on the way to the tensor cores.
//
// Operands    The long one, W, is read once. X is the short one. A cluster computes 128 rows of W by WIDTH rows of X,
//             and each of its blocks takes a slice of k.
// Scheme      One with FP32's range, so that nothing need be scanned or scaled beforehand.
// Roles       Eight warps each split 16 rows of W into registers, and multiply. Up to eight more split X into shared
//             memory.
// Barriers    full[s]: X's pieces for stage s are written. empty[s]: every multiplying warp has left them.
// Rounding    32 of k are summed in the tensor core, and then added to a round-to-nearest total. The blocks' totals
//             are added in order, through the cluster's shared memory.
// Repair      streamed_finish.cuh certifies each entry, and streamed_repair.cuh redoes those that fail.
//             A tile whose first values lie at the ends of FP32's range goes straight there.
// Parameters  Those of streamed_job.cuh; FORMAT, PIECES, TERMS, UNSCALED_FLOOR and UNSCALED_LOSS_WEIGHT; STAGES,
//             W_DEPTH and X_DEPTH.
#include "common/pieces.cuh"
#include "hopper/fragments.cuh"
#include "hopper/streamed_finish.cuh"
#include "hopper/wgmma.cuh"

static_assert(FORMAT::PER_WORD == 1, "a line is 16 of k");

constexpr int SPLITTERS = 8;  // warps that split X
constexpr int THREADS = 32 * (WARPS + SPLITTERS);

struct Loop {
  char pieces[STAGES][2][PIECES][WIDTH * LINE_BYTES];  // two lines of X in each stage, as wgmma reads them
  char w_fragments[WARPS][W_DEPTH][FRAGMENT_BYTES];
  char x_fragments[SPLITTERS][X_DEPTH][FRAGMENT_BYTES];
};

struct Memory : SharedWith<Loop> {
  u64 full[STAGES];
  u64 empty[STAGES];
};

// The magnitudes that a lane has seen in its two rows. Their sum bounds the largest, and is cheaper to keep. But X's
// sums would depend on how its steps are dealt out, and so on the width, which batch invariance forbids.
template <bool SUMS> struct Ranges {
  float top[2] = {};
  u32 least[2] = {~0u, ~0u};

  DEVICE void add(const float (&values)[8][2]) {
    UNROLLED for (int i = 0; i < 16; ++i) {
      const float value = values[i / 2][i % 2];
      top[i % 2] = SUMS ? top[i % 2] + fabsf(value) : larger_or_nan(top[i % 2], fabsf(value));
      least[i % 2] = min(least[i % 2], rank_above_zero(value));
    }
  }

  // One value below the floor counts for all k.
  DEVICE void record(Range *fragment, int k) const {
    UNROLLED for (int h = 0; h < 2; ++h) {
      Range &range = fragment[threadIdx.x % 32 / 4 * 2 + h];
      atomicMax((u32 *)&range.top, __float_as_uint(top[h]));
      if (least[h] < rank_above_zero(power_of_two(UNSCALED_FLOOR))) range.lost = k * (float)UNSCALED_LOSS_WEIGHT;
    }
  }
};

DEVICE u32 take_piece(int piece, float &rest) {
  return piece + 1 < PIECES ? FORMAT::take_by_multiplying(rest) : __float_as_uint(rest);
}

// Whether a fragment holds many values so large, or only values so small, that its entries should fail the certificate.
template <bool DOWN> DEVICE bool looks_hard(u32 fragment) {
  float values[8][2], top = 0;
  read_spread<DOWN>(values, fragment);
  UNROLLED for (int i = 0; i < 16; ++i)
    top = fmaxf(top, fabsf(values[i / 2][i % 2]));
  const float most = __uint_as_float(__reduce_max_sync(ALL_LANES, __float_as_uint(top)));
  return __popc(__ballot_sync(ALL_LANES, top >= 0x1p80f)) >= 8 || (most > 0 && most < 0x1p-85f);
}

// Every thread calls this once. It returns how much of k the main loop takes.
DEVICE int agreed_length(const Args &args, Memory &shared, int k, bool is_hard) {
  const bool abandons = count_votes<THREADS>(is_hard && args.may_abandon);
  shared.is_abandoned = abandons;
  return abandons ? 0 : k;
}

// Each splitting warp keeps to one fragment's rows of X, and takes every INTERLEAVED-th step. Row 2g + h of a fragment
// goes to row g + 8h of the tile, as W's do.
template <class A> DEVICE void split_short(const Args &args, const Rows &x, Memory &shared, int warp) {
  constexpr int INTERLEAVED = SPLITTERS / FRAGMENTS < STAGES ? SPLITTERS / FRAGMENTS : STAGES;
  static_assert(STAGES % INTERLEAVED == 0, "a warp must see every phase of the barriers that it waits on");
  if (warp >= INTERLEAVED * FRAGMENTS) return void(agreed_length(args, shared, x.k, false));
  const int row = warp % FRAGMENTS * FRAGMENT_ROWS, lane = threadIdx.x % 32;
  const u32 fragments = shared_address(shared.loop().x_fragments[warp]);
  char *tile = shared.loop().pieces[0][0][0] + (row + lane / 4) * LINE_BYTES + 16 * (lane % 4 ^ lane / 8);
  Feed<A> feed(x, row, warp / FRAGMENTS * FRAGMENT_K, INTERLEAVED * FRAGMENT_K);
  ROLLED for (int slot = 0; slot < X_DEPTH; ++slot)
    feed.fetch(fragments + slot * FRAGMENT_BYTES);
  await_copies<X_DEPTH - 1>();
  const bool is_hard = warp < FRAGMENTS && looks_hard<A::DOWN>(fragments);
  const int steps = ceil_div(agreed_length(args, shared, x.k, is_hard), FRAGMENT_K);
  Ranges<false> ranges;
  Ring<X_DEPTH> ring;
  ROLLED for (u32 step = warp / FRAGMENTS; step < steps; step += INTERLEAVED, ring.advance()) {
    const u32 stage = step % STAGES;
    float values[8][2];
    await_copies<X_DEPTH - 1>();
    read_runs<A::DOWN>(values, fragments + ring.stage * FRAGMENT_BYTES);
    ranges.add(values);
    barrier_wait(shared_address(shared.empty + stage), step / STAGES % 2 ^ 1);
    char *to = tile + stage * sizeof(shared.loop().pieces[0]);
    UNROLLED for (int run = 0; run < 4; ++run) {
      const int line = run / 2, h = run % 2;
      UNROLLED for (int piece = 0; piece < PIECES; ++piece) {
        u32 words[4];
        UNROLLED for (int i = 0; i < 4; ++i)
          words[i] = take_piece(piece, values[4 * line + i][h]);
        *(uint4 *)(to + ((line * PIECES + piece) * WIDTH + 8 * h) * LINE_BYTES) = {words[0], words[1], words[2],
                                                                                   words[3]};
      }
    }
    show_to_tensor_cores();
    __syncwarp();
    if (lane == 0) barrier_arrive(shared_address(shared.full + stage));
    feed.fetch(fragments + ring.stage * FRAGMENT_BYTES);
  }
  await_copy_groups<0>();
  ranges.record(shared.ranges + HEIGHT + row, x.k);
}

template <class A>
DEVICE void multiply_long(const Args &args, const Rows &w, Memory &shared, int warp, float (&totals)[WIDTH / 2]) {
  constexpr Term terms[] = {TERMS};
  const u32 fragments = shared_address(shared.loop().w_fragments[warp]);
  Feed<A> feed(w, warp * FRAGMENT_ROWS, 0, FRAGMENT_K);
  ROLLED for (int slot = 0; slot < W_DEPTH; ++slot)
    feed.fetch(fragments + slot * FRAGMENT_BYTES);
  await_copies<W_DEPTH - 1>();
  const int length = agreed_length(args, shared, w.k, looks_hard<A::DOWN>(fragments));
  Ranges<true> ranges;
  Ring<W_DEPTH> slots;
  Ring<STAGES> ring;
  ROLLED for (int k = 0; k < length; k += FRAGMENT_K, slots.advance(), ring.advance()) {
    float values[8][2], sums[WIDTH / 2];
    u32 pieces[PIECES][4][4];
    await_copies<W_DEPTH - 1>();
    read_spread<A::DOWN>(values, fragments + slots.stage * FRAGMENT_BYTES);
    ranges.add(values);
    UNROLLED for (int piece = 0; piece < PIECES; ++piece) {
      UNROLLED for (int i = 0; i < 16; ++i)
        pieces[piece][i / 4][i % 4] = take_piece(piece, values[i / 2][i % 2]);
      UNROLLED for (int q = 0; q < 4; ++q)
        pin(pieces[piece][q]);
    }
    const u32 x = uniform(descriptor(shared_address(shared.loop().pieces[ring.stage])));
    barrier_wait(shared_address(shared.full + ring.stage), ring.phase);
    pin(sums);
    wgmma_fence();
    UNROLLED for (int t = 0; t < sizeof(terms) / sizeof(Term); ++t) {
      UNROLLED for (int q = 0; q < 4; ++q) {
        const int in_x = (q / 2 * PIECES + terms[t].b) * WIDTH * LINE_BYTES + q % 2 * 32;
        wgmma(FORMAT(), sums, pieces[terms[t].a][q], x + in_x / 16, t || q);
      }
    }
    wgmma_commit();
    __syncwarp();
    feed.fetch(fragments + slots.stage * FRAGMENT_BYTES);
    wgmma_wait<0>();
    pin(sums);
    if (threadIdx.x % 32 == 0) barrier_arrive(shared_address(shared.empty + ring.stage));
    UNROLLED for (int i = 0; i < WIDTH / 2; ++i)
      totals[i] += sums[i];
  }
  await_copy_groups<0>();
  ranges.record(shared.ranges + warp * FRAGMENT_ROWS, w.k);
}

// totals[4q + 2h + x] is row 2g + h, and column 16 * (q / 2) + 4t + 2x + q % 2.
DEVICE void share_totals(Shared &shared, bool along_w, const float (&totals)[WIDTH / 2]) {
  const int w = threadIdx.x / 4 * 2, x = threadIdx.x % 4 * 4;
  if (along_w) {
    UNROLLED for (int i = 0; i < WIDTH / 4; ++i) {
      const float *pair = totals + i / 4 * 8 + i % 2 * 4 + i / 2 % 2;
      (float2 &)shared.total_at(true, w, x + i / 4 * 16 + i % 4) = {pair[0], pair[2]};
    }
  } else {
    UNROLLED for (int i = 0; i < WIDTH / 8; ++i) {
      const float *four = totals + i / 2 * 8 + i % 2 * 2;
      (float4 &)shared.total_at(false, w + i % 2, x + i / 2 * 16) = {four[0], four[4], four[1], four[5]};
    }
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, 1) streamed(KERNEL_ARGUMENTS) {
  Memory &shared = memory_of_block<Memory>(args);
  if (threadIdx.x < STAGES) {
    barrier_init(shared_address(shared.full + threadIdx.x), FRAGMENTS);
    barrier_init(shared_address(shared.empty + threadIdx.x), WARPS);
  }
  shared.ranges[threadIdx.x % (HEIGHT + WIDTH)] = {};
  __syncthreads();
  const Job job = shared.job;
  grid_dependency_wait();

  const int warp = uniform(threadIdx.x / 32);
  if (warp >= WARPS) {
    give_up_registers<64>();
    const Rows x = job.short_rows(call, args);
    with_access(x, [&](auto access) { split_short<decltype(access)>(args, x, shared, warp - WARPS); });
    __threadfence_block();
    asm volatile("bar.arrive 1, %0;" ::"n"(THREADS) : "memory");
  } else {
    claim_registers<192>();
    const Rows w = job.long_rows(call, args);
    float totals[WIDTH / 2] = {};
    with_access(w, [&](auto access) { multiply_long<decltype(access)>(args, w, shared, warp, totals); });
    asm volatile("bar.sync 1, %0;" ::"n"(THREADS) : "memory");  // the main loop's memory is free, and the ranges are in
    share_totals(shared, is_column_major(args.out), totals);
    finish(call, args, Job(shared.job), shared, [](int, int) { return 0.f; });
  }
}

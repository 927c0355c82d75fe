// A product that reads its long operand once, as FP32, against the packed pieces of the short one.
//
// Operands    As in streamed.cu, but X's pieces and scans come from pack.cu, interleaved.
// Roles       Four warps copy steps of W to slots, and of X's pieces to stages. Eight each split 16 rows of W into
//             registers, and multiply.
// Barriers    landed[s]: slot s is filled. vacant[s]: every warp has read it, and so has left the step before.
//             full[s]: stage s has landed.
// Rounding    A step's terms of one weight are summed in the tensor core, and then added to a round-to-nearest total.
// Hard data   If both operands lose values in many rows, the loop ends after DEPTH steps, and the tile is redone in FP64.
// Parameters  Those of step_split.cuh and streamed_job.cuh; TERMS, of two weights; PEAK_TERMS; DEPTH slots and STAGES
//             stages.
#include "common/scan.cuh"
#include "hopper/step_split.cuh"
#include "hopper/streamed_finish.cuh"
#include "hopper/wgmma.cuh"

constexpr int THREADS = FINISHERS + LOADERS;
constexpr int PIECE_BYTES = WIDTH * LINE_BYTES;
static_assert(SLICE_K == STEP_K, "a step must not meet another slice's pieces, which may be infinite");

struct Loop {
  char stages[STAGES][2][PIECES][PIECE_BYTES];  // two lines of X
  Slot<HEIGHT, STEP_K> slots[DEPTH];
};

struct Memory : SharedWith<Loop> {
  alignas(8) float factors[WIDTH];  // that undo X's scaling
  int peaks[WIDTH];
  u64 landed[DEPTH];
  u64 vacant[DEPTH];
  u64 full[STAGES];
};

DEVICE i64 packed_matrix(const Args &args, const Job &job) { return args.packed_x.matrices > 1 ? job.matrix : 0; }

// X runs LAG steps behind W, so that its stage is free as soon as W's slot is.
template <bool DOWN> DEVICE void load(const Call &call, const Args &args, const Rows &w, Memory &shared) {
  constexpr int LAG = DEPTH + 1 - STAGES;
  static_assert(LAG >= 1 && STAGES >= 2, "a stage is refilled while another is read");
  const Operand &x = args.packed_x;
  const Job &job = shared.job;
  const char *from = call.workspace + x.pieces + packed_matrix(args, job) * x.matrix_bytes;
  from += job.first_k / (STEP_K / 2) * x.line_bytes + (i64)job.column * LINE_BYTES;
  const int is_first_warp = uniform(threadIdx.x / 32 == WARPS);
  Ring<DEPTH> slot;
  Ring<STAGES> stage;
  ROLLED for (int step = 0, steps = ceil_div(w.k, STEP_K); step < steps + LAG; ++step, slot.advance()) {
    barrier_wait(shared_address(shared.vacant + slot.stage), slot.phase ^ 1);
    if (step == DEPTH && uniform((int)*(volatile bool *)&shared.is_abandoned)) steps = DEPTH;
    if (is_first_warp && step >= LAG) {
      const u32 to = shared_address(shared.loop().stages[stage.stage]),
                full = shared_address(shared.full + stage.stage);
      if (elect_one()) {
        barrier_expect(full, 2 * PIECES * PIECE_BYTES);
        UNROLLED for (int i = 0; i < 2 * PIECES; ++i)
          bulk_copy(to + i * PIECE_BYTES, from + i * x.piece_bytes, PIECE_BYTES, full);
      }
      from += 2 * x.line_bytes;
      stage.advance();
    }
    if (step >= steps) continue;
    shared.loop().slots[slot.stage].fill_as<DOWN>(w, step * STEP_K);
    arrive_after_copies(shared_address(shared.landed + slot.stage));
  }
}

DEVICE const Scan &scan_of(const Call &call, const Args &args, const Job &job, int row) {
  const Scan *scans = (const Scan *)(call.workspace + args.packed_x.scans);
  return scans[packed_matrix(args, job) * args.packed_x.padded_rows + job.column + row];
}

// The totals are multiples of 2^-97 unless W reports a loss, so only a smaller factor than 2^-52 can round one.
DEVICE void read_scan(const Call &call, const Args &args, Memory &shared, int row) {
  const Scan scan = scan_of(call, args, shared.job, row);
  const double factor = scan.factor(),
               lost = scan.lost * factor + (factor < 0x1p-52 ? args.k * UNSCALED_LOSS_WEIGHT : 0);
  shared.factors[row] = factor;
  shared.peaks[row] = scan.peak;
  shared.ranges[HEIGHT + row] = {float(scan.top * factor), shared.job.member ? 0 : __double2float_ru(lost)};
}

// The sum of |w||x| about the largest value of X's row, wherever in k that is.
DEVICE float peak_terms(const Call &call, const Args &args, const Memory &shared, int w, int x) {
  Job job = shared.job;
  job.first_k = shared.peaks[x] / PEAK_TERMS * PEAK_TERMS;
  job.length = args.k - job.first_k;
  const Rows left = job.long_rows(call, args), right = job.short_rows(call, args);
  float sum = 0;
  UNROLLED for (int t = 0; t < PEAK_TERMS; ++t)
    sum = fmaf(fabsf(left.at(w, t)), fabsf(right.at(x, t)), sum);
  return sum;
}

// Adds one step of COLUMNS of the tile's columns, from FIRST on, to the totals, and calls meanwhile() while the tensor
// cores work. totals[4q + 2h + x] is row g + 8h, and column 8q + 2t + x.
template <int FIRST, int COLUMNS, class Meanwhile>
DEVICE void multiply(const u32 (&w)[4][PIECES][4], const float (&unscale)[2], u32 stage, float (&totals)[WIDTH / 2],
                     Meanwhile meanwhile) {
  constexpr Term terms[] = {TERMS};
  constexpr int COUNT = sizeof(terms) / sizeof(Term);
  static_assert(terms[COUNT - 2].weight == terms[0].weight && terms[COUNT - 1].weight == 1,
                "the leading term comes last");
  float leading[COLUMNS / 2], weighted[COLUMNS / 2];
  pin(leading);
  pin(weighted);
  wgmma_fence();
  UNROLLED for (int t = 0; t < COUNT; ++t) {
    UNROLLED for (int q = 0; q < 4; ++q) {
      const int in_stage = (q / 2 * PIECES + terms[t].b) * PIECE_BYTES + FIRST * LINE_BYTES + q % 2 * 32;
      wgmma(FORMAT(), t == COUNT - 1 ? leading : weighted, w[q][terms[t].a], stage + in_stage / 16,
            q || (t && t < COUNT - 1));
    }
  }
  wgmma_commit();
  meanwhile();
  wgmma_wait<0>();
  pin(leading);
  pin(weighted);
  UNROLLED for (int i = 0; i < COLUMNS / 2; ++i) {
    totals[FIRST / 2 + i] =
        fmaf(fmaf(weighted[i], terms[0].weight, leading[i]), unscale[i / 2 % 2], totals[FIRST / 2 + i]);
  }
}

// Whether a tenth of the lanes have lost values in W's first step, and half of X's rows have lost some. Many entries then
// fail, which they seldom do where only one operand loses values.
DEVICE bool looks_hard(const Call &call, const Args &args, const Job &job, const Range (&rows)[2]) {
  if (count_votes<FINISHERS>(rows[0].lost + rows[1].lost > 0) <= FINISHERS / 10 || !args.may_abandon) return false;
  const int columns = min((int)args.n - job.column, WIDTH);
  return 2 * count_votes<FINISHERS>(scan_of(call, args, job, threadIdx.x % columns).lost > 0) > FINISHERS;
}

// Each step is read and scanned while the one before it is multiplied.
DEVICE void multiply_long(const Call &call, const Args &args, const Rows &w, Memory &shared, int warp,
                          float (&totals)[WIDTH / 2]) {
  constexpr int PART = WIDTH <= 80 ? WIDTH : WIDTH / 2;  // two sums of more would not fit
  const Slot<HEIGHT, STEP_K>::Reader reader(w);
  const u32 first_stage = uniform(descriptor(shared_address(shared.loop().stages)));
  Splitter splitter;
  Ring<DEPTH> slot;
  Ring<STAGES> ring;
  const auto read = [&] {
    barrier_wait(shared_address(shared.landed + slot.stage), slot.phase);
    reader.read(splitter.values, shared.loop().slots[slot.stage], warp);
  };
  read();
  splitter.scan();
  const bool abandons = w.k > DEPTH * STEP_K && looks_hard(call, args, shared.job, splitter.ranges);
  shared.is_abandoned = abandons;
  ROLLED for (int left = abandons ? DEPTH * STEP_K : w.k; left > 0; left -= STEP_K, ring.advance()) {
    __syncwarp();
    if (threadIdx.x % 32 == 0) barrier_arrive(shared_address(shared.vacant + slot.stage));
    slot.advance();
    u32 pieces[4][PIECES][4];
    UNROLLED for (int q = 0; q < 4; ++q)
      splitter.split(q, pieces[q]);
    UNROLLED for (int i = 0; i < 4 * PIECES; ++i)
      pin(pieces[i % 4][i / 4]);
    const float unscale[2] = {splitter.unscale[0], splitter.unscale[1]};
    const u32 stage = uniform(first_stage + ring.stage * (2 * PIECES * PIECE_BYTES / 16));
    barrier_wait(shared_address(shared.full + ring.stage), ring.phase);
    multiply<0, PART>(pieces, unscale, stage, totals, [&] {
      if (left <= STEP_K) return;
      read();
      if (PART == WIDTH) splitter.scan();
    });
    if constexpr (PART < WIDTH) {
      multiply<PART, WIDTH - PART>(pieces, unscale, stage, totals, [&] {
        if (left > STEP_K) splitter.scan();
      });
    }
  }
  splitter.record(shared.ranges + warp * FRAGMENT_ROWS);
}

DEVICE void share_totals(Memory &shared, bool along_w, float (&totals)[WIDTH / 2]) {
  const int w = threadIdx.x / 32 * FRAGMENT_ROWS + threadIdx.x % 32 / 4, x = threadIdx.x % 4 * 2;
  UNROLLED for (int i = 0; i < WIDTH / 2; i += 2) {
    const float2 factors = *(const float2 *)&shared.factors[x + i / 4 * 8];
    totals[i] *= factors.x;
    totals[i + 1] *= factors.y;
  }
  if (along_w) {
    UNROLLED for (int i = 0; i < WIDTH / 2; ++i)
      shared.total_at(true, w + i / 2 % 2 * 8, x + i / 4 * 8 + i % 2) = totals[i];
  } else {
    UNROLLED for (int i = 0; i < WIDTH / 2; i += 2)
      (float2 &)shared.total_at(false, w + i / 2 % 2 * 8, x + i / 4 * 8) = {totals[i], totals[i + 1]};
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, 1) half_packed(KERNEL_ARGUMENTS) {
  Memory &shared = memory_of_block<Memory>(args);
  if (threadIdx.x < DEPTH) {
    barrier_init(shared_address(shared.landed + threadIdx.x), LOADERS);
    barrier_init(shared_address(shared.vacant + threadIdx.x), WARPS);
  }
  if (threadIdx.x < STAGES) barrier_init(shared_address(shared.full + threadIdx.x), 1);
  barrier_init_fence();
  __syncthreads();
  const Rows w = shared.job.long_rows(call, args);
  grid_dependency_wait();

  const int warp = uniform(threadIdx.x / 32);
  if (warp >= WARPS) {
    give_up_registers<56>();
    w.is_down() ? load<true>(call, args, w, shared) : load<false>(call, args, w, shared);
    if (threadIdx.x - FINISHERS < WIDTH) read_scan(call, args, shared, threadIdx.x - FINISHERS);
    end_copy_group();
    await_copy_groups<0>();
    __threadfence_block();
    asm volatile("bar.arrive 1, %0;" ::"n"(THREADS) : "memory");
  } else {
    claim_registers<224>();
    float totals[WIDTH / 2] = {};
    multiply_long(call, args, w, shared, warp, totals);
    asm volatile("bar.sync 1, %0;" ::"n"(THREADS) : "memory");  // the main loop's memory is free, and the ranges are in
    share_totals(shared, is_column_major(args.out), totals);
    finish(call, args, Job(shared.job), shared, [&](int w, int x) { return peak_terms(call, args, shared, w, x); });
  }
}

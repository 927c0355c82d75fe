// The main loop over packed operands, for floats and integers alike.
//
// Input       Pieces from a pack kernel: [line][piece][row], swizzled, so that a tile's share of a line is one bulk
//             copy.
// Stages      A stage covers LINES lines of k, in A_SLOTS and B_SLOTS slots of one line each. TERMS pairs the slots.
// Roles       One warp loads each slot once; two warpgroups multiply, 64 rows at a time. The blocks of a cluster of two
//             work side by side, and each loads half of their common rows of A for both.
// Barriers    full[s]: stage s has landed. empty[1][s]: every reader in the cluster has left it, and empty[0][s], its
//             early slots.
// Rounding    Tensor cores truncate floats, so a stage's terms of one weight are summed from zero, and then added to a
//             round-to-nearest total. Integers are exact, and accumulate in place.
// Hook        Chooses where a step reads A, and how its sums join the total: see PlainHook.
// Copier      Chooses which of the loading warp's threads copy A, and from where: see WholeCopier.
// Parameters  FORMAT, A_SLOTS, B_SLOTS, LINES and TERMS; TILE_ROWS, TILE_COLUMNS, CLUSTER and STAGES.
#pragma once
#include "common/packed_operands.cuh"
#include "common/triangle.cuh"
#include "hopper/hopper.cuh"
#include "hopper/wgmma.cuh"
#include STRINGIZE(HOOKS/matrix_hooks.cuh)

constexpr int WARPS = 8;  // that multiply
constexpr int THREADS = 32 * WARPS + 128;
constexpr int WAVES = TILE_ROWS / 128;
constexpr int SUMS = TILE_COLUMNS / 2;  // for each thread and wave
constexpr int B_BYTES = TILE_COLUMNS * LINE_BYTES;
constexpr Term STAGE_TERMS[] = {TERMS};
constexpr int TERM_COUNT = sizeof(STAGE_TERMS) / sizeof(Term);
constexpr bool HAS_WEIGHTS = STAGE_TERMS[0].weight != 1;

// Whether no term of the last weight reads this slot of A (0) or B (1), so that it can be refilled before the others.
DEVICE constexpr bool is_early(int side, int slot) {
  constexpr Term terms[] = {TERMS};
  bool is_late = !HAS_WEIGHTS;
  for (Term term : terms) is_late |= term.weight == terms[TERM_COUNT - 1].weight && (side ? term.b : term.a) == slot;
  return !is_late;
}

constexpr int BAND = 2048 / TILE_ROWS;  // tiles are walked in bands of this many down, so that a wave shares L2

// One block's tile, over one slice of k.
struct Job {
  int matrix;
  int row;
  int column;
  int slice;
  int first_step;  // a step fills one stage
  int steps;
};

constexpr int SQUARE_DOWN = SQUARE / TILE_ROWS, SQUARE_TILES = SQUARE_DOWN * SQUARE / (CLUSTER * TILE_COLUMNS);

// Which of the clusters' tiles, down and across, comes at this place in the walk.
DEVICE int2 tile_at(const Args &args, u32 tile, u32 down, u32 across) {
  if (is_triangular(args)) {
    const int2 square = cell_in_bands(tile / SQUARE_TILES, down / SQUARE_DOWN, BAND / SQUARE_DOWN);
    return make_int2(square.x * SQUARE_DOWN + tile % SQUARE_DOWN,
                     (square.y * SQUARE_TILES + tile % SQUARE_TILES) / SQUARE_DOWN);
  }
  const u32 band = tile / (BAND * across) * BAND, height = min(BAND, down - band), at = tile % (BAND * across);
  return make_int2(band + at % height, at / height);
}

// The loader and the multipliers of both blocks walk the same jobs, in the same order.
template <class Visit> DEVICE void for_each_job(const Args &args, u32 steps, Visit visit) {
  const u32 down = (u32)args.a.padded_rows / TILE_ROWS, across = ceil_div(args.n, CLUSTER * TILE_COLUMNS);
  const u32 tiles = is_triangular(args) ? cells_above_row(down / SQUARE_DOWN) * SQUARE_TILES : down * across;
  const u32 slices = max((u32)args.plane_count, 1), count = (u32)args.matrices * slices * tiles;
  ROLLED for (u32 index = blockIdx.x / CLUSTER; index < count; index += gridDim.x / CLUSTER) {
    const u32 plane = index / tiles;
    const int2 tile = tile_at(args, index % tiles, down, across);
    Job job;
    job.matrix = plane / slices;
    job.slice = plane % slices;
    job.row = tile.x * TILE_ROWS;
    job.column = (tile.y * CLUSTER + blockIdx.x % CLUSTER) * TILE_COLUMNS;
    job.first_step = job.slice * (steps / slices) + min(job.slice, steps % slices);
    job.steps = steps / slices + (job.slice < steps % slices);
    visit(job);
  }
}

// Where an operand's slots come from: the first one of step 0, and the bytes to the next slot and the next step.
struct Source {
  const char *first;
  i64 slot_bytes;
  i64 step_bytes;
};

// The hook of a plain product. One lies in shared memory, and serves the loader. Each multiplying thread has a Reader.
struct PlainHook {
  static constexpr int EXTRA_ROWS = 0;  // of A, in a stage

  struct Step {
    DEVICE Step(const Args &, int first_row, int step) {}
    DEVICE const char *in_a(const char *in_order, const char *first, i64 step_bytes) const { return in_order; }
  };

  // Tells the barrier how many bytes will land, and starts any copies of the hook's own.
  DEVICE void expect(const Call &, const Args &, int matrix, int first_row, const Step &, int stage, u32 landed,
                     int bytes) {
    barrier_expect(landed, bytes);
  }

  struct Reader {
    template <class AddressOf> DEVICE Reader(const PlainHook &, AddressOf) {}
    DEVICE u32 skipped_rows(int stage) const { return 0; }
    DEVICE void before_promoting(const Args &, int stage, int wave) {}
    DEVICE void promote(float &total, float sum, float weight, int index) const { total = fmaf(sum, weight, total); }
  };
};

// How the loading warp copies a block's share of a slot of A, which has SHARE bytes: one thread copies it whole.
template <int SHARE> struct WholeCopier {
  static constexpr int to = 0, from = 0, bytes = SHARE, left_out = 0;

  DEVICE WholeCopier(const Args &, const Job &) {}
  DEVICE bool takes_part() const { return elect_one(); }
  DEVICE bool leads() const { return true; }
};

template <class Hook> struct alignas(16) Pipeline {
  static constexpr int A_BYTES = (TILE_ROWS + Hook::EXTRA_ROWS) * LINE_BYTES;
  static constexpr int STAGE_BYTES = A_SLOTS * A_BYTES + B_SLOTS * B_BYTES;

  char stages[STAGES][STAGE_BYTES];
  u64 full[STAGES];
  u64 empty[2][STAGES];  // of the early slots, and of all
  Hook hook;

  DEVICE void open() {
    if (threadIdx.x == 0) {
      for (int stage = 0; stage < STAGES; ++stage) {
        barrier_init(shared_address(full + stage), 1);
        for (int part = 0; part < 2; ++part) barrier_init(shared_address(empty[part] + stage), CLUSTER * WARPS);
      }
      barrier_init_fence();
    }
    cluster_sync();
  }

  template <template <int> class Copier = WholeCopier>
  DEVICE void load(const Call &call, const Args &args, Ring<STAGES> &ring, const Job &job, const Source &a,
                   const Source &b) {
    const Copier<A_BYTES / CLUSTER> copier(args, job);
    const int half = blockIdx.x % CLUSTER * (A_BYTES / CLUSTER);
    const char *from_a = a.first + job.first_step * a.step_bytes + (i64)job.row * LINE_BYTES + half;
    const char *from_b = b.first + job.first_step * b.step_bytes + (i64)job.column * LINE_BYTES;
    ROLLED for (int step = 0; step < job.steps; ++step, ring.advance()) {
      const u32 stage = shared_address(stages[ring.stage]), landed = shared_address(full + ring.stage);
      const typename Hook::Step at(args, job.row, job.first_step + step);
      from_a = at.in_a(from_a, a.first + half, a.step_bytes);
      UNROLLED for (int late = !HAS_WEIGHTS; late < 2; ++late) {
        barrier_wait(shared_address(empty[late] + ring.stage), ring.phase ^ 1);
        if (!copier.takes_part()) continue;
        if (late && copier.leads())
          hook.expect(call, args, job.matrix, job.row, at, ring.stage, landed, STAGE_BYTES - A_SLOTS * copier.left_out);
        UNROLLED for (int slot = 0; slot < A_SLOTS; ++slot) {
          if (is_early(0, slot) == late) continue;
          const u32 to = stage + slot * A_BYTES + half + copier.to;
          const char *from = from_a + slot * a.slot_bytes + copier.from;
          CLUSTER == 2 ? bulk_copy_to_pair(to, from, copier.bytes, landed) : bulk_copy(to, from, copier.bytes, landed);
        }
        UNROLLED for (int slot = 0; slot < B_SLOTS && copier.leads(); ++slot) {
          if (is_early(1, slot) != late)
            bulk_copy(stage + A_SLOTS * A_BYTES + slot * B_BYTES, from_b + slot * b.slot_bytes, B_BYTES, landed);
        }
      }
      from_a += a.step_bytes;
      from_b += b.step_bytes;
    }
  }

  // Adds the job's steps to the totals. Floats that need only be a lower bound can do without promotion.
  template <class Sum, bool PROMOTES = Sum(0.5) != 0>
  DEVICE void multiply(const Args &args, Ring<STAGES> &ring, const Job &job, Sum (&totals)[WAVES][SUMS]) {
    constexpr Term terms[] = {TERMS};
    const int group = uniform(threadIdx.x / 128), lane = threadIdx.x % 32;
    const u32 base = uniform(shared_address(stages)), first_stage = descriptor(base);
    const auto address_of = [&](const void *member) { return base + u32((const char *)member - stages[0]); };

    // One lane of each warp arrives at each block.
    const u32 own_empty = kept(in_block(address_of(empty[1]), lane % CLUSTER)), arrives = kept(lane < CLUSTER);
    const auto release = [&](int stage, bool early = false) {
      if (arrives) barrier_arrive_in_cluster(own_empty + (stage - early * STAGES) * (int)sizeof(u64));
    };
    typename Hook::Reader reader(hook, address_of);

    Sum fresh[SUMS];
    int previous = 0;
    ROLLED for (int step = 0; step < job.steps; ++step, ring.advance()) {
      const u32 stage = uniform(first_stage + ring.stage * (STAGE_BYTES / 16));
      u32 a = stage + group * 64 * LINE_BYTES / 16;
      const u32 b = stage + A_SLOTS * A_BYTES / 16;
      barrier_wait(address_of(full) + ring.stage * sizeof(u64), ring.phase);
      a += reader.skipped_rows(ring.stage) * (LINE_BYTES / 16);
      UNROLLED for (int run = 0; run < TERM_COUNT * WAVES; ++run) {
        const int first = run / WAVES, wave = run % WAVES;
        const float weight = terms[first].weight;
        if (first && terms[first - 1].weight == weight) continue;
        Sum(&sums)[SUMS] = PROMOTES ? fresh : totals[wave];
        if (PROMOTES) pin(sums);
        if (PROMOTES || wave == 0) wgmma_fence();
        UNROLLED for (int t = first; t < TERM_COUNT; ++t) {
          UNROLLED for (int k = 0; k < LINE_BYTES && terms[t].weight == weight; k += 32) {
            const int in_a = terms[t].a * A_BYTES + wave * 128 * LINE_BYTES + k, in_b = terms[t].b * B_BYTES + k;
            wgmma(FORMAT(), sums, a + in_a / 16, b + in_b / 16, !PROMOTES || t > first || k);
          }
        }
        if constexpr (PROMOTES) {
          wgmma_commit();
          reader.before_promoting(args, ring.stage, wave);
          wgmma_wait<0>();
          pin(sums);
          const bool is_last = weight == terms[TERM_COUNT - 1].weight;
          if (wave == WAVES - 1 && (is_last || HAS_WEIGHTS)) release(ring.stage, !is_last);
          UNROLLED for (int i = 0; i < SUMS; ++i)
            reader.promote(totals[wave][i], sums[i], weight, i);
        }
      }
      if (!PROMOTES) {  // one stage stays in flight
        wgmma_commit();
        wgmma_wait<1>();
        if (step) release(previous);
        previous = ring.stage;
      }
    }
    if (!PROMOTES) {
      wgmma_wait<0>();
      UNROLLED for (int wave = 0; wave < WAVES; ++wave)
        pin(totals[wave]);
      release(previous);
    }
  }
};

template <class Load, class Multiply> DEVICE void take_roles(Load load, Multiply multiply) {
  constexpr int SPARE = WAVES == 1 ? 16 : 0;  // registers that a multiplying thread can do without
  const int warp = uniform(threadIdx.x / 32);
  Ring<STAGES> ring;
  if (warp >= WARPS) {
    give_up_registers<40 + 2 * SPARE>();
    if (warp == WARPS) load(ring);
  } else {
    claim_registers<232 - SPARE>();
    multiply(ring);
  }
  cluster_sync();  // the other block may still be arriving at this one's barriers
}

// The main loop over packed operands, for floats and integers alike.
//
// Input       Pieces from a pack kernel: [line][piece][row], swizzled, so that a tile's share of a line is one bulk copy.
// Stages      A stage covers LINES lines of k, in A_SLOTS and B_SLOTS slots of one line each. TERMS pairs the slots.
// Roles       One warp loads each slot once; two warpgroups multiply, 64 rows at a time. The two blocks of a cluster
//             work side by side, and each loads half of their common rows of A for both.
// Barriers    full[s]: stage s has landed. empty[s]: every reader in the cluster has left it.
// Rounding    Tensor cores truncate floats, so each stage's terms are summed from zero, and then added to a
//             round-to-nearest total. Integers are exact, and accumulate in place.
// Parameters  FORMAT, A_SLOTS, B_SLOTS, LINES and TERMS; TILE_ROWS, TILE_COLUMNS and STAGES.
#pragma once
#include "hopper.cuh"
#include "layout.cuh"
#include "wgmma.cuh"

constexpr int CLUSTER = 2;
constexpr int WARPS = 8;  // that multiply
constexpr int THREADS = 32 * WARPS + 128;
constexpr int WAVES = TILE_ROWS / 128;
constexpr int SUMS = TILE_COLUMNS / 2;  // for each thread and wave
constexpr int A_BYTES = TILE_ROWS * LINE_BYTES;
constexpr int B_BYTES = TILE_COLUMNS * LINE_BYTES;
constexpr int STAGE_BYTES = A_SLOTS * A_BYTES + B_SLOTS * B_BYTES;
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

// The loader and the multipliers of both blocks walk the same jobs, in the same order.
template <class Visit> DEVICE void for_each_job(const Layout &layout, u32 steps, Visit visit) {
  const u32 down = (u32)layout.a.padded_rows / TILE_ROWS, across = ceil_div(layout.b.rows, CLUSTER * TILE_COLUMNS);
  const u32 slices = max((u32)layout.plane_count, 1), count = (u32)layout.matrices * slices * down * across;
  ROLLED for (u32 index = blockIdx.x / CLUSTER; index < count; index += gridDim.x / CLUSTER) {
    const u32 tile = index % (down * across), plane = index / (down * across);
    const u32 band = tile / (BAND * across) * BAND, height = min(BAND, down - band), at = tile % (BAND * across);
    Job job;
    job.matrix = plane / slices;
    job.slice = plane % slices;
    job.row = (band + at % height) * TILE_ROWS;
    job.column = (at / height * CLUSTER + blockIdx.x % CLUSTER) * TILE_COLUMNS;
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

struct Pipeline {
  char stages[STAGES][STAGE_BYTES];
  u64 full[STAGES];
  u64 empty[STAGES];

  DEVICE void open() {
    if (threadIdx.x == 0) {
      for (int stage = 0; stage < STAGES; ++stage) {
        barrier_init(shared_address(full + stage), 1);
        barrier_init(shared_address(empty + stage), CLUSTER * WARPS);
      }
      barrier_init_fence();
    }
    cluster_sync();
  }

  DEVICE void load(Ring<STAGES> &ring, const Job &job, const Source &a, const Source &b) {
    const int half = blockIdx.x % CLUSTER * (A_BYTES / CLUSTER);
    const char *from_a = a.first + job.first_step * a.step_bytes + (i64)job.row * LINE_BYTES + half;
    const char *from_b = b.first + job.first_step * b.step_bytes + (i64)job.column * LINE_BYTES;
    ROLLED for (int step = 0; step < job.steps; ++step, ring.advance()) {
      const u32 stage = shared_address(stages[ring.stage]), landed = shared_address(full + ring.stage);
      barrier_wait(shared_address(empty + ring.stage), ring.phase ^ 1);
      if (elect_one()) {
        barrier_expect(landed, STAGE_BYTES);
        UNROLLED for (int slot = 0; slot < A_SLOTS; ++slot) {
          bulk_copy_to_pair(stage + slot * A_BYTES + half, from_a + slot * a.slot_bytes, A_BYTES / CLUSTER, landed);
        }
        UNROLLED for (int slot = 0; slot < B_SLOTS; ++slot) {
          bulk_copy(stage + A_SLOTS * A_BYTES + slot * B_BYTES, from_b + slot * b.slot_bytes, B_BYTES, landed);
        }
      }
      from_a += a.step_bytes;
      from_b += b.step_bytes;
    }
  }

  DEVICE void release(int stage) {
    if (threadIdx.x % 32 < CLUSTER) barrier_arrive_at(shared_address(empty + stage), threadIdx.x % 32);
  }

  // Adds the job's steps to the totals.
  template <class Sum> DEVICE void multiply(Ring<STAGES> &ring, const Job &job, Sum (&totals)[WAVES][SUMS]) {
    constexpr bool PROMOTES = Sum(0.5) != 0;
    constexpr Term terms[] = {TERMS};
    const int group = uniform(threadIdx.x / 128);
    Sum fresh[SUMS];
    int previous = 0;
    ROLLED for (int step = 0; step < job.steps; ++step, ring.advance()) {
      const u32 stage = uniform(descriptor(shared_address(stages[ring.stage])));
      const u32 a = stage + group * 64 * LINE_BYTES / 16, b = stage + A_SLOTS * A_BYTES / 16;
      barrier_wait(shared_address(full + ring.stage), ring.phase);
      UNROLLED for (int wave = 0; wave < WAVES; ++wave) {
        Sum (&sums)[SUMS] = PROMOTES ? fresh : totals[wave];
        if (PROMOTES) pin(sums);
        if (PROMOTES || wave == 0) wgmma_fence();
        UNROLLED for (int t = 0; t < sizeof(terms) / sizeof(Term); ++t) {
          UNROLLED for (int k = 0; k < LINE_BYTES; k += 32) {
            const int in_a = terms[t].a * A_BYTES + wave * 128 * LINE_BYTES + k, in_b = terms[t].b * B_BYTES + k;
            wgmma(FORMAT(), sums, a + in_a / 16, b + in_b / 16, !PROMOTES || t || k);
          }
        }
        if (PROMOTES) {
          wgmma_commit();
          wgmma_wait<0>();
          pin(sums);
          if (wave == WAVES - 1) release(ring.stage);
          UNROLLED for (int i = 0; i < SUMS; ++i) totals[wave][i] += sums[i];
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
      UNROLLED for (int wave = 0; wave < WAVES; ++wave) pin(totals[wave]);
      release(previous);
    }
  }
};

template <class Load, class Multiply> DEVICE void take_roles(Load load, Multiply multiply) {
  const int warp = uniform(threadIdx.x / 32);
  Ring<STAGES> ring;
  if (warp >= WARPS) {
    give_up_registers<40>();
    if (warp == WARPS) load(ring);
  } else {
    claim_registers<232>();
    multiply(ring);
  }
  cluster_sync();  // the other block may still be arriving at this one's barriers
}

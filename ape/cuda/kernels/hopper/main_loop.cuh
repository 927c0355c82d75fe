// The main loop over packed operands, for floats and integers alike.
//
// Input       Pieces from a pack kernel: [line][piece][row], swizzled, so that a tile's share of a line is one bulk copy.
// Stages      A stage covers LINES lines of k, in A_SLOTS and B_SLOTS slots of one line each. TERMS pairs the slots.
// Roles       One warp loads each slot once; two warpgroups multiply, 64 rows at a time. The blocks of a cluster of two
//             work side by side, and each loads half of their common rows of A for both.
// Barriers    full[s]: stage s has landed. empty[s]: every reader in the cluster has left it.
// Rounding    Tensor cores truncate floats, so each stage's terms are summed from zero, and then added to a
//             round-to-nearest total. Integers are exact, and accumulate in place.
// Taps        In a convolution each step reads A some rows further on. It is copied from a multiple of 8 rows, which
//             keeps the swizzle in step with the address, and wgmma starts at the row within. The tap's factors, from
//             join_taps.cu, come with it and multiply the sums on their way to the total.
// Parameters  FORMAT, A_SLOTS, B_SLOTS, LINES and TERMS; TILE_ROWS, TILE_COLUMNS, CLUSTER and STAGES; IS_CONVOLUTION.
#pragma once
#include "common/layout.cuh"
#include "common/triangle.cuh"
#include "hopper/hopper.cuh"
#include "hopper/wgmma.cuh"

constexpr int WARPS = 8;  // that multiply
constexpr int THREADS = 32 * WARPS + 128;
constexpr int WAVES = TILE_ROWS / 128;
constexpr int SUMS = TILE_COLUMNS / 2;  // for each thread and wave
constexpr int A_BYTES = (TILE_ROWS + 8 * IS_CONVOLUTION) * LINE_BYTES;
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

constexpr int SQUARE_DOWN = SQUARE / TILE_ROWS, SQUARE_TILES = SQUARE_DOWN * SQUARE / (CLUSTER * TILE_COLUMNS);

// Which of the clusters' tiles, down and across, comes at this place in the walk.
DEVICE int2 tile_at(const Layout &layout, u32 tile, u32 down, u32 across) {
  if (!IS_CONVOLUTION && layout.triangular) {
    const int2 square = cell_in_bands(tile / SQUARE_TILES, down / SQUARE_DOWN, BAND / SQUARE_DOWN);
    return make_int2(square.x * SQUARE_DOWN + tile % SQUARE_DOWN, (square.y * SQUARE_TILES + tile % SQUARE_TILES) / SQUARE_DOWN);
  }
  const u32 band = tile / (BAND * across) * BAND, height = min(BAND, down - band), at = tile % (BAND * across);
  return make_int2(band + at % height, at / height);
}

// The loader and the multipliers of both blocks walk the same jobs, in the same order.
template <class Visit> DEVICE void for_each_job(const Layout &layout, u32 steps, Visit visit) {
  const u32 down = (u32)layout.a.padded_rows / TILE_ROWS, across = ceil_div(layout.b.rows, CLUSTER * TILE_COLUMNS);
  const u32 tiles = !IS_CONVOLUTION && layout.triangular ? cells_above_row(down / SQUARE_DOWN) * SQUARE_TILES : down * across;
  const u32 slices = max((u32)layout.plane_count, 1), count = (u32)layout.matrices * slices * tiles;
  ROLLED for (u32 index = blockIdx.x / CLUSTER; index < count; index += gridDim.x / CLUSTER) {
    const u32 plane = index / tiles;
    const int2 tile = tile_at(layout, index % tiles, down, across);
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

struct alignas(16) Pipeline {
  char stages[STAGES][STAGE_BYTES];
#if IS_CONVOLUTION
  float factors[STAGES][TILE_ROWS];
  u32 first_rows[STAGES];
#endif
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

  DEVICE void load(const Call &call, const Layout &layout, Ring<STAGES> &ring, const Job &job, const Source &a, const Source &b) {
    const int half = blockIdx.x % CLUSTER * (A_BYTES / CLUSTER);
    const char *from_a = a.first + job.first_step * a.step_bytes + (i64)job.row * LINE_BYTES + half;
    const char *from_b = b.first + job.first_step * b.step_bytes + (i64)job.column * LINE_BYTES;
    ROLLED for (int step = 0; step < job.steps; ++step, ring.advance()) {
      const u32 stage = shared_address(stages[ring.stage]), landed = shared_address(full + ring.stage);
#if IS_CONVOLUTION
      const Taps &taps = layout.windows.taps;
      u32 tap = job.first_step + step;
      const u32 within_tap = take_digit(tap, taps.steps), row = job.row + rows_to_tap(taps, tap);
      from_a = a.first + within_tap * a.step_bytes + (i64)(row & ~7) * LINE_BYTES + half;
#endif
      barrier_wait(shared_address(empty + ring.stage), ring.phase ^ 1);
      if (elect_one()) {
#if IS_CONVOLUTION
        const int factor_bytes = taps.count > 1 ? sizeof(factors[0]) : 0;
        first_rows[ring.stage] = row % 8;
        barrier_expect(landed, STAGE_BYTES + factor_bytes);
        if (factor_bytes) bulk_copy(shared_address(factors[ring.stage]), factors_of(call, layout, job.matrix, tap) + job.row, factor_bytes, landed);
#else
        barrier_expect(landed, STAGE_BYTES);
#endif
        UNROLLED for (int slot = 0; slot < A_SLOTS; ++slot) {
          const u32 to = stage + slot * A_BYTES + half;
          const char *from = from_a + slot * a.slot_bytes;
          CLUSTER == 2 ? bulk_copy_to_pair(to, from, A_BYTES / CLUSTER, landed) : bulk_copy(to, from, A_BYTES, landed);
        }
        UNROLLED for (int slot = 0; slot < B_SLOTS; ++slot) {
          bulk_copy(stage + A_SLOTS * A_BYTES + slot * B_BYTES, from_b + slot * b.slot_bytes, B_BYTES, landed);
        }
      }
      from_a += a.step_bytes;
      from_b += b.step_bytes;
    }
  }

  // Adds the job's steps to the totals.
  template <class Sum> DEVICE void multiply(const Layout &layout, Ring<STAGES> &ring, const Job &job, Sum (&totals)[WAVES][SUMS]) {
    constexpr bool PROMOTES = Sum(0.5) != 0;
    constexpr Term terms[] = {TERMS};
    const int group = uniform(threadIdx.x / 128), lane = threadIdx.x % 32;
    const u32 base = uniform(shared_address(stages)), first_stage = descriptor(base);
    const auto address_of = [&](const void *member) { return base + u32((const char *)member - stages[0]); };

    // One lane of each warp arrives at each block.
    const u32 own_empty = kept(in_block(address_of(empty), lane % CLUSTER)), arrives = kept(lane < CLUSTER);
    const auto release = [&](int stage) {
      if (arrives) barrier_arrive_in_cluster(own_empty + stage * sizeof(u64));
    };
#if IS_CONVOLUTION
    const u32 own_factors = kept(address_of(factors[0] + threadIdx.x / 32 * 16 + lane / 4));
#endif

    Sum fresh[SUMS];
    int previous = 0;
    ROLLED for (int step = 0; step < job.steps; ++step, ring.advance()) {
      const u32 stage = uniform(first_stage + ring.stage * (STAGE_BYTES / 16));
      u32 a = stage + group * 64 * LINE_BYTES / 16;
      const u32 b = stage + A_SLOTS * A_BYTES / 16;
      barrier_wait(address_of(full) + ring.stage * sizeof(u64), ring.phase);
#if IS_CONVOLUTION
      a += uniform(load_shared(address_of(first_rows) + ring.stage * sizeof(u32))) * (LINE_BYTES / 16);
#endif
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
#if IS_CONVOLUTION
          float scales[2] = {1, 1};
          UNROLLED for (int h = 0; h < 2; ++h) {
            const u32 at = own_factors + (ring.stage * TILE_ROWS + wave * 128 + 8 * h) * sizeof(float);
            if (layout.windows.taps.count > 1) scales[h] = __uint_as_float(load_shared(at));
          }
          __syncwarp();  // orders these reads before another lane's release, though racecheck does not see that
#endif
          wgmma_wait<0>();
          pin(sums);
          if (wave == WAVES - 1) release(ring.stage);
#if IS_CONVOLUTION
          UNROLLED for (int i = 0; i < SUMS; ++i) totals[wave][i] = fmaf(sums[i], scales[i / 2 % 2], totals[wave][i]);
#else
          UNROLLED for (int i = 0; i < SUMS; ++i) totals[wave][i] += sums[i];
#endif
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

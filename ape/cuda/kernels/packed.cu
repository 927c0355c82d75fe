// out = epilogue(sum over the scheme's terms of A[term.a] * B[term.b]^T)
//
// Input       Pieces from pack.cu: [line][piece][row], swizzled, so that a tile's share of a line is one bulk copy.
// Roles       One warp loads each piece once per stage; two warpgroups multiply, 64 rows at a time. The two
//             blocks of a cluster work side by side, and each loads half of their common rows of A for both.
// Barriers    full[s]: stage s has landed. empty[s]: every reader in the cluster has left it.
// Rounding    Tensor cores truncate, so each line's terms are summed from zero, and then added to a
//             round-to-nearest total.
// Output      Certified entries; or, if k is cut into slices, one plane of scaled sums for each.
// Parameters  FORMAT, PIECES and TERMS; TILE_ROWS, TILE_COLUMNS and STAGES; those of certify.cuh.
#include "certify.cuh"
#include "hopper.cuh"
#include "wgmma.cuh"

constexpr int CLUSTER = 2;
constexpr int WARPS = 8;  // that multiply
constexpr int THREADS = 32 * WARPS + 128;
constexpr int WAVES = TILE_ROWS / 128;
constexpr int SUMS = TILE_COLUMNS / 2;  // for each thread and wave
constexpr int A_BYTES = TILE_ROWS * LINE_BYTES;
constexpr int B_BYTES = TILE_COLUMNS * LINE_BYTES;
constexpr int STAGE_BYTES = PIECES * (A_BYTES + B_BYTES);
constexpr int BAND = 2048 / TILE_ROWS;  // tiles are walked in bands of this many down, so that a wave shares L2
static_assert(THREADS == SAMPLES, "each thread takes one sample");

struct Term {
  int a;
  int b;
};

struct Shared {
  char stages[STAGES][STAGE_BYTES];
  float patches[WARPS][PATCH_FLOATS];
  u64 full[STAGES];
  u64 empty[STAGES];
  u32 expected_failures;
};

// One block's tile, over one slice of k.
struct Job {
  int matrix;
  int row;
  int column;
  int slice;
  int first_line;
  int end_line;
};

DEVICE bool holds_a_crowded_block(const Call &call, const Layout &layout, int matrix, int row, int column) {
  bool crowded = false;
  ROLLED for (int i = row; i < min(row + TILE_ROWS, (int)layout.a.rows); i += BLOCK_ROWS) {
    ROLLED for (int j = column; j < min(column + CLUSTER * TILE_COLUMNS, (int)layout.b.rows); j += BLOCK_COLUMNS) {
      crowded |= is_crowded(count_at(call, layout, matrix, i, j));
    }
  }
  return crowded;
}

// The loader and the multipliers of both blocks walk the same jobs, in the same order.
template <class Visit> DEVICE void for_each_job(const Call &call, const Layout &layout, bool only_marked, Visit visit) {
  const u32 down = (u32)layout.a.padded_rows / TILE_ROWS, across = (u32)layout.b.padded_rows / (CLUSTER * TILE_COLUMNS);
  const u32 slices = max((u32)layout.plane_count, 1), count = (u32)layout.matrices * slices * down * across;
  ROLLED for (u32 index = blockIdx.x / CLUSTER; index < count; index += gridDim.x / CLUSTER) {
    const u32 tile = index % (down * across), plane = index / (down * across);
    const u32 band = tile / (BAND * across) * BAND, height = min(BAND, down - band), at = tile % (BAND * across);
    Job job;
    job.matrix = plane / slices;
    job.slice = plane % slices;
    job.row = (band + at % height) * TILE_ROWS;
    job.column = at / height * CLUSTER * TILE_COLUMNS;
    const u32 share = (u32)layout.lines / slices, longer = (u32)layout.lines % slices;
    job.first_line = job.slice * share + min(job.slice, longer);
    job.end_line = job.first_line + share + (job.slice < longer);
    if (only_marked && !uniform(holds_a_crowded_block(call, layout, job.matrix, job.row, job.column))) continue;
    job.column += blockIdx.x % CLUSTER * TILE_COLUMNS;
    visit(job);
  }
}

DEVICE void load(const Call &call, const Layout &layout, const Job &job, Shared &shared, Ring<STAGES> &ring) {
  const int half = blockIdx.x % CLUSTER * (A_BYTES / CLUSTER);
  const char *a = pieces_of(call, layout.a, job.matrix) + job.first_line * layout.a.line_bytes + (i64)job.row * LINE_BYTES + half;
  const char *b = pieces_of(call, layout.b, job.matrix) + job.first_line * layout.b.line_bytes + (i64)job.column * LINE_BYTES;
  ROLLED for (int line = job.first_line; line < job.end_line; ++line, ring.advance()) {
    const u32 stage = shared_address(shared.stages[ring.stage]), full = shared_address(shared.full + ring.stage);
    barrier_wait(shared_address(shared.empty + ring.stage), ring.phase ^ 1);
    if (elect_one()) {
      barrier_expect(full, STAGE_BYTES);
      UNROLLED for (int piece = 0; piece < PIECES; ++piece) {
        bulk_copy_to_pair(stage + piece * A_BYTES + half, a + piece * layout.a.piece_bytes, A_BYTES / CLUSTER, full);
        bulk_copy(stage + PIECES * A_BYTES + piece * B_BYTES, b + piece * layout.b.piece_bytes, B_BYTES, full);
      }
    }
    a += layout.a.line_bytes;
    b += layout.b.line_bytes;
  }
}

DEVICE void multiply(const Job &job, Shared &shared, Ring<STAGES> &ring, float (&totals)[WAVES][SUMS]) {
  constexpr Term terms[] = {TERMS};
  const int group = uniform(threadIdx.x / 128), lane = threadIdx.x % 32;
  float sums[SUMS];
  ROLLED for (int line = job.first_line; line < job.end_line; ++line, ring.advance()) {
    const u32 stage = uniform(descriptor(shared_address(shared.stages[ring.stage])));
    const u32 a = stage + group * 64 * LINE_BYTES / 16, b = stage + PIECES * A_BYTES / 16;
    barrier_wait(shared_address(shared.full + ring.stage), ring.phase);
    UNROLLED for (int wave = 0; wave < WAVES; ++wave) {
      pin(sums);
      wgmma_fence();
      UNROLLED for (int t = 0; t < sizeof(terms) / sizeof(Term); ++t) {
        UNROLLED for (int k = 0; k < LINE_BYTES; k += 32) {
          const int in_a = terms[t].a * A_BYTES + wave * 128 * LINE_BYTES + k, in_b = terms[t].b * B_BYTES + k;
          wgmma(FORMAT(), sums, a + in_a / 16, b + in_b / 16, t || k);
        }
      }
      wgmma_commit();
      wgmma_wait<0>();
      pin(sums);
      if (wave == WAVES - 1 && lane < CLUSTER) barrier_arrive_at(shared_address(shared.empty + ring.stage), lane);
      UNROLLED for (int i = 0; i < SUMS; ++i) totals[wave][i] += sums[i];
    }
  }
}

// Each warp moves its totals to shared memory a patch at a time, so that one rolled loop can finish them all.
DEVICE void finish(const Call &call, const Layout &layout, const Job &job, Shared &shared, bool only_marked,
                   const float (&totals)[WAVES][SUMS]) {
  constexpr int ACROSS = TILE_COLUMNS / PATCH_COLUMNS;
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  float *patch = shared.patches[warp], *own = patch + lane / 4 * PATCH_STRIDE + lane % 4 * 2;
  ROLLED for (int index = 0; index < WAVES * ACROSS; ++index) {
    const int row = job.row + index / ACROSS * 128 + warp * PATCH_ROWS, column = job.column + index % ACROSS * PATCH_COLUMNS;
    if (row >= layout.a.rows || column >= layout.b.rows) continue;
    UNROLLED for (int p = 0; p < WAVES * ACROSS; ++p) {
      if (p != index) continue;
      const float *part = totals[p / ACROSS] + p % ACROSS * 16;
      UNROLLED for (int i = 0; i < 8; ++i) *(float2 *)(own + i % 2 * 8 * PATCH_STRIDE + i / 2 * 8) = {part[2 * i], part[2 * i + 1]};
    }
    __syncwarp();
    if (layout.plane_count) {
      float *to = in_plane<float>(call, layout, job.slice, job.matrix, row + lane / 8, column + lane % 8 * 4);
      UNROLLED for (int r = 0; r < PATCH_ROWS; r += 4) {
        *(float4 *)(to + r * layout.b.padded_rows) = *(const float4 *)(patch + (r + lane / 8) * PATCH_STRIDE + lane % 8 * 4);
      }
    } else {
      finish_patch(call, layout, job.matrix, row, column, patch, only_marked);
    }
    __syncwarp();
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, 1) __cluster_dims__(CLUSTER, 1, 1) packed(KERNEL_ARGUMENTS) {
  extern __shared__ char memory[];
  Shared &shared = *(Shared *)(memory + (-shared_address(memory) & 1023));  // the swizzle works on addresses
  if (threadIdx.x == 0) {
    for (int stage = 0; stage < STAGES; ++stage) {
      barrier_init(shared_address(shared.full + stage), 1);
      barrier_init(shared_address(shared.empty + stage), CLUSTER * WARPS);
    }
    barrier_init_fence();
    shared.expected_failures = 0;
  }
  cluster_sync();
  await_predecessor();

  bool only_marked = false;
  if (layout.role == FIRST && uniform(expects_many_failures(call, layout, shared.expected_failures))) {
    if (blockIdx.x == 0 && threadIdx.x == 0) ledger_of(call, layout).predicted = 1;
    return;
  }
  if (layout.role == SECOND) {
    if (uniform(is_idle_second_pass(call, layout))) return;
    only_marked = !uniform(ledger_of(call, layout).predicted);
  }

  Ring<STAGES> ring;
  const int warp = uniform(threadIdx.x / 32);
  if (warp >= WARPS) {
    give_up_registers<40>();
    if (warp == WARPS) {
      for_each_job(call, layout, only_marked, [&](const Job &job) { load(call, layout, job, shared, ring); });
    }
  } else {
    claim_registers<232>();
    for_each_job(call, layout, only_marked, [&](const Job &job) {
      prefetch(scans_of<Scan>(call, layout.a, job.matrix) + job.row + threadIdx.x % TILE_ROWS);
      prefetch(scans_of<Scan>(call, layout.b, job.matrix) + job.column + threadIdx.x % TILE_COLUMNS);
      float totals[WAVES][SUMS] = {};
      multiply(job, shared, ring, totals);
      finish(call, layout, job, shared, only_marked, totals);
    });
  }
  cluster_sync();  // the other block may still be arriving at this one's barriers
}

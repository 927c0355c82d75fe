// out = epilogue(sum over the scheme's terms of A[term.a] * B[term.b]^T)
//
// Input       Pieces and scans from pack.cu.
// Loop        main_loop.cuh, with one line of every piece in a stage's slots, or two in a scheme of few terms.
// Output      Certified entries; or, if k is cut into slices, one plane of scaled sums for each.
// Passes      A first pass exits early if a sample predicts that many entries would fail the certificate. A second
//             pass then does every tile, or the repair does. Otherwise it does only those where many entries failed.
// Parameters  Those of main_loop.cuh and certify.cuh, HAS_EPILOGUE for epilogue.cuh, and HOOKS.
#include "hopper/quick_finish.cuh"
#include STRINGIZE(HOOKS/tile_hooks.cuh)

static_assert(THREADS == SAMPLES, "each thread takes one sample");

struct Shared {
  Pipeline<Hook> pipeline;
  float patches[WARPS][PATCH_FLOATS];
};

DEVICE bool redoes_marked(const Call &call, const Args &args) {
  return args.role == SECOND && !uniform((u32)failure_counts_of(call, args).forecast);
}

// Whether a second pass has no need of the tiles of either block of the cluster.
DEVICE bool is_left_out(const Call &call, const Args &args, const Job &job) {
  if (!redoes_marked(call, args)) return false;
  const int column = job.column - blockIdx.x % CLUSTER * TILE_COLUMNS;
  bool is_needed = false;
  ROLLED for (int i = job.row; i < min(job.row + TILE_ROWS, (int)args.m); i += BLOCK_ROWS) {
    ROLLED for (int j = column; j < min(column + CLUSTER * TILE_COLUMNS, (int)args.n); j += BLOCK_COLUMNS) {
      is_needed |= needs_fallback(count_at(call, args, job.matrix, i, j));
    }
  }
  return !uniform(is_needed);
}

// What a warp cannot finish quickly, it moves to shared memory a patch at a time, so that one rolled loop serves all.
DEVICE void finish(const Call &call, const Args &args, const Job &job, Shared &shared, float (&totals)[WAVES][SUMS]) {
  const bool only_marked = redoes_marked(call, args);
  constexpr int ACROSS = TILE_COLUMNS / PATCH_COLUMNS, ALL_WAVES = (1 << WAVES) - 1;
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  float *patch = shared.patches[warp];
  // Below FP32's normal range, the quick way rounds a sum before adding `c`, so the bits would depend on other rows.
  const bool is_quick = !args.plane_count && !only_marked && !(args.invariant && call.c && !HAS_EPILOGUE);
  const u32 ready = is_quick ? certify_quickly(call, args, job, patch, totals) : 0;
  u32 stored = stores_quickly(call, args, job) ? ready : 0;
  UNROLLED for (int wave = 0; wave < WAVES; ++wave) {
    if (stored >> wave & 1) store_quickly(call, args, job, wave, patch, totals[wave]);
  }
  if (HAS_EPILOGUE && ready == ALL_WAVES && takes_pairs(call, args, job)) return store_pairs(call, args, job, totals);
  if (!HAS_EPILOGUE && takes_pairs(call, args, job)) {
    UNROLLED for (int wave = 0; wave < WAVES; ++wave) {
      if (ready >> wave & 1) add_pairs(call, args, job, wave, patch, totals[wave]);
    }
    stored = ready;
  }
  ROLLED for (int index = 0; stored != ALL_WAVES && index < WAVES * ACROSS; ++index) {
    const int row = job.row + index / ACROSS * 128 + warp * PATCH_ROWS,
              column = job.column + index % ACROSS * PATCH_COLUMNS;
    if (stored >> index / ACROSS & 1 || row >= args.m || column >= args.n) continue;
    UNROLLED for (int p = 0; p < WAVES * ACROSS; ++p) {
      if (p == index) spread_over_patch(patch, totals[p / ACROSS] + p % ACROSS * 16);
    }
    __syncwarp();
    if (args.plane_count) {
      float *to = in_plane<float>(call, args, job.slice, job.matrix, row + lane / 8, column + lane % 8 * 4);
      UNROLLED for (int r = 0; r < PATCH_ROWS; r += 4)
        store_in_plane(args, *(float4 *)(to + r * args.b.padded_rows), four_of_patch(patch, r));
    } else {
      finish_patch(call, args, job.matrix, row, column, patch, only_marked, ready >> index / ACROSS & 1);
    }
    __syncwarp();
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, 1) __cluster_dims__(CLUSTER, 1, 1) packed(KERNEL_ARGUMENTS) {
  Shared &shared = aligned_shared_memory<Shared>();
  shared.pipeline.open();
  grid_dependency_wait();

  if (args.role == FIRST || (args.role == ONLY && args.may_abandon)) {
    // The first block may be writing the forecast just now, but only if this one would exit too.
    const bool is_known = args.is_foreseen && __syncthreads_or(failure_counts_of(call, args).forecast);
    if (const u32 found = uniform((u32)(is_known ? NEEDS_FP64 : forecast(call, args)))) {
      if (blockIdx.x == 0 && threadIdx.x == 0) failure_counts_of(call, args).forecast = Forecast(found);
      return;
    }
  }
  if (args.role == SECOND && uniform(is_idle_second_pass(call, args))) return;

  const auto load = [&](Ring<STAGES> &ring) {
    for_each_job(args, args.lines / LINES, [&](const Job &job) {
      if (is_left_out(call, args, job)) return;
      const auto source = [&](const Operand &x) {
        return Source{pieces_of(call, x, job.matrix), x.piece_bytes, LINES * x.line_bytes};
      };
      load_job(shared.pipeline, call, args, ring, job, source);
    });
  };
  const auto multiply = [&](Ring<STAGES> &ring) {
    for_each_job(args, args.lines / LINES, [&](const Job &job) {
      if (is_left_out(call, args, job)) return;
      prefetch(scans_of<Scan>(call, args.a, job.matrix) + job.row + threadIdx.x % TILE_ROWS);
      prefetch(scans_of<Scan>(call, args.b, job.matrix) + job.column + threadIdx.x % TILE_COLUMNS);
      prefetch_c(call, args, job);
      if (HAS_EPILOGUE && call.bias && job.column + threadIdx.x % TILE_COLUMNS < args.n) {
        prefetch(call.bias + offset_of(args, args.epilogue.bias, job.matrix, min(job.row, (int)args.m - 1),
                                       job.column + threadIdx.x % TILE_COLUMNS));
      }
      float totals[WAVES][SUMS] = {};
      shared.pipeline.multiply(args, ring, job, totals);
      finish(call, args, job, shared, totals);
    });
  };
  take_roles(load, multiply);
}

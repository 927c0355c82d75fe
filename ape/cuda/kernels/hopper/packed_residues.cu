// The planes of residues: one exact int8 product for each, in the squares that are not done whole.
//
// Input       Pieces from pack_residues.cu. A job's slice is its plane.
// Output      The sums are reduced in registers, as often as they could overflow, and stored as bytes.
// Parameters  Those of main_loop.cuh and of residues.cuh; MOST_STEPS, in one sum.
#include "hopper/main_loop.cuh"
#include "residues/certificate.cuh"

static_assert(TILE_ROWS == SQUARE && CLUSTER * TILE_COLUMNS == SQUARE,
              "both blocks of a cluster must skip the same jobs");

extern "C" __global__ void __launch_bounds__(THREADS, 1) __cluster_dims__(CLUSTER, 1, 1)
    packed_residues(KERNEL_ARGUMENTS) {
  auto &pipeline = aligned_shared_memory<Pipeline<PlainHook>>();
  pipeline.open();
  grid_dependency_wait();
  if (uniform(is_abandoned(call, args))) return;
  const int steps = args.lines / LINES;
  const auto for_each_needed = [&](auto visit) {
    for_each_job(args, steps, [&](const Job &job) {
      if (job.slice >= plane_count(false) && !uniform(is_wide(call, args))) return;
      if (!uniform(is_done_whole(call, args, job.matrix, job.row, job.column))) visit(job);
    });
  };

  const auto load = [&](Ring<STAGES> &ring) {
    for_each_needed([&](const Job &job) {
      const auto source = [&](const Operand &x) {
        return Source{pieces_of(call, x, job.matrix) + (MAGNITUDES + job.slice) * x.piece_bytes, x.line_bytes,
                      LINES * x.line_bytes};
      };
      pipeline.load(call, args, ring, {job.matrix, job.row, job.column, 0, 0, steps}, source(args.a), source(args.b));
    });
  };
  const auto multiply = [&](Ring<STAGES> &ring) {
    for_each_needed([&](const Job &job) {
      int totals[WAVES][SUMS] = {};
      ROLLED for (int left = steps;;) {
        UNROLLED for (int wave = 0; wave < WAVES; ++wave)
          pin(totals[wave]);
        pipeline.multiply(args, ring, {0, 0, 0, 0, 0, min(left, MOST_STEPS)}, totals);
        const Reducer reduce(job.slice);
        UNROLLED for (int i = 0; i < WAVES * SUMS; ++i)
          totals[i / SUMS][i % SUMS] = reduce(totals[i / SUMS][i % SUMS]);
        if ((left -= MOST_STEPS) <= 0) break;
        UNROLLED for (int i = 0; i < WAVES * SUMS; ++i)
          totals[i / SUMS][i % SUMS] = (signed char)totals[i / SUMS][i % SUMS];
      }
      uint4 *to = (uint4 *)residue_tile(call, args, job.slice, job.matrix, job.row, job.column) + threadIdx.x;
      UNROLLED for (int run = 0; run < 8; ++run) {
        const u32 *bytes = (const u32 *)totals[run / 4] + run % 4 * 16;
        to[run * 256] = {low_bytes(bytes), low_bytes(bytes + 4), low_bytes(bytes + 8), low_bytes(bytes + 12)};
      }
    });
  };
  take_roles(load, multiply);
}

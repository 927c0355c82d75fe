// Certifies squares before their residues are multiplied, from a lower bound on |A||B|: a product of the magnitudes.
//
// Input       Pieces of magnitudes from pack_residues.cu, and scans from scan_rows.cu.
// Output      `has_failed`, at this level, for each square with an entry that fails.
// Levels      Level 0 takes a sample of k for every square. Level 1 takes more of k, for the squares that failed.
// Parameters  Those of main_loop.cuh and of residues.cuh.
#include "hopper/main_loop.cuh"
#include "residues/residues.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, 1) __cluster_dims__(CLUSTER, 1, 1)
    packed_bounds(KERNEL_ARGUMENTS) {
  auto &pipeline = aligned_shared_memory<Pipeline<PlainHook>>();
  pipeline.open();
  grid_dependency_wait();
  const int steps = ceil_div(args.lines / LINES, args.sample_spacing);
  const auto for_each_part = [&](auto visit) {
    for_each_job(args, steps, [&](const Job &job) {
      if (args.level && !uniform(has_failed(call, args, 0, job.matrix, job.row, job.column))) return;
      ROLLED for (int part = 0; part < PARTS; ++part)
        visit(job, part);
    });
  };

  const auto load = [&](Ring<STAGES> &ring) {
    for_each_part([&](const Job &job, int part) {
      const auto source = [&](const Operand &x, int which) {
        return Source{pieces_of(call, x, job.matrix) + (PLANES + which) * x.piece_bytes, x.line_bytes,
                      args.sample_spacing * LINES * x.line_bytes};
      };
      ROLLED for (int i = 0; i < PARTS; ++i)
        pipeline.load(call, args, ring, job, source(args.a, i), source(args.b, i ^ part));
    });
  };
  const auto multiply = [&](Ring<STAGES> &ring) {
    for_each_part([&](const Job &job, int part) {
      int totals[WAVES][SUMS] = {};
      UNROLLED for (int wave = 0; wave < WAVES; ++wave)
        pin(totals[wave]);
      pipeline.multiply(args, ring, {0, 0, 0, 0, 0, PARTS * steps}, totals);
      const RowScan *a =
          scans_of<RowScan>(call, args.a, job.matrix) + job.row + threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4;
      const RowScan *b = scans_of<RowScan>(call, args.b, job.matrix) + job.column + threadIdx.x % 4 * 2;
      RowScan rows[2 * WAVES];
      UNROLLED for (int i = 0; i < 2 * WAVES; ++i)
        rows[i] = a[i / 2 * 128 + i % 2 * 8];
      bool passes = true;
      UNROLLED for (int j = 0; j < SUMS / 2; ++j) {
        const RowScan column = b[j / 2 * 8 + j % 2];
        UNROLLED for (int i = 0; i < 2 * WAVES; ++i)
          passes &= is_certified(args, rows[i], column, part, totals[i / 2][j / 2 * 4 + i % 2 * 2 + j % 2]);
      }
      if (!passes) has_failed(call, args, args.level, job.matrix, job.row, job.column) = 1;
      __syncwarp();
    });
  };
  take_roles(load, multiply);
}

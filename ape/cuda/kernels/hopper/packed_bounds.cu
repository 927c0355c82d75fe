// Certifies entries before their residues are multiplied, from a lower bound on |A||B|: a product of the magnitudes.
//
// Input       Pieces of magnitudes from pack_residues.cu, and scans from scan_rows.cu.
// Levels      Level 0 takes a sample of k, and marks the squares in which any entry fails. Level 1 takes all of k for
//             those, and records their failures.
// Rounding    The tensor cores truncate their sums, which only lowers the bound.
// Parameters  Those of main_loop.cuh and of residues.cuh.
#include "hopper/main_loop.cuh"
#include "residues/certificate.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, 1) __cluster_dims__(CLUSTER, 1, 1)
    packed_bounds(KERNEL_ARGUMENTS) {
  auto &pipeline = aligned_shared_memory<Pipeline<PlainHook>>();
  pipeline.open();
  grid_dependency_wait();
  if (uniform(needs_no_bounds(call, args))) return;
  const int steps = ceil_div(args.lines / LINES, args.sample_spacing), halves = 1 + args.level;
  const auto for_each_part = [&](auto visit) {
    for_each_job(args, steps, [&](const Job &job) {
      if (args.level && !uniform(failures_at(call, args, 0, job.matrix, job.row, job.column))) return;
      ROLLED for (int part = 0; part < PARTS; ++part)
        visit(job, part);
    });
  };

  const auto load = [&](Ring<STAGES> &ring) {
    for_each_part([&](const Job &job, int part) {
      const auto source = [&](const Operand &x, int which) {
        return Source{pieces_of(call, x, job.matrix) + which * x.piece_bytes, x.line_bytes,
                      args.sample_spacing * LINES * x.line_bytes};
      };
      ROLLED for (int i = 0; i < MAGNITUDES; i += 2 / halves)
        pipeline.load(call, args, ring, job, source(args.a, i), source(args.b, i ^ 2 * part));
    });
  };
  const auto multiply = [&](Ring<STAGES> &ring) {
    for_each_part([&](const Job &job, int part) {
      float totals[WAVES][SUMS] = {};
      UNROLLED for (int wave = 0; wave < WAVES; ++wave)
        pin(totals[wave]);
      pipeline.template multiply<float, false>(args, ring, {0, 0, 0, 0, 0, PARTS * halves * steps}, totals);
      const int row = job.row + threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4, column = job.column + threadIdx.x % 4 * 2;
      const RowScan *a = scans_of<RowScans>(call, args.a, job.matrix)[row].by_width + is_wide(call, args);
      const RowScan *b = scans_of<RowScans>(call, args.b, job.matrix)[column].by_width + is_wide(call, args);
      RowScan rows[2 * WAVES];
      UNROLLED for (int i = 0; i < 2 * WAVES; ++i)
        rows[i] = a[2 * (i / 2 * 128 + i % 2 * 8)];
      u32 failed[2 * WAVES] = {};
      UNROLLED for (int j = 0; j < SUMS / 2; ++j) {
        const RowScan of_column = b[2 * (j / 2 * 8 + j % 2)];
        UNROLLED for (int i = 0; i < 2 * WAVES; ++i) {
          const float bound = totals[i / 2][j / 2 * 4 + i % 2 * 2 + j % 2];
          if (!is_certified(args, rows[i], of_column, part, bound, args.level)) failed[i] |= 1u << j;
        }
      }
      UNROLLED for (int wave = 0; wave < WAVES; ++wave) {
        const u64 bits = (u64)failed[2 * wave + 1] << 32 | failed[2 * wave];
        if (bits && !args.level) failures_at(call, args, 0, job.matrix, job.row, job.column) = 1;
        if (bits && args.level) {
          record_failures(call, args, job.matrix, part, bits, [&](int bit) {
            return make_int2(row + wave * 128 + bit / 32 * 8, column + bit % 32 / 2 * 8 + bit % 2);
          });
        }
      }
      __syncwarp();
    });
  };
  take_roles(load, multiply);
}

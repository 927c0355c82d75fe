// Planes of exact 32-bit sums of the terms A[a] * B[b]^T, grouped by their weight 256^(a + b).
//
// Input       Pieces from pack_integers.cu. Only those that the PieceCounts says are needed are loaded.
// Loop        main_loop.cuh, once for each term, with successive lines of one piece in a stage's slots.
// Output      A plane for each slice of k and each level. The host keeps slices short enough not to wrap. If the
//             result wraps at 32 bits or fewer, Horner's rule folds the levels into one plane instead. Int8
//             operands have one level and no offsets, so a 32-bit result of theirs goes straight to `out`.
// Parameters  Those of main_loop.cuh.
#include "common/piece_counts.cuh"
#include "hopper/main_loop.cuh"

// Calls visit(term) on a level's terms.
template <class Visit> DEVICE void for_each_term(const PieceCounts &piece_counts, int level, Visit visit) {
  ROLLED for (int a = max(0, level + 1 - (int)piece_counts.b_pieces); a < min(level + 1, (int)piece_counts.a_pieces);
              ++a)
    visit(Term{a, level - a});
}

DEVICE void store_plane(const Call &call, const Args &args, const Job &job, int level,
                        const int (&totals)[WAVES][SUMS]) {
  const int row = job.row + threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4, column = job.column + threadIdx.x % 4 * 2;
  UNROLLED for (int part = 0; part < 2 * WAVES; ++part) {
    const int wave = part / 2, half = part % 2;
    int *to =
        in_plane<int>(call, args, plane_of(args, job.slice, level), job.matrix, row + 128 * wave + 8 * half, column);
    UNROLLED for (int q = 0; q < SUMS / 4; ++q)
      *(int2 *)(to + 8 * q) = {totals[wave][4 * q + 2 * half], totals[wave][4 * q + 2 * half + 1]};
  }
}

DEVICE void store_result(const Call &call, const Args &args, const Job &job, const int (&totals)[WAVES][SUMS]) {
  const int row = job.row + threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4, column = job.column + threadIdx.x % 4 * 2;
  const int columns = args.n - column;
  char *first = call.out + offset_of(args, args.out, job.matrix, row, column);
  UNROLLED for (int part = 0; part < 2 * WAVES; ++part) {
    const int wave = part / 2, half = part % 2, below = 128 * wave + 8 * half;
    if (row + below >= args.m) return;
    char *to = first + below * args.out.row;
    if (args.out.column == 4 && (u64)to % 8 == 0 && job.column + TILE_COLUMNS <= args.n) {
      UNROLLED for (int q = 0; q < SUMS / 4; ++q)
        *(int2 *)(to + 32 * q) = {totals[wave][4 * q + 2 * half], totals[wave][4 * q + 2 * half + 1]};
    } else {
      UNROLLED for (int q = 0; q < SUMS / 4; ++q, to += 8 * args.out.column) {
        if (8 * q < columns) *(int *)to = totals[wave][4 * q + 2 * half];
        if (8 * q + 1 < columns) *(int *)(to + args.out.column) = totals[wave][4 * q + 2 * half + 1];
      }
    }
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, 1) __cluster_dims__(CLUSTER, 1, 1)
    packed_integers(KERNEL_ARGUMENTS) {
  auto &pipeline = aligned_shared_memory<Pipeline<PlainHook>>();
  pipeline.open();
  grid_dependency_wait();
  const PieceCounts piece_counts = {uniform(piece_counts_of(call, args).a_pieces),
                                    uniform(piece_counts_of(call, args).b_pieces)};
  const int heaviest = live_levels(args, piece_counts) - 1, steps = args.lines / LINES;

  const auto load = [&](Ring<STAGES> &ring) {
    for_each_job(args, steps, [&](const Job &job) {
      const auto source = [&](const Operand &x, int piece) {
        return Source{pieces_of(call, x, job.matrix) + piece * x.piece_bytes, x.line_bytes, LINES * x.line_bytes};
      };
      ROLLED for (int level = heaviest; level >= 0; --level) {
        for_each_term(piece_counts, level, [&](Term term) {
          pipeline.load(call, args, ring, job, source(args.a, term.a), source(args.b, term.b));
        });
      }
    });
  };
  const auto multiply = [&](Ring<STAGES> &ring) {
    for_each_job(args, steps, [&](const Job &job) {
      int totals[WAVES][SUMS] = {};
      ROLLED for (int level = heaviest; level >= 0; --level) {
        UNROLLED for (int wave = 0; wave < WAVES; ++wave) {
          UNROLLED for (int i = 0; i < SUMS; ++i)
            totals[wave][i] *= args.folds ? 256u : 0u;
          pin(totals[wave]);
        }
        for_each_term(piece_counts, level, [&](Term) { pipeline.multiply(args, ring, job, totals); });
        if (is_direct(call, args)) {
          store_result(call, args, job, totals);
        } else if (level == 0 || !args.folds) {
          store_plane(call, args, job, level, totals);
        }
      }
    });
  };
  take_roles(load, multiply);
}

// Computes in plain FP64 what the residues could not: single entries, whole squares, or all of an abandoned product.
// Always launched, and usually idle.
//
// Parameters  Those of residues.cuh; SHARED_BYTES.
#include "residues/certificate.cuh"
#include "residues/fp64_tile.cuh"

static_assert(STAGES * sizeof(Stage) <= SHARED_BYTES, "the host asks for enough");

constexpr int AT_ONCE = 16 / PARTS;
constexpr int TILES_DOWN = SQUARE / HEIGHT, TILES = TILES_DOWN * SQUARE * PARTS / WIDTH;  // in a square
constexpr u32 BAND = 4;  // squares are walked in bands of this many down, so that a wave shares L2

// One warp's dot product.
DEVICE void repair_entry(const Call &call, const Args &args, const FailedEntry &entry) {
  const char *left = row_of(call, args, 0, entry.matrix, entry.row),
             *right = row_of(call, args, 1, entry.matrix, entry.column);
  double sum = 0;
  ROLLED for (i64 first = threadIdx.x % 32; first < args.k; first += 32 * AT_ONCE) {
    double x[AT_ONCE * PARTS], y[AT_ONCE * PARTS];
    UNROLLED for (int i = 0; i < AT_ONCE * PARTS; ++i) {
      const i64 k = first + 32 * (i / PARTS);
      x[i] = k < args.k ? ((const double *)(left + k * args.a.strides.column))[i % PARTS] : 0;
      y[i] = k < args.k ? ((const double *)(right + k * args.b.strides.column))[i % PARTS ^ entry.part] : 0;
    }
    UNROLLED for (int i = 0; i < AT_ONCE * PARTS; ++i)
      sum = fma(x[i], flipped(y[i], PARTS == 2 ? sign_in_block(args, i % 2, entry.part) : 0), sum);
  }
  sum = sum_over_warp(sum);
  if (threadIdx.x % 32) return;
  Result(call, args, entry.matrix).store(entry.row, entry.column, entry.part, call.alpha.real * sum, entry.addend);
  if (call.counter) atomicAdd(call.counter, 1ull);
}

// The matrix, row and column of the n-th square that is done whole, in squares.
DEVICE int3 square_at(const Call &call, const Args &args, u32 n, bool takes_all, u32 in_a_matrix) {
  const u32 down = args.a.padded_rows / SQUARE, across = args.squares_across;
  if (!takes_all) {
    const u32 index = failed_squares_of(call, args)[n];
    return make_int3(index / across / down, index / across % down, index % across);
  }
  const u32 matrix = n / in_a_matrix, own = n % in_a_matrix;
  if (args.triangular) return make_int3(matrix, cell_in_bands(own, down, BAND).x, cell_in_bands(own, down, BAND).y);
  const u32 band = own / (BAND * across) * BAND, height = min(BAND, down - band), at = own % (BAND * across);
  return make_int3(matrix, band + at % height, at / height);
}

extern "C" __global__ void __launch_bounds__(THREADS, 2) repair_doubles(KERNEL_ARGUMENTS) {
  extern __shared__ __align__(16) Stage stages[];
  grid_dependency_wait();
  const Survey &survey = survey_of(call, args);
  const u32 down = args.a.padded_rows / SQUARE;
  const u32 in_a_matrix = args.triangular ? cells_above_row(down) : down * args.squares_across;
  const bool takes_all = is_abandoned(call, args);
  const u32 tiles = TILES * (takes_all ? args.matrices * in_a_matrix : survey.listed_squares);
  ROLLED for (u32 tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
    const int3 square = square_at(call, args, tile / TILES, takes_all, in_a_matrix);
    const int row = square.y * SQUARE + tile % TILES_DOWN * HEIGHT;
    const int column = square.z * SQUARE + tile % TILES / TILES_DOWN * (WIDTH / PARTS);
    if (row >= args.m || column >= args.n) continue;
    if (call.counter && !threadIdx.x)
      atomicAdd(call.counter, (u64)min(HEIGHT, int(args.m) - row) * min(WIDTH, int(args.n - column) * PARTS));
    multiply_tile(call, args, stages, square.x, row, column);
  }
  const u32 warps = gridDim.x * THREADS / 32, entries = takes_all ? 0 : survey.listed_entries;
  ROLLED for (u32 index = warps - 1 - (blockIdx.x * THREADS + threadIdx.x) / 32; index < entries; index += warps) {
    const FailedEntry entry = failed_entries_of(call, args)[index];
    if (!is_done_whole(call, args, entry.matrix, entry.row, entry.column)) repair_entry(call, args, entry);
  }
}

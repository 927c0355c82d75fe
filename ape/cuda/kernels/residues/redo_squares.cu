// Multiplies the squares that failed in FP64, from the caller's own arrays, on the FP64 tensor cores.
//
// Tiles       A block takes SIDE x SIDE sums, and each warp 64 x 32. Two stages of DEPTH values of k are copied in
//             turn.
// Complex     As a real product of m by 2n by 2k, in which each value of B is a block of four. Its signs are
//             those of expand.cu, and so include both conjugates.
// Parameters  Those of residues.cuh.
#include "common/doubles.cuh"
#include "residues/residues.cuh"

constexpr int SIDE = 128;
constexpr int DEPTH = 16;

using Stage = double[2][SIDE][DEPTH + 4];  // A's rows and B's columns

// Copies one operand's share of each stage. Its rows and its k count doubles, and so parts.
template <bool IS_B> struct Loader {
  static constexpr int ROW_PARTS = IS_B ? PARTS : 1;
  static constexpr int COPIES = SIDE * DEPTH / 256;
  static constexpr int APART = SIDE / COPIES;  // the rows of a thread's copies
  const Strides &strides;
  const char *from;
  int row;
  int depth;
  int rows_left;

  // A warp reads whole sectors, whichever way the operand lies.
  DEVICE Loader(const Call &call, const Args &args, int matrix, int first_row)
      : strides(IS_B ? args.b.strides : args.a.strides) {
    const bool is_down = is_column_major(strides);
    row = is_down ? threadIdx.x % 32 / 4 + threadIdx.x / 128 * 8 : threadIdx.x / DEPTH;
    depth = is_down ? threadIdx.x % 4 + threadIdx.x / 32 % 4 * 4 : threadIdx.x % DEPTH;
    rows_left = (IS_B ? args.n : args.m) * ROW_PARTS - first_row - row;
    from = (IS_B ? call.b : call.a) + offset_of(args, strides, matrix, (first_row + row) / ROW_PARTS, depth / PARTS);
    from += (row % ROW_PARTS ^ depth % PARTS) * sizeof(double);
  }

  DEVICE void load(Stage &stage, int k_left) {
    UNROLLED for (int i = 0; i < COPIES; ++i) {
      const int bytes = i * APART < rows_left && depth < k_left ? sizeof(double) : 0;
      asm volatile(
          "cp.async.ca.shared.global [%0], [%1], 8, %2;" ::"r"(shared_address(&stage[IS_B][row + i * APART][depth])),
          "l"(from + i * (APART / ROW_PARTS) * strides.row), "r"(bytes)
          : "memory");
    }
    from += DEPTH / PARTS * strides.column;
  }
};

// The sign of the part of B that multiplies this part of A, for this part of the result.
DEVICE u32 sign_in_block(const Args &args, bool of_a, bool of_result) {
  const bool of_b = of_a != of_result;
  return (of_a && of_b) ^ (of_a && args.conjugates[0]) ^ (of_b && args.conjugates[1]) ? SIGN_BIT : 0;
}

DEVICE void redo_tile(const Call &call, const Args &args, Stage *stages, int matrix, int first_row, int first_column) {
  const int lane = threadIdx.x % 32;
  const int row = threadIdx.x / 128 * 64 + lane / 4;
  const int column = threadIdx.x / 32 % 4 * 32;
  const u32 sign = PARTS == 2 ? sign_in_block(args, lane % 2, lane / 4 % 2) : 0;
  Loader<false> of_a(call, args, matrix, first_row);
  Loader<true> of_b(call, args, matrix, first_column);
  double sums[4][4][4] = {};
  int k_left = args.k * PARTS;
  __syncthreads();
  of_a.load(stages[0], k_left);
  of_b.load(stages[0], k_left);
  ROLLED for (int at = 0; k_left > 0; at ^= 1) {
    asm volatile("cp.async.wait_all;" ::: "memory");
    __syncthreads();
    k_left -= DEPTH;
    UNROLLED for (int step = 0; step < DEPTH; step += 4) {
      double b[4];
      UNROLLED for (int j = 0; j < 4; ++j)
        b[j] = flipped(stages[at][1][column + 8 * j + lane / 4][step + lane % 4], sign);
      UNROLLED for (int i = 0; i < 4; ++i) {
        const double a[] = {stages[at][0][row + 16 * i][step + lane % 4],
                            stages[at][0][row + 16 * i + 8][step + lane % 4]};
        UNROLLED for (int j = 0; j < 4; ++j)
          multiply_add(sums[i][j], a, b[j]);
      }
      if (step == 0) of_a.load(stages[at ^ 1], k_left);  // between the products, which run meanwhile
      if (step == 4) of_b.load(stages[at ^ 1], k_left);
    }
  }
  asm volatile("cp.async.wait_all;" ::: "memory");
  const Result result(call, args, matrix);
  UNROLLED for (int s = 0; s < 64; ++s) {
    const int i = first_row + row + s / 16 * 16 + s / 2 % 2 * 8;
    const int j = first_column + column + s / 4 % 4 * 8 + lane % 4 * 2 + s % 2;
    double sum = sums[s / 16][s / 4 % 4][s % 4];
    if (PARTS == 2) sum += 0.;  // or the conjugates' signs, on the zeros that pad k, would decide whether a -0 lasts
    if (i < args.m && j / PARTS < args.n) result.store(i, j / PARTS, s % PARTS, call.alpha.real * sum);
  }
}

// A block looks at 256 of its tiles at a time, since usually none has failed.
extern "C" __global__ void __launch_bounds__(256, 1) redo_squares(KERNEL_ARGUMENTS) {
  extern __shared__ Stage stages[];
  const u32 down = ceil_div(args.m, SIDE);
  const u32 across = ceil_div(args.n, SIDE / PARTS);
  const u32 count = args.matrices * down * across;
  const auto locate = [&](u32 tile) {
    return make_int3(tile / across / down, tile / across % down * SIDE, tile % across * SIDE);
  };
  const auto is_wanted = [&](u32 tile) {
    return tile < count && has_failed(call, args, 1, locate(tile).x, locate(tile).y, locate(tile).z / PARTS);
  };
  grid_dependency_wait();
  ROLLED for (u32 first = blockIdx.x; first < count; first += 256 * gridDim.x) {
    if (!__syncthreads_or(is_wanted(first + threadIdx.x * gridDim.x))) continue;
    ROLLED for (u32 tile = first; tile < min(count, first + 256 * gridDim.x); tile += gridDim.x) {
      if (is_wanted(tile)) redo_tile(call, args, stages, locate(tile).x, locate(tile).y, locate(tile).z);
    }
  }
}

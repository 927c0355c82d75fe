// A tile of the product in plain FP64, from the caller's own arrays, on the FP64 tensor cores.
//
// Tiles       A block takes HEIGHT x WIDTH sums, and each of its warps all the rows of 32 columns.
// Stages      Each holds DEPTH doubles of k, in the operand's own orientation, so that it is copied in vectors.
// Complex     As a real product of m by 2n by 2k, in which each value of B is read as a block of four. Its signs are
//             those of expand.cu, and so include both conjugates.
// Parameters  Those of residues.cuh.
#pragma once
#include "common/async_copies.cuh"
#include "common/doubles.cuh"
#include "residues/residues.cuh"

constexpr int HEIGHT = 64, WIDTH = 128, DEPTH = 16;
constexpr int STAGES = 3;
constexpr int THREADS = WIDTH;

// One operand's share of each stage: a line for each of ROWS rows, or for each k if it runs DOWN.
template <int ROWS, bool DOWN> struct Loader {
  static constexpr int LINES = DOWN ? DEPTH / PARTS : ROWS, LENGTH = DOWN ? ROWS * PARTS : DEPTH;  // in doubles
  static constexpr int PITCH = LENGTH + (DOWN ? 4 * PARTS : 4);  // which leaves no bank conflicts
  static constexpr int LANES = LENGTH / 2, GAP = THREADS / LANES;
  const Strides &strides;
  const char *from;
  int rows_left;
  bool has_vectors;

  static DEVICE int line() { return threadIdx.x / LANES; }
  static DEVICE int at() { return threadIdx.x % LANES * 2; }
  DEVICE i64 line_bytes() const { return DOWN ? strides.column : strides.row; }
  DEVICE i64 value_bytes() const { return DOWN ? strides.row : strides.column; }

  DEVICE Loader(const Strides &strides, const char *first, int rows) : strides(strides), rows_left(rows) {
    has_vectors = (PARTS == 2 ? value_bytes() % 16 == 0 : value_bytes() == 8) && ((u64)first | line_bytes()) % 16 == 0;
    from = first + line() * line_bytes() + at() / PARTS * value_bytes();
  }

  // Starts the copies of the next step. `k_left` counts doubles.
  DEVICE void load(double *stage, int k_left) {
    const int lines = (DOWN ? k_left / PARTS : rows_left) - line();
    const int bytes = 8 * min(max((DOWN ? rows_left * PARTS : k_left) - at(), 0), 2);
    const u32 to = shared_address(stage + line() * PITCH + at());
    const char *next = from;
    if (has_vectors) {
      UNROLLED for (int i = 0; i < LINES; i += GAP, next += GAP * line_bytes())
        copy_async<16>(to + 8 * i * PITCH, next, i < lines ? bytes : 0);
    } else {
      UNROLLED for (int i = 0; i < LINES; i += GAP, next += GAP * line_bytes()) {
        copy_async<8>(to + 8 * i * PITCH, next, i < lines ? min(bytes, 8) : 0);
        copy_async<8>(to + 8 * i * PITCH + 8, next + (PARTS == 2 ? 8 : value_bytes()), i < lines ? bytes / 16 * 8 : 0);
      }
    }
    from += DEPTH / PARTS * strides.column;
  }

  static DEVICE int place(int row, int k, int part = 0) {
    return (DOWN ? k * PITCH + row * PARTS : row * PITCH + k * PARTS) + part;
  }
};

struct Stage {
  double a[HEIGHT * (DEPTH + 4)];
  double b[WIDTH * (DEPTH + 4)];
};

// The sign of the part of B that multiplies this part of A, for this part of the result.
DEVICE u32 sign_in_block(const Args &args, bool of_a, bool of_result) {
  const bool of_b = of_a != of_result;
  return (of_a && of_b) ^ (of_a && args.conjugates[0]) ^ (of_b && args.conjugates[1]) ? SIGN_BIT : 0;
}

using TileSums = double[HEIGHT / 16][4][4];

template <bool A_DOWN, bool B_DOWN>
DEVICE void sum_tile(const Call &call, const Args &args, Stage *stages, int matrix, int row, int column,
                     TileSums &sums) {
  using A = Loader<HEIGHT, A_DOWN>;
  using B = Loader<WIDTH / PARTS, B_DOWN>;
  A of_a(args.a.strides, row_of(call, args, 0, matrix, row), args.m - row);
  B of_b(args.b.strides, row_of(call, args, 1, matrix, column), args.n - column);
  const int g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
  const int in_a = A::place(g, t / PARTS, t % PARTS);
  const int in_b = B::place((threadIdx.x / 32 * 32 + g) / PARTS, t / PARTS, (g ^ t) % PARTS);
  const u32 sign = PARTS == 2 ? sign_in_block(args, t % 2, g % 2) : 0;
  int k_left = args.k * PARTS;
  __syncthreads();
  ROLLED for (int stage = 0; stage < STAGES - 1; ++stage, k_left -= DEPTH) {
    of_a.load(stages[stage].a, k_left);
    of_b.load(stages[stage].b, k_left);
    end_copy_group();
  }
  ROLLED for (int stage = 0, vacant = STAGES - 1; k_left > (1 - STAGES) * DEPTH; k_left -= DEPTH) {
    await_copy_groups<STAGES - 2>();
    __syncthreads();
    double b[4][DEPTH / 4];
    UNROLLED for (int i = 0; i < DEPTH; ++i)
      b[i / 4][i % 4] = flipped(stages[stage].b[in_b + B::place(i / 4 * 8 / PARTS, i % 4 * 4 / PARTS)], sign);
    UNROLLED for (int down = 0; down < HEIGHT / 16; ++down) {
      double a[DEPTH / 2];
      UNROLLED for (int i = 0; i < DEPTH / 2; ++i)
        a[i] = stages[stage].a[in_a + A::place(16 * down + i % 2 * 8, i / 2 * 4 / PARTS)];
      UNROLLED for (int across = 0; across < 4; ++across)
        multiply_add(sums[down][across], a, b[across]);
      if (down == 0) of_a.load(stages[vacant].a, k_left);  // between the products, which run meanwhile
      if (down == 1) of_b.load(stages[vacant].b, k_left);
    }
    end_copy_group();
    vacant = stage;
    stage = stage == STAGES - 1 ? 0 : stage + 1;
  }
  await_copy_groups<0>();
}

DEVICE void multiply_tile(const Call &call, const Args &args, Stage *stages, int matrix, int row, int column) {
  TileSums sums = {};
  if (is_column_major(args.a.strides)) {
    is_column_major(args.b.strides) ? sum_tile<true, true>(call, args, stages, matrix, row, column, sums)
                                    : sum_tile<true, false>(call, args, stages, matrix, row, column, sums);
  } else {
    is_column_major(args.b.strides) ? sum_tile<false, true>(call, args, stages, matrix, row, column, sums)
                                    : sum_tile<false, false>(call, args, stages, matrix, row, column, sums);
  }
  const Result result(call, args, matrix);
  UNROLLED for (int s = 0; s < 64; ++s) {
    const int i = row + threadIdx.x % 32 / 4 + s / 16 * 16 + s / 2 % 2 * 8;
    const int j = column + (threadIdx.x / 32 * 32 + s / 4 % 4 * 8 + threadIdx.x % 4 * 2 + s % 2) / PARTS;
    double sum = sums[s / 16][s / 4 % 4][s % 4];
    if (PARTS == 2) sum += 0.;  // or the conjugates' signs, on the zeros that pad k, would decide whether a -0 lasts
    if (i < args.m && j < args.n) result.store(i, j, s % PARTS, call.alpha.real * sum);
  }
}

// The part of a product that one block of streamed.cu takes, and the block's shared memory.
#pragma once
#include "common/arguments.cuh"
#include "hopper/fragments.cuh"

constexpr int WARPS = 8;      // that multiply and finish
constexpr int SPLITTERS = 8;  // warps that split X
constexpr int THREADS = 32 * (WARPS + SPLITTERS);
constexpr int HEIGHT = WARPS * FRAGMENT_ROWS;
constexpr int FRAGMENTS = WIDTH / FRAGMENT_ROWS;  // of X, for each step along k

// What a block has seen of one row.
struct alignas(8) Range {
  u32 top;    // the bits of a bound on the magnitudes, or of a NaN
  u32 loses;  // whether a nonzero value lies below the scheme's floor
};

struct Shared {
  union {
    char pieces[STAGES][2][PIECES][WIDTH * LINE_BYTES];  // two lines of X in each stage, as wgmma reads them
    float totals[(HEIGHT + 4) * (WIDTH + 8)];
    double repairs[HEIGHT * FRAGMENT_ROWS];
  };
  char w_fragments[WARPS][W_DEPTH][FRAGMENT_BYTES];
  char x_fragments[SPLITTERS][X_DEPTH][FRAGMENT_BYTES];
  Range ranges[HEIGHT + WIDTH];  // W's rows, then X's
  float2 bounds[HEIGHT + WIDTH];
  u64 full[STAGES];
  u64 empty[STAGES];
  u32 doubtful;       // whether any row in the cluster loses a value, or holds one that is not finite
  u32 failed_fragments;  // a bit for each fragment of X that has a failed entry anywhere in the cluster
};

// Clusters run along X first, so that those which read the same rows of W run together.
struct Job {
  int matrix;
  int plane;
  int row;     // of W
  int column;  // the row of X
  int member;  // of the cluster
  int first_k;
  int length;

  DEVICE explicit Job(const Args &args) {
    const u32 cluster_size = args.cluster_size, planes = max((u32)args.plane_count, 1);
    const u32 down = (u32)(args.end_row - args.first_row) / HEIGHT, across = (u32)args.padded_n / WIDTH;
    const u32 cluster = blockIdx.x / cluster_size, tile = cluster / across / down;
    member = blockIdx.x % cluster_size;
    column = cluster % across * WIDTH;
    row = args.first_row + cluster / across % down * HEIGHT;
    plane = tile % planes;
    matrix = tile / planes;
    const u32 steps = ceil_div(args.k, FRAGMENT_K), slices = planes * cluster_size, slice = plane * cluster_size + member;
    first_k = (slice * (steps / slices) + min(slice, steps % slices)) * FRAGMENT_K;
    length = min((int)(steps / slices + (slice < steps % slices)) * FRAGMENT_K, (int)args.k - first_k);
  }

  DEVICE Rows rows_of(const Args &args, const Strides &strides, int rows, const char *base, int first) const {
    return {base + offset_of(args, strides, matrix, first, first_k), strides.row, strides.column, rows - first, length};
  }

  DEVICE Rows long_rows(const Call &call, const Args &args) const {
    return rows_of(args, args.w, args.m, args.is_swapped ? call.b : call.a, row);
  }

  DEVICE Rows short_rows(const Call &call, const Args &args) const {
    return rows_of(args, args.x, args.n, args.is_swapped ? call.a : call.b, column);
  }
};

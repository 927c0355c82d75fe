// The part of a product that one block of streamed.cu takes, and the block's shared memory.
#pragma once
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

  DEVICE explicit Job(const Layout &layout) {
    const u32 cluster_size = layout.a.cluster_size, planes = max((u32)layout.plane_count, 1);
    const u32 down = (u32)(layout.a.padded_rows - layout.first_row) / HEIGHT, across = (u32)layout.b.padded_rows / WIDTH;
    const u32 cluster = blockIdx.x / cluster_size, tile = cluster / across / down;
    member = blockIdx.x % cluster_size;
    column = cluster % across * WIDTH;
    row = layout.first_row + cluster / across % down * HEIGHT;
    plane = tile % planes;
    matrix = tile / planes;
    const u32 steps = ceil_div(layout.k, FRAGMENT_K), slices = planes * cluster_size, slice = plane * cluster_size + member;
    first_k = (slice * (steps / slices) + min(slice, steps % slices)) * FRAGMENT_K;
    length = min((int)(steps / slices + (slice < steps % slices)) * FRAGMENT_K, (int)layout.k - first_k);
  }

  DEVICE Rows rows_of(const Layout &layout, const Operand &x, const char *base, int first) const {
    return {base + offset_of(layout, x.strides, matrix, first, first_k), x.strides.row, x.strides.column, (int)x.rows - first, length};
  }

  DEVICE Rows long_rows(const Call &call, const Layout &layout) const {
    return rows_of(layout, layout.a, layout.swapped ? call.b : call.a, row);
  }

  DEVICE Rows short_rows(const Call &call, const Layout &layout) const {
    return rows_of(layout, layout.b, layout.swapped ? call.a : call.b, column);
  }
};

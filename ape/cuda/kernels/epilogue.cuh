// What happens to a finished sum. ../../epilogue.py is its twin.
#pragma once
#include "layout.cuh"

// `product` is alpha times the sum. FP64 holds it at any scale, so the entry is rounded once.
DEVICE float finished(const Call &call, double product, float c) {
  return call.c ? fma(call.beta.real, (double)c, product) : product;
}

DEVICE void store_entry(const Call &call, const Layout &layout, int matrix, int i, int j, double sum) {
  const float c = call.c ? *(const float *)(call.c + offset_of(layout, layout.c, matrix, i, j)) : 0;
  *(float *)(call.out + offset_of(layout, layout.out, matrix, i, j)) = finished(call, call.alpha.real * sum, c);
}

// A partial sum of streamed.cu. Its planes run the way that `out` does.
DEVICE double &partial_sum(const Call &call, const Layout &layout, int plane, int matrix, i64 i, i64 j) {
  const i64 at = runs_down(layout.out) ? j * layout.a.padded_rows + i : i * layout.b.padded_rows + j;
  return in_plane<double>(call, layout, plane, matrix, 0, 0)[at];
}

// Stores those of four neighbouring entries whose bit is set. They run along the nearest to contiguous axis of `out`.
DEVICE void store_run(const Call &call, const Layout &layout, int matrix, int i, int j, const float (&sums)[4], u32 wanted) {
  const bool down = runs_down(layout.out);
  float results[4] = {sums[0], sums[1], sums[2], sums[3]};
  if (call.c || call.alpha.real != 1) {
    const char *c = call.c + offset_of(layout, layout.c, matrix, i, j);
    UNROLLED for (int s = 0; s < 4; ++s, c += down ? layout.c.row : layout.c.column) {
      results[s] = call.c && wanted >> s & 1 ? *(const float *)c : 0;
    }
    UNROLLED for (int s = 0; s < 4; ++s) results[s] = finished(call, call.alpha.real * sums[s], results[s]);
  }
  char *out = call.out + offset_of(layout, layout.out, matrix, i, j);
  const i64 step = down ? layout.out.row : layout.out.column;
  if (wanted == 15 && step == 4 && (u64)out % 16 == 0) {
    *(float4 *)out = {results[0], results[1], results[2], results[3]};
  } else {
    UNROLLED for (int s = 0; s < 4; ++s, out += step) {
      if (wanted >> s & 1) *(float *)out = results[s];
    }
  }
}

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

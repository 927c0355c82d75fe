// The FP64 tensor cores.
#pragma once
#include "common/common.cuh"

// d += a * b, for 16 rows, 8 columns and 4 of k.
DEVICE void multiply_add(double *d, const double (&a)[2], double b) {
#if __CUDA_ARCH__ >= 900
  asm("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
      : "+d"(d[0]), "+d"(d[1]), "+d"(d[2]), "+d"(d[3])
      : "d"(a[0]), "d"(a[1]), "d"(b));
#else
  UNROLLED for (int h = 0; h < 2; ++h) {
    asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
        : "+d"(d[2 * h]), "+d"(d[2 * h + 1])
        : "d"(a[h]), "d"(b));
  }
#endif
}

DEVICE double sum_over_warp(double sum) {
  UNROLLED for (int bit = 16; bit; bit /= 2)
    sum += __shfl_xor_sync(ALL_LANES, sum, bit);
  return sum;
}

// Real and complex numbers of either width, computed in FP64. A real one has an imaginary part of 0.
//
// Parameters  REAL, the type of a part; PARTS.
#pragma once
#include "common/common.cuh"

DEVICE double2 load(const char *from) {
  return {((const REAL *)from)[0], PARTS == 2 ? ((const REAL *)from)[PARTS - 1] : 0};
}

DEVICE double2 times(double real, double imaginary, double2 x) {
  if (imaginary == 0) return {real * x.x, real * x.y};
  return {fma(real, x.x, -imaginary * x.y), fma(real, x.y, imaginary * x.x)};
}

DEVICE void store(char *to, double2 x) {
  ((REAL *)to)[0] = x.x;
  if (PARTS == 2) ((REAL *)to)[PARTS - 1] = x.y;
}

// What the range scan records about a row of A or a column of B.
#pragma once
#include "common/common.cuh"

// Magnitudes are in scaled units.
struct alignas(16) Scan {
  float top;  // the largest magnitude; NaN in a row with a NaN
  // The count of values lost to underflow, times the scheme's loss weight. Infinite, to certify only infinite sums.
  float lost;
  int unscale;  // the high word of the FP64 factor that undoes the scaling
  int peak;     // a k at or just before the first largest magnitude

  DEVICE double factor() const { return __hiloint2double(unscale, 0); }
};

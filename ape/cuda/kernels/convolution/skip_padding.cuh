// Redoing the entries that padding has spoilt, in a stage of a transposed convolution.
//
// The operation has no term for a pixel outside the image, but every main loop multiplies a zero there. That changes
// a sum only if the weight is infinite or NaN, and then to NaN. So only a NaN at the border needs a second look.
#pragma once
#include "convolution/matrix_hooks.cuh"

// Whether a row's window has pixels to skip. Its first tap and its last are opposite corners.
DEVICE bool skips_pixels(const Args &args, int i) {
  if (!args.windows.skips_padding) return false;
  const Gather &windows = args.windows.a;
  const Spot first = spot_of_row(windows, i);
  return !first.is_inside(windows.box) || !(first + spot_of(windows.k, args.k - 1)).is_inside(windows.box);
}

// An entry's terms at k = first, first + step, and so on before `end`, of pixels inside the image.
DEVICE double sum_inside(const Call &call, const Args &args, int matrix, int i, int j, int first, int end, int step) {
  const Row window(call, args, 0, matrix, i), filter(call, args, 1, matrix, j);
  double sum = 0;
  ROLLED for (int k = first; k < end && !isnan(sum); k += step) {
    const Spot pixel = window.origin + spot_of(window.gather.k, k);
    if (pixel.is_inside(window.gather.box))
      sum = fma((double)value_at(window.gather, pixel), (double)filter.at(k, FLOAT32), sum);
  }
  return sum;
}

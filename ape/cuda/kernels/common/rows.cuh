// One row of A or column of B as the caller holds it, for the paths that read single values.
#pragma once
#include "common/elements.cuh"
#include "common/layout.cuh"

#if IS_CONVOLUTION
struct Row {
  const Gather &gather;
  Spot origin;

  DEVICE Row(const Call &call, const Layout &layout, int side, int matrix, int row)
      : gather(side ? layout.windows.b : layout.windows.a),
        origin(spot_of_row(gather, row, (side ? call.b : call.a) + batch_offset(layout, (side ? layout.b : layout.a).strides, matrix))) {}

  DEVICE float at(int k, int) const { return value_at(gather, origin + spot_of(gather.k, k)); }
};
#else
struct Row {
  const Strides &strides;
  const char *first;

  DEVICE Row(const Call &call, const Layout &layout, int side, int matrix, int row)
      : strides((side ? layout.b : layout.a).strides), first((side ? call.b : call.a) + offset_of(layout, strides, matrix, row, 0)) {}

  DEVICE float at(int k, int type) const { return load_float(first + k * strides.column, type); }
};
#endif

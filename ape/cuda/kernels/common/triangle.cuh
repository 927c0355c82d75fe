// Counting the cells of a lower triangle, diagonal included.
#pragma once
#include "common/common.cuh"

// A symmetric product leaves out the squares of this side that lie above the diagonal.
constexpr int SQUARE = 256;

DEVICE u32 cells_above_row(u32 row) { return (u64)row * (row + 1) / 2; }

// The row and column of a cell, counting row by row.
DEVICE int2 cell_in_triangle(u32 index) {
  float root;
  asm("sqrt.approx.ftz.f32 %0, %1;" : "=f"(root) : "f"(2.f * index));
  u32 row = root + 0.25f;  // the row, or the one after it
  row -= cells_above_row(row) > index;
  return make_int2(row, index - cells_above_row(row));
}

// The row and column of a cell in a triangle of `rows` rows, counting down the columns of each band of rows.
DEVICE int2 cell_in_bands(u32 index, u32 rows, u32 band) {
  const u32 first = cell_in_triangle(index).x / band * band, height = min(band, rows - first),
            at = index - cells_above_row(first);
  if (at < height * first) return make_int2(first + at % height, at / height);
  const int2 corner = cell_in_triangle(at - height * first);
  return make_int2(first + corner.x, first + corner.y);
}

// The record of entries that failed their certificate: a bit for each entry, and a count for each block of them.
#pragma once
#include "common/layout.cuh"

constexpr int PATCH_ROWS = 16, PATCH_COLUMNS = 32;   // one warp's unit of finishing
constexpr int BLOCK_ROWS = 64, BLOCK_COLUMNS = 128;  // the unit of counting and of repair

// A block with more failures than this is needy: redoing all of it costs less than redoing them one by one.
constexpr u32 SPARSE_LIMIT = 12;

// The first pack kernel clears it.
struct FailureCounts {
  u32 marked;     // whether any entry has failed
  u32 needy;    // blocks that a second pass would help
  u32 predicted;  // whether the first pass gave way to the second without multiplying
  // For each block. Low half: entries still unwritten. High half: those that first failed through underflow
  // alone. A second pass chooses its tiles by the high half, and changes only the low one.
  u32 blocks[1];
};

DEVICE u32 unwritten(u32 count) { return count & 0xFFFF; }
DEVICE bool needs_fallback(u32 count) { return count >> 16 > SPARSE_LIMIT; }

DEVICE FailureCounts &failure_counts_of(const Call &call, const Layout &layout) { return *(FailureCounts *)(call.workspace + layout.failure_counts); }

DEVICE bool is_idle_second_pass(const Call &call, const Layout &layout) {
  const FailureCounts &counts = failure_counts_of(call, layout);
  return layout.role == SECOND && !counts.predicted && counts.needy <= layout.fallback_threshold;
}

template <int ROWS, int COLUMNS> DEVICE i64 cell_index(const Layout &layout, int matrix, u32 i, u32 j) {
  return ((i64)matrix * ceil_div(layout.a.rows, ROWS) + i / ROWS) * ceil_div(layout.b.rows, COLUMNS) + j / COLUMNS;
}

DEVICE u32 &count_at(const Call &call, const Layout &layout, int matrix, int i, int j) {
  return ((u32 *)failure_counts_of(call, layout).blocks)[cell_index<BLOCK_ROWS, BLOCK_COLUMNS>(layout, matrix, i, j)];
}

// A patch's mask is 16 bits for each lane. A lane owns a column of the patch, or half a row if `out` runs down.
DEVICE u16 *mask_at(const Call &call, const Layout &layout, int matrix, int i, int j) {
  return (u16 *)(call.workspace + layout.mask) + 32 * cell_index<PATCH_ROWS, PATCH_COLUMNS>(layout, matrix, i, j);
}

DEVICE bool is_marked(const Call &call, const Layout &layout, int matrix, int i, int j) {
  const int r = i % PATCH_ROWS, c = j % PATCH_COLUMNS;
  const bool down = is_column_major(layout.out);
  return mask_at(call, layout, matrix, i, j)[down ? c / 16 * 16 + r : c] >> (down ? c % 16 : r) & 1;
}

// The row and column, within a patch, of the entry that a bit of a lane's mask stands for.
DEVICE int2 entry_in_patch(bool down, int lane, int bit) {
  return down ? make_int2(lane % 16, lane / 16 * 16 + bit) : make_int2(bit, lane);
}

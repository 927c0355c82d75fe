// The record of entries that failed their certificate: a bit for each entry, and a count for each block of them.
#pragma once
#include "common/packed_operands.cuh"

constexpr int PATCH_ROWS = 16, PATCH_COLUMNS = 32;   // one warp's unit of finishing
constexpr int BLOCK_ROWS = 64, BLOCK_COLUMNS = 128;  // the unit of counting and of repair

// With more failures than this, redoing a whole block costs less than redoing them one by one.
constexpr u32 SPARSE_LIMIT = 16;

enum Role { ONLY, FIRST, SECOND };

// What a sample predicts: that the first pass will do, that a scheme of wider range will, or that only FP64 will.
enum Forecast : u32 { FEW_FAILURES, NEEDS_RANGE, NEEDS_FP64 };

// The counts of a product's failures. The first launch of pack.cu clears them, or else join_lanes.cu.
struct FailureCounts {
  u32 listed;         // blocks in which an entry has failed
  u32 for_fallback;   // blocks that a second pass would help
  Forecast forecast;  // if not FEW_FAILURES, the first pass has exited early
  // A count for each block. Low half: entries still unwritten. High half: those that first failed through underflow
  // alone. A second pass chooses its tiles by the high half, and changes only the low one.
  u32 blocks[1];
};

DEVICE u32 unwritten(u32 count) { return count & 0xFFFF; }
DEVICE bool needs_fallback(u32 count) { return count >> 16 > SPARSE_LIMIT; }

DEVICE FailureCounts &failure_counts_of(const Call &call, const Args &args) {
  return *(FailureCounts *)(call.workspace + args.failure_counts);
}

// The indices of the listed blocks, in any order.
DEVICE u32 *failed_blocks_of(const Call &call, const Args &args) {
  return (u32 *)(call.workspace + args.failed_blocks);
}

DEVICE bool is_idle_second_pass(const Call &call, const Args &args) {
  const FailureCounts &counts = failure_counts_of(call, args);
  return args.role == SECOND && counts.forecast != NEEDS_RANGE && counts.for_fallback <= args.fallback_threshold;
}

template <int ROWS, int COLUMNS> DEVICE i64 cell_index(const Args &args, int matrix, u32 i, u32 j) {
  return ((i64)matrix * ceil_div(args.m, ROWS) + i / ROWS) * ceil_div(args.n, COLUMNS) + j / COLUMNS;
}

DEVICE u32 &count_at(const Call &call, const Args &args, int matrix, int i, int j) {
  return ((u32 *)failure_counts_of(call, args).blocks)[cell_index<BLOCK_ROWS, BLOCK_COLUMNS>(args, matrix, i, j)];
}

// A patch's mask is 16 bits for each lane. A lane owns a column of it, or half a row if `out` is column-major.
DEVICE u16 *mask_at(const Call &call, const Args &args, int matrix, int i, int j) {
  return (u16 *)(call.workspace + args.mask) + 32 * cell_index<PATCH_ROWS, PATCH_COLUMNS>(args, matrix, i, j);
}

// The row and column, within a patch, of the entry that a bit of a lane's mask stands for.
DEVICE int2 entry_in_patch(bool down, int lane, int bit) {
  return down ? make_int2(lane % 16, lane / 16 * 16 + bit) : make_int2(bit, lane);
}

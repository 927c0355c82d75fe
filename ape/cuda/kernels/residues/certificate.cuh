// The certificate of FP64 products, and the record of what fails it.
//
// Entries     A failed entry is listed, and computed again by itself.
// Squares     One with more than `args.sparse_limit` failures is listed instead, gets no residues, and is done whole.
// Abandoning  A product with so many failures that plain FP64 is faster gets no residues at all. The sample may find
//             that, or else the bounds of the first columns, before anything has been stored.
// Parameters  Those of residues.cuh.
#pragma once
#include "residues/residues.cuh"

// It starts as zeros. ape/cuda/lower/product/residues.py reads the first three.
struct Survey {
  u32 sample_gave_up;
  u32 bounds_gave_up;
  u32 widens;
  u32 hard_samples;
  u32 listed_entries;
  u32 listed_squares;
};

struct FailedEntry {
  int matrix;
  int row;
  int column;
  int part;
  double addend;  // of `c`, which the residues' result may overwrite
};

DEVICE Survey &survey_of(const Call &call, const Args &args) { return *(Survey *)(call.workspace + args.survey); }

DEVICE bool is_wide(const Call &call, const Args &args) { return args.starts_wide || survey_of(call, args).widens; }

DEVICE bool is_abandoned(const Call &call, const Args &args) {
  return survey_of(call, args).sample_gave_up | survey_of(call, args).bounds_gave_up;
}

// The same for a kernel of bounds, whose blocks must agree although they may be abandoning the product.
DEVICE bool needs_no_bounds(const Call &call, const Args &args) {
  return args.first_column ? is_abandoned(call, args) : survey_of(call, args).sample_gave_up;
}

// Whether rounding costs a part of an entry no more than the tolerance. `bound` is a sum of products of magnitudes.
// If it `is_whole`, over all of k, and zero, then the entry has no terms, and its residues give an exact zero.
DEVICE bool is_certified(const Args &args, const RowScan &a, const RowScan &b, int part, float bound, bool is_whole) {
  float loss = 0;
  UNROLLED for (int i = 0; i < PARTS; ++i) {
    const bool is_imaginary = PARTS == 2 && i != part;
    loss = fmaf(a.loss[i], is_imaginary ? b.size[PARTS - 1] : b.size[0],
                fmaf(is_imaginary ? b.loss[PARTS - 1] : b.loss[0], a.size[i], loss));
  }
  return loss < INFINITY && (loss <= (args.tolerance * 0.99f) * 0x1p-53f * bound || (is_whole && bound == 0));
}

// A square's failures: at level 0 by a sample of k, where any counts as 1, and at level 1 for good.
DEVICE u32 &failures_at(const Call &call, const Args &args, int level, int matrix, int row, int column) {
  const i64 band = (i64)matrix * (args.a.padded_rows / SQUARE) + row / SQUARE;
  const i64 square = band * args.squares_across + (args.first_column + column) / SQUARE;
  return ((u32 *)(call.workspace + args.failures[level]))[square];
}

DEVICE bool is_done_whole(const Call &call, const Args &args, int matrix, int row, int column) {
  return failures_at(call, args, 1, matrix, row, column) > args.sparse_limit;
}

DEVICE FailedEntry *failed_entries_of(const Call &call, const Args &args) {
  return (FailedEntry *)(call.workspace + args.failed_entries);
}

// Their indices, in any order.
DEVICE u32 *failed_squares_of(const Call &call, const Args &args) {
  return (u32 *)(call.workspace + args.failed_squares);
}

// Records some of one square's failures: entry_at(bit) for each bit that is set. Those past the result do not count.
// A square lists at most its limit, so the list's length measures the work of the repair, whatever the order.
template <class EntryAt>
DEVICE void record_failures(const Call &call, const Args &args, int matrix, int part, u64 bits, EntryAt entry_at) {
  ROLLED for (u64 left = bits; left; left &= left - 1) {
    const int2 at = entry_at(__ffsll(left) - 1);
    if (at.x >= args.m || at.y >= args.n) bits ^= left & -left;
  }
  if (!bits) return;
  Survey &survey = survey_of(call, args);
  const int2 first = entry_at(__ffsll(bits) - 1);
  u32 &count = failures_at(call, args, 1, matrix, first.x, first.y);
  const u32 limit = args.sparse_limit, before = atomicAdd(&count, __popcll(bits)), after = before + __popcll(bits);
  if (before > limit) return;
  if (after > limit)
    failed_squares_of(call, args)[atomicAdd(&survey.listed_squares, 1)] =
        &count - (u32 *)(call.workspace + args.failures[1]);
  const u32 own = min(after, limit) - before, place = atomicAdd(&survey.listed_entries, own);
  if (!args.first_column && place + own > args.most_listed) survey.bounds_gave_up = 1;
  const Result result(call, args, matrix);
  ROLLED for (u32 i = 0; i < own; ++i, bits &= bits - 1) {
    const int2 at = entry_at(__ffsll(bits) - 1);
    failed_entries_of(call, args)[place + i] = {matrix, at.x, int(args.first_column + at.y), part,
                                                result.addend(at.x, at.y)};
  }
}

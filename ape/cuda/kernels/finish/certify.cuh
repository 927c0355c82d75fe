// The certificate: which entries of an emulated product can be trusted, and storing those.
//
// Parameters  Those that float_kernels.py takes from ape/algos/certificate.py.
#pragma once
#include "common/failure_counts.cuh"
#include "common/scan.cuh"
#include "finish/store.cuh"
#include STRINGIZE(HOOKS/matrix_hooks.cuh)

constexpr int PATCH_STRIDE = 40;  // floats between a patch's rows in shared memory: no bank conflict for wgmma's layout
constexpr int PATCH_FLOATS = PATCH_ROWS * PATCH_STRIDE;

// A patch with more failures than this is on hard data, where a partial bound for each would only cost time.
constexpr int PARTIAL_BOUND_LIMIT = 64;

// The least value of |A||B| at which an entry can absorb what underflow took from its row and column.
DEVICE float loss_bound(const Scan &x, const Scan &y) {
  if (HAS_INFINITE_LOSSES && fmaxf(x.lost, y.lost) == INFINITY) return INFINITY;  // even against a row of zeros
  return x.lost * y.top + y.lost * x.top;
}

// A scaled sum cannot overflow. So an infinite one is right, and so is a NaN, unless an infinity may have met a value
// that underflowed to zero. The bound is NaN if the entry's row or column holds one.
DEVICE bool is_certified(float sum, float bound) { return bound <= fabsf(sum) || !(bound > 0); }

DEVICE float significand(float x) { return __uint_as_float(__float_as_uint(x) & 0x7FFFFF | 0x3F800000); }

// The part of alpha that must not be rounded into a sum before `c` is added.
DEVICE float late_alpha(const Call &call) { return !HAS_EPILOGUE && call.c ? significand(call.alpha.real) : 1; }

static_assert(PEAK_TERMS % READS_AHEAD == 0, "the terms about a peak are read in whole rounds");

enum Reach { NOTHING, TOO_LITTLE_FOR_ANY_SCHEME, TOO_LITTLE, ENOUGH };

// How far the terms of |a||b| about the peaks of an entry's row and column go towards its loss bound.
// With a `probe`, the terms from there on stand for all the others, and the answer is only an estimate.
DEVICE Reach partial_bound(const Call &call, const Args &args, int matrix, int i, int j, int probe = -1) {
  const Scan x = scans_of<Scan>(call, args.a, matrix)[i], y = scans_of<Scan>(call, args.b, matrix)[j];
  const Row a(call, args, 0, matrix, i), b(call, args, 1, matrix, j);
  const double bound = loss_bound(x, y) * x.factor() * y.factor();
  if (HAS_INFINITE_LOSSES && isinf(bound)) return TOO_LITTLE;
  double sum = 0;
  const auto add_terms = [&](int a_type, int b_type) {
    const int count = x.peak / PEAK_TERMS == y.peak / PEAK_TERMS ? PEAK_TERMS : 2 * PEAK_TERMS;
    ROLLED for (int done = 0; done < count + (probe >= 0) * PROBED_TERMS && sum < bound; done += READS_AHEAD) {
      const bool probes = probe >= 0 && done >= count;
      const int first = probes ? probe + done - count
                               : (done < PEAK_TERMS ? x.peak : y.peak) / PEAK_TERMS * PEAK_TERMS + done % PEAK_TERMS;
      const double weight = probes ? ceil_div(args.k, PROBED_TERMS) : 1;
      float left[READS_AHEAD], right[READS_AHEAD];
      UNROLLED for (int t = 0; t < READS_AHEAD; ++t) {
        const int k = unpacked_k(args, first + t);
        left[t] = k < args.k ? a.at(k, a_type) : 0;
        right[t] = k < args.k ? b.at(k, b_type) : 0;
      }
      UNROLLED for (int t = 0; t < READS_AHEAD; ++t)
        sum = fma(weight * fabsf(left[t]), (double)fabsf(right[t]), sum);
    }
  };
  // The loads overlap only if their types are constants.
  IS_ALL_FLOAT32 || (args.a.type == FLOAT32 && args.b.type == FLOAT32) ? add_terms(FLOAT32, FLOAT32)
                                                                       : add_terms(args.a.type, args.b.type);
  if (!(bound > 0)) return ENOUGH;
  return sum >= bound               ? ENOUGH
         : !(sum > 0)               ? NOTHING
         : sum < bound * WIDE_REACH ? TOO_LITTLE_FOR_ANY_SCHEME
                                    : TOO_LITTLE;
}

// Goes by the partial bounds of some entries. Terms that are all zero say little about the rest, so far more entries
// must have those. Every block of SAMPLES threads comes to the same answer.
DEVICE Forecast forecast(const Call &call, const Args &args) {
  const int matrix = threadIdx.x * 101 % SAMPLES * args.matrices / SAMPLES;
  const int i = threadIdx.x * args.m / SAMPLES, j = threadIdx.x * 149 % SAMPLES * args.n / SAMPLES;
  const int probe = threadIdx.x * 53 % SAMPLES * args.k / SAMPLES / PROBED_TERMS * PROBED_TERMS;
  const Reach reach = has_row(args, i) ? partial_bound(call, args, matrix, i, j, probe) : ENOUGH;
  const auto are_over = [](float share, bool counts) { return __syncthreads_count(counts) > share * SAMPLES; };
  if (!are_over(HARD_SHARE, reach != ENOUGH)) return FEW_FAILURES;
  const Reach hopeless = args.role == FIRST ? TOO_LITTLE_FOR_ANY_SCHEME : TOO_LITTLE;
  if (args.may_abandon &&
      (are_over(FP64_SHARE, reach != NOTHING && reach <= hopeless) || are_over(EMPTY_SHARE, reach <= hopeless)))
    return NEEDS_FP64;
  return args.role == FIRST && are_over(HARD_SHARE, reach != NOTHING && reach != ENOUGH) ? NEEDS_RANGE : FEW_FAILURES;
}

DEVICE void count_failures(const Call &call, const Args &args, u32 &count, u32 failures, u32 underflows) {
  FailureCounts &counts = failure_counts_of(call, args);
  const u32 added = failures + (underflows << 16), before = atomicAdd(&count, added);
  if (!before) failed_blocks_of(call, args)[atomicAdd(&counts.listed, 1)] = &count - counts.blocks;
  if (!needs_fallback(before) && needs_fallback(before + added)) atomicAdd(&counts.for_fallback, 1);
}

// One warp certifies the patch of scaled sums at (row, column), stores the entries that pass, and marks the rest.
// Those stay unwritten, so that `c` survives if it is `out`. With `only_marked`, it redoes an earlier pass's failures.
// With `is_ready`, the sums are certified and unscaled already, and lack only `late_alpha`.
DEVICE void finish_patch(const Call &call, const Args &args, int matrix, int row, int column, const float *patch,
                         bool only_marked, bool is_ready) {
  const int lane = threadIdx.x % 32;
  const bool down = is_column_major(args.out);
  const int2 first = entry_in_patch(down, lane, 0);
  const int i = row + first.x, j = column + first.y, rows_left = args.m - i, columns_left = args.n - j;
  const int length =
      min(rows_left, columns_left) > 0 && has_row(args, i) ? min(down ? columns_left : rows_left, 16) : 0;
  u16 &mask = mask_at(call, args, matrix, row, column)[lane];
  const u32 wanted = only_marked ? mask : (1 << length) - 1;

  // A lane's entries share a row or a column, whose scan is `own`, and run along the others.
  const Scan *row_scans = scans_of<Scan>(call, args.a, matrix) + i;
  const Scan *column_scans = scans_of<Scan>(call, args.b, matrix) + j;
  const Scan own = is_ready ? Scan() : *(down ? row_scans : column_scans), *others = down ? column_scans : row_scans;
  const float *sums = patch + first.x * PATCH_STRIDE + first.y;
  const int sum_step = down ? 1 : PATCH_STRIDE;

  u32 failed = 0;
  if (!is_ready) {
    UNROLLED for (int s = 0; s < 16; ++s) {
      if (!is_certified(sums[s * sum_step], loss_bound(own, others[s]))) failed |= 1 << s;
    }
  }
  failed &= wanted;

  u32 failures = __reduce_add_sync(ALL_LANES, __popc(failed));
  if (failures) {
    const bool tries_partial_bound = failures <= PARTIAL_BOUND_LIMIT || args.invariant;
    u32 underflows = 0;
    ROLLED for (u32 left = failed; left; left &= left - 1) {
      const int s = __ffs(left) - 1;
      const int2 at = entry_in_patch(down, lane, s);
      const bool finite = is_finite(sums[s * sum_step]);
      if (finite && tries_partial_bound && partial_bound(call, args, matrix, row + at.x, column + at.y) == ENOUGH) {
        failed ^= 1 << s;
      } else {
        underflows += finite;
      }
    }
    failures = __reduce_add_sync(ALL_LANES, __popc(failed));
    underflows = __reduce_add_sync(ALL_LANES, underflows);
    if (lane == 0 && failures && !only_marked) {
      count_failures(call, args, count_at(call, args, matrix, row, column), failures, underflows);
    }
  }
  if (only_marked) {
    const u32 mended = __reduce_add_sync(ALL_LANES, __popc(wanted)) - failures;
    if (lane == 0 && mended) atomicSub(&count_at(call, args, matrix, row, column), mended);
  }
  mask = failed;

  store_run<16>(call, args, {matrix, i, j, !down, wanted & ~failed}, [&](auto take) {
    if (is_ready && late_alpha(call) == 1) {
      UNROLLED for (int s = 0; s < 16; ++s)
        take(s, sums[s * sum_step]);
    } else if (is_ready) {
      UNROLLED for (int s = 0; s < 16; ++s)
        take(s, (double)late_alpha(call) * sums[s * sum_step]);
    } else {
      const double scale = call.alpha.real * own.factor();
      UNROLLED for (int s = 0; s < 16; ++s)
        take(s, sums[s * sum_step] * scale * others[s].factor());
    }
  });
}

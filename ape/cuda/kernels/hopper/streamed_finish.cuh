// How a cluster of a streaming kernel adds up its blocks' totals, certifies them and stores them.
//
// Certificate  As in certify.cuh, but on unscaled values, whose sums can underflow and overflow.
// Planes       If k is cut among clusters too, each certifies and repairs its own partial sums, and stores them in
//              FP64.
// Parameters   UNSCALED_LOSS_WEIGHT, of a value whose products may underflow in the totals.
#pragma once
#include "hopper/hopper.cuh"
#include "hopper/streamed_repair.cuh"

constexpr float SAFE_TOP = 0x1p47f;  // no sum of products of smaller values overflows
constexpr int PATIENCE = 2;  // a thread with these many failures is on hard data, where peak terms only cost time

// The run at this place in the order of Job::index_of.
DEVICE float4 &run_at(Shared &shared, bool along_w, u32 index) {
  return *(float4 *)(shared.totals + index + (along_w ? index / HEIGHT * 4 : index / WIDTH * 8));
}

// Adds the blocks' totals of this thread's runs into its own block's, and a row's ranges into its bounds. Reading
// another block is slow, so all the loads are in flight together.
template <int SIZE> DEVICE void add_up_cluster(const Args &args, const Job &job, Shared &shared) {
  if constexpr (SIZE < MAX_CLUSTER_SIZE) {
    if (args.cluster_size > SIZE) return add_up_cluster<SIZE + 1>(args, job, shared);
  }
  constexpr int TURNS = SIZE == 1 ? 0 : (HEIGHT * WIDTH - 1) / (RUN * FINISHERS * SIZE) + 1;
  const auto from = [&](const auto &variable, int member) {
    return member == job.member ? variable : load_from_block(variable, member);
  };
  const u32 first = job.index_of(args, 0), step = RUN * FINISHERS * SIZE;
  const auto exists = [&](int turn) { return turn + 1 < TURNS || first + turn * step < HEIGHT * WIDTH; };
  const auto run = [&](int turn) -> float4 & { return run_at(shared, is_column_major(args.out), first + turn * step); };
  const int row = min(threadIdx.x, HEIGHT + WIDTH - 1);
  u64 ranges[SIZE];
  float4 parts[TURNS + 1][SIZE];
  UNROLLED for (int member = 0; member < SIZE; ++member)
    ranges[member] = from(*(const u64 *)&shared.ranges[row], member);
  UNROLLED for (int turn = 0; turn < TURNS; ++turn) {
    UNROLLED for (int member = 0; member < SIZE; ++member)
      parts[turn][member] = exists(turn) ? from(run(turn), member) : float4();
  }
  Range whole = {};
  UNROLLED for (u64 range : ranges)
    whole = {larger_or_nan(whole.top, __uint_as_float(range)), whole.lost + __uint_as_float(range >> 32)};
  if (isinf(whole.top)) whole.top = 3e38f;
  if (threadIdx.x == row) shared.bounds[row] = whole;
  const auto largest = [](float x) { return __uint_as_float(__reduce_max_sync(ALL_LANES, __float_as_uint(x))); };
  const Range worst = {largest(whole.top), largest(whole.lost)};
  if (threadIdx.x % 32 == 0) shared.worst[threadIdx.x / 32] = worst;
  UNROLLED for (int turn = 0; turn < TURNS; ++turn) {
    float4 sum = {};
    UNROLLED for (const float4 &part : parts[turn])
      sum = {sum.x + part.x, sum.y + part.y, sum.z + part.z, sum.w + part.w};
    if (exists(turn)) run(turn) = sum;
  }
}

// An entry with any loss must also dwarf what underflow can take from the sums themselves: `least`.
DEVICE float loss_bound(const Range &w, const Range &x, float least) {
  return fmaf(w.lost, x.top, fmaf(x.lost, w.top, least));
}

// The losses of X may be those of its whole row, which a plane's sum is often too small for. They are then held to
// u / 2 of a few large terms, from the 1u that the certificate has to spare, since another plane may rely on the same
// terms.
template <class PeakTerms>
DEVICE bool is_certified(const Args &args, const Range &w, const Range &x, float least, float sum,
                         PeakTerms peak_terms) {
  if (isnan(w.top + x.top)) return true;
  const bool is_w_whole = w.lost == 0 || x.top == 0, is_lossless = is_w_whole && (x.lost == 0 || w.top == 0);
  if (!is_finite(sum)) return w.top < SAFE_TOP && x.top < SAFE_TOP && (is_lossless || isinf(sum));
  if (is_lossless || args.strict) return is_lossless;
  if (loss_bound(w, x, least) <= fabsf(sum)) return true;
  return (is_w_whole || fmaf(w.lost, x.top, least) <= fabsf(sum)) && 14 * fmaf(x.lost, w.top, least) < peak_terms();
}

// The least size that certifies any finite entry of the tile.
DEVICE float bound_of_tile(const Args &args, const Shared &shared, float least) {
  Range sides[2] = {};
  UNROLLED for (int warp = 0; warp < WARPS; ++warp) {
    Range &side = sides[warp >= HEIGHT / 32];
    side = {fmaxf(side.top, shared.worst[warp].top), fmaxf(side.lost, shared.worst[warp].lost)};
    if (isnan(shared.worst[warp].top)) side.top = 3e38f;
  }
  return sides[0].lost + sides[1].lost == 0 ? 0 : args.strict ? INFINITY : loss_bound(sides[0], sides[1], least);
}

// Stores the usual runs of a plain product: whole, and above the tile's bound. Returns a bit for each of the others.
// With ADDS there is a `c`, such as a layer's bias. For a beta of 1, FP32 adds it to the same bits as FP64.
template <bool ALONG_W, bool ADDS>
DEVICE u32 store_quickly(const Call &call, const Args &args, const Job &job, Shared &shared, float bound) {
  constexpr int LENGTH = ALONG_W ? HEIGHT : WIDTH;
  const int rows = args.m - job.row, columns = args.n - job.column, lines = ALONG_W ? columns : rows,
            length = ALONG_W ? rows : columns;
  const i64 along = ALONG_W ? args.out.row : args.out.column, across = ALONG_W ? args.out.column : args.out.row;
  const bool is_plain = !HAS_EPILOGUE && (!ADDS || call.beta.real == 1) && call.alpha.real == 1 &&
                        args.out_type == FLOAT32 && along == 4 && !args.plane_count;
  char *out = call.out + offset_of(args, args.out, job.matrix, job.row, job.column);
  const char *c = call.c + offset_of(args, args.c, job.matrix, job.row, job.column);
  const i64 c_along = ALONG_W ? args.c.row : args.c.column, c_across = ALONG_W ? args.c.column : args.c.row;
  const u32 step = RUN * FINISHERS * args.cluster_size, end = min(lines, ALONG_W ? WIDTH : HEIGHT) * LENGTH;
  u32 left = 0, bit = 1;
  _Pragma("unroll 2") for (u32 index = job.index_of(args, 0); index < end; index += step, bit *= 2) {
    float4 run = run_at(shared, ALONG_W, index);
    const int at = index % LENGTH;
    const float least = fminf(fminf(fabsf(run.x), fabsf(run.y)), fminf(fabsf(run.z), fabsf(run.w)));
    float *to = (float *)(out + index / LENGTH * across) + at;
    if (!(is_plain && at + RUN <= length && least >= bound && is_finite(run.x + run.y + (run.z + run.w)))) {
      left |= at < length ? bit : 0;
      continue;
    }
    if constexpr (ADDS) {
      const char *from = c + index / LENGTH * c_across + at * c_along;
      const auto added = [&](int i) { return *(const float *)(from + i * c_along); };
      run = {run.x + added(0), run.y + added(1), run.z + added(2), run.w + added(3)};
    }
    if ((u64)to % 16 == 0) {
      *(float4 *)to = run;
    } else {
      to[0] = run.x;
      to[1] = run.y;
      to[2] = run.z;
      to[3] = run.w;
    }
  }
  return left;
}

// Finishes the cluster's tile, once this thread has written its part of the block's totals. peak_terms(w, x) is a lower
// bound on an entry's |A||B|.
template <class PeakTerms>
DEVICE void finish(const Call &call, const Args &args, const Job &job, Shared &shared, PeakTerms peak_terms) {
  const bool along_w = is_column_major(args.out);
  if (threadIdx.x == 0 && shared.is_abandoned) shared.ranges[0].lost = -INFINITY;  // which tells the cluster
  cluster_sync();
  add_up_cluster<1>(args, job, shared);
  sync_finishers();

  const bool is_abandoned = !(shared.bounds[0].lost >= 0);
  const float least = args.k * (float)UNSCALED_LOSS_WEIGHT,
              bound = is_abandoned ? INFINITY : bound_of_tile(args, shared, least);
  u32 left;
  if (!HAS_EPILOGUE && call.c) {
    left = along_w ? store_quickly<true, true>(call, args, job, shared, bound)
                   : store_quickly<false, true>(call, args, job, shared, bound);
  } else {
    left = along_w ? store_quickly<true, false>(call, args, job, shared, bound)
                   : store_quickly<false, false>(call, args, job, shared, bound);
  }
  u64 failed = 0;
  ROLLED for (; left; left &= left - 1) {
    const int first = RUN * (__ffs(left) - 1);
    const int2 at = job.entry_of(args, first);
    const float4 run = run_at(shared, along_w, job.index_of(args, first));
    const float sums[RUN] = {run.x, run.y, run.z, run.w};
    const u32 wanted = (1 << min((int)(along_w ? args.m - job.row - at.x : args.n - job.column - at.y), RUN)) - 1;
    u32 passed = is_abandoned ? 0 : wanted;
    ROLLED for (u32 unsure = passed; unsure; unsure &= unsure - 1) {
      const int i = __ffs(unsure) - 1, w = at.x + along_w * i, x = at.y + !along_w * i;
      const float sum = shared.total_at(along_w, w, x);
      if (fabsf(sum) >= bound && is_finite(sum)) continue;
      if (!is_certified(args, shared.bounds[w], shared.bounds[HEIGHT + x], least, sum,
                        [&] { return __popcll(failed) < PATIENCE ? peak_terms(w, x) : 0; }))
        passed ^= 1 << i;
    }
    failed |= u64(wanted ^ passed) << first;
    if (!passed) continue;
    if (args.plane_count) {
      double2 *to = (double2 *)&partial_sum(call, args, job.plane, job.matrix, job.row + at.x, job.column + at.y);
      to[0] = {sums[0], sums[1]};
      to[1] = {sums[2], sums[3]};
    } else {
      store_four(call, args, {job.matrix, job.row + at.x, job.column + at.y, along_w, passed}, sums);
    }
  }
  if (const u32 failures = __reduce_add_sync(ALL_LANES, __popcll(failed))) {
    const int member = threadIdx.x % 32;
    if (member < args.cluster_size) {
      asm volatile("red.relaxed.cluster.shared::cluster.add.u32 [%0], %1;" ::"r"(
                       in_block(shared_address(&shared.failures), member)),
                   "r"(failures)
                   : "memory");
    }
    asm volatile("fence.acq_rel.cluster;" ::: "memory");
  }
  cluster_meet();  // no block leaves while another reads its totals
  if (shared.failures) repair(call, args, job, shared, failed);
}

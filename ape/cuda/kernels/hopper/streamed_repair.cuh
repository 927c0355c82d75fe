// How a cluster of a streaming kernel redoes its failed entries in FP64.
//
// Few   They are dealt out among the cluster's warps, which each take one dot product at a time.
// Many  Each block sweeps its slice of k again on the FP64 tensor cores. So it always does under batch invariance,
//       since the two ways add in different orders.
#pragma once
#include "common/planes.cuh"
#include "finish/store.cuh"
#include "hopper/streamed_job.cuh"

DEVICE void store_sum(const Call &call, const Args &args, const Job &job, int w, int x, double sum) {
  if (args.plane_count) {
    partial_sum(call, args, job.plane, job.matrix, job.row + w, job.column + x) = sum;
  } else {
    store_entry(call, args, job.matrix, job.row + w, job.column + x, sum);
  }
}

// One warp's dot product, over all of the cluster's k.
DEVICE double sum_in_doubles(const Call &call, const Args &args, Job job, int w, int x) {
  constexpr int AHEAD = 32;
  job.take_slice(args, job.plane * args.cluster_size, args.cluster_size);
  const Rows left = job.long_rows(call, args), right = job.short_rows(call, args);
  double sum = 0;
  ROLLED for (int first = threadIdx.x % 32; first < job.length; first += 32 * AHEAD) {
    float values[AHEAD][2];
    UNROLLED for (int t = 0; t < AHEAD; ++t) {
      values[t][0] = left.at(w, first + 32 * t);
      values[t][1] = right.at(x, first + 32 * t);
    }
    UNROLLED for (int t = 0; t < AHEAD; ++t)
      sum = fma((double)values[t][0], (double)values[t][1], sum);
  }
  return sum_over_warp(sum);
}

DEVICE void repair_few(const Call &call, const Args &args, const Job &job, Shared &shared, u64 failed) {
  const u32 blocks = args.cluster_size;
  ROLLED for (; failed; failed &= failed - 1) {
    const int2 at = job.entry_of(args, __ffsll(failed) - 1);
    u32 turn;
    asm volatile("atom.relaxed.cluster.shared::cluster.add.u32 %0, [%1], 1;"
                 : "=r"(turn)
                 : "r"(in_block(shared_address(&shared.assigned), 0))
                 : "memory");
    asm volatile("st.shared::cluster.u32 [%0], %1;" ::"r"(
                     in_block(shared_address(shared.to_repair + turn / blocks), turn % blocks)),
                 "r"(at.x * WIDTH + at.y)
                 : "memory");
  }
  cluster_sync();
  ROLLED for (u32 own = threadIdx.x / 32; own * blocks + job.member < shared.failures; own += WARPS) {
    const int w = shared.to_repair[own] / WIDTH, x = shared.to_repair[own] % WIDTH;
    const double sum = sum_in_doubles(call, args, job, w, x);
    if (threadIdx.x % 32 == 0) store_sum(call, args, job, w, x, sum);
  }
}

// Multiplies this block's slice of k again, into shared.repairs. A warp takes 32 rows of W by half of X.
DEVICE void sweep_in_doubles(const Call &call, const Args &args, const Job &job, Shared &shared) {
  const int lane = threadIdx.x % 32, w = threadIdx.x / 32 % 4 * 32, x = threadIdx.x / 128 * (WIDTH / 2);
  const bool is_wanted = job.row + w < args.m && job.column + x < args.n;
  double sums[2][WIDTH / 16][4] = {};
  shared.sweep.run(job.long_rows(call, args), job.short_rows(call, args), {w / 8, x / 8, is_wanted}, sums,
                   sync_finishers);
  const bool along_w = is_column_major(args.out);
  UNROLLED for (int i = 0; i < WIDTH / 2; ++i) {
    const int p = i / 4 % 2, q = i / 8;
    shared.repair_at(along_w, w + 16 * p + i / 2 % 2 * 8 + lane / 4, x + 8 * q + lane % 4 * 2 + i % 2) =
        sums[p][q][i % 4];
  }
}

// Adds up the blocks' sums of a run, in order, and stores those that are wanted.
DEVICE void store_repaired_run(const Call &call, const Args &args, const Job &job, Shared &shared, int2 at,
                               u32 wanted) {
  const bool along_w = is_column_major(args.out);
  const float4 *pairs = (const float4 *)&shared.repair_at(along_w, at.x, at.y);
  double sums[RUN] = {};
  _Pragma("unroll 2") for (int member = 0; member < args.cluster_size; ++member) {
    UNROLLED for (int i = 0; i < RUN; i += 2) {
      const float4 pair = member == job.member ? pairs[i / 2] : load_from_block(pairs[i / 2], member);
      sums[i] += __hiloint2double(__float_as_int(pair.y), __float_as_int(pair.x));
      sums[i + 1] += __hiloint2double(__float_as_int(pair.w), __float_as_int(pair.z));
    }
  }
  if (args.plane_count) {
    double *to = &partial_sum(call, args, job.plane, job.matrix, job.row + at.x, job.column + at.y);
    UNROLLED for (int i = 0; i < RUN; ++i) {
      if (wanted >> i & 1) to[i] = sums[i];
    }
    return;
  }
  store_run<RUN>(call, args, {job.matrix, job.row + at.x, job.column + at.y, along_w, wanted}, [&](auto take) {
    UNROLLED for (int i = 0; i < RUN; ++i)
      take(i, call.alpha.real * sums[i]);
  });
}

// `failed` has four bits for each of this thread's runs.
DEVICE void repair(const Call &call, const Args &args, const Job &job, Shared &shared, u64 failed) {
  if (call.counter && failed) atomicAdd(call.counter, (u64)__popcll(failed));
  if (shared.failures <= FEW && !args.invariant) return repair_few(call, args, job, shared, failed);
  sweep_in_doubles(call, args, job, shared);
  cluster_sync();
  ROLLED for (int first = 0; failed; first += RUN, failed >>= RUN) {
    if (failed & 15) store_repaired_run(call, args, shared.job, shared, shared.job.entry_of(args, first), failed & 15);
  }
  cluster_meet();
}

// How a cluster of a streaming kernel redoes its failed entries in FP64.
//
// Few   They are dealt out among the cluster's warps, which each take one dot product at a time.
// Many  Each block sweeps its slice of k again on the FP64 tensor cores. So it always does under batch invariance,
//       since the two ways add in different orders.
#pragma once
#include "common/doubles.cuh"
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
  UNROLLED for (int bit = 16; bit; bit /= 2)
    sum += __shfl_xor_sync(ALL_LANES, sum, bit);
  return sum;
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

// Multiplies this block's slice of k again, into shared.repairs.
DEVICE void sweep_in_doubles(const Rows &w, const Rows &x, Shared &shared) {
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32, steps = ceil_div(w.k, STEP_K);
  const Slot<HEIGHT>::Reader w_reader(w);
  const Slot<WIDTH>::Reader x_reader(x);
  double sums[2 * FRAGMENTS][4] = {};
  ROLLED for (int step = 1 - REPAIR_DEPTH; step < steps; ++step) {
    await_copy_groups<REPAIR_DEPTH - 2>();
    sync_finishers();
    if (const u32 next = step + REPAIR_DEPTH - 1; next < steps) {
      threadIdx.x < LOADERS ? shared.sweep.w[next % REPAIR_DEPTH].fill(w, next * STEP_K)
                            : shared.sweep.x[next % REPAIR_DEPTH].fill(x, next * STEP_K);
    }
    end_copy_group();
    if (step < 0) continue;
    const u32 slot = (u32)step % REPAIR_DEPTH;
    _Pragma("unroll 4") for (int j = 0; j < STEP_K / 4; ++j) {
      const double left[2] = {w_reader.at(shared.sweep.w[slot], 2 * warp, j),
                              w_reader.at(shared.sweep.w[slot], 2 * warp + 1, j)};
      UNROLLED for (int h = 0; h < 2 * FRAGMENTS; ++h)
        multiply_add(sums[h], left, x_reader.at(shared.sweep.x[slot], h, j));
    }
  }
  sync_finishers();
  UNROLLED for (int i = 0; i < WIDTH / 2; ++i) {
    shared.repairs[i / 4 * 8 + lane % 4 * 2 + i % 2][warp * FRAGMENT_ROWS + i / 2 % 2 * 8 + lane / 4] =
        sums[i / 4][i % 4];
  }
}

// `failed` has four bits for each of this thread's runs.
DEVICE void repair(const Call &call, const Args &args, const Job &job, Shared &shared, u64 failed) {
  if (call.counter && failed) atomicAdd(call.counter, (u64)__popcll(failed));
  if (shared.failures <= FEW && !args.invariant) return repair_few(call, args, job, shared, failed);
  sweep_in_doubles(job.long_rows(call, args), job.short_rows(call, args), shared);
  cluster_sync();
  ROLLED for (u64 left = failed; left; left &= left - 1) {
    const int2 at = shared.job.entry_of(args, __ffsll(left) - 1);
    const double &part = shared.repairs[at.y][at.x];
    double parts[MAX_CLUSTER_SIZE], sum = 0;
    UNROLLED for (int member = 0; member < MAX_CLUSTER_SIZE; ++member) {
      parts[member] =
          member < args.cluster_size ? __longlong_as_double(load_from_block(*(const u64 *)&part, member)) : 0;
    }
    UNROLLED for (double one : parts)
      sum += one;
    store_sum(call, args, shared.job, at.x, at.y, sum);
  }
  cluster_meet();
}

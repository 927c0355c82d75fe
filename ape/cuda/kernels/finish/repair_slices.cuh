// How the repair kernel's blocks share a long k, and add their sums in a fixed order without waiting for each other.
//
// Slices are the leaves of a tree. Each block leaves its sums in a slot of the workspace, and the last of a node's
// blocks to arrive adds that node's slots, in order, and goes on to the parent.
#pragma once
#include "common/failure_counts.cuh"

constexpr int WARPS = 8, THREADS = 32 * WARPS;
constexpr int DEPTH = 16;  // of k in one step
constexpr int CHILDREN = 8;

// One block of the result, over one slice of k.
struct Job {
  int matrix;
  int row;
  int column;
  bool takes_all;  // of its entries, and not only those that are marked
  int slice;
  int slices;
  int first_slot;
  int first_k;
  int end_k;

  DEVICE void cut(int k) {
    const u32 steps = ceil_div(k, DEPTH), share = steps / slices, longer = steps % slices;
    first_k = (slice * share + min(slice, longer)) * DEPTH;
    end_k = min(first_k + (share + (slice < longer)) * DEPTH, k);
  }
};

// Returns whether this block is the one that ends up with the totals. A thread `has_sums` in every slice, or in none.
template <int N>
DEVICE bool join_slices(const Call &call, const Args &args, const Job &job, double (&sums)[N], bool has_sums) {
  const auto slot = [&](int slice) {
    return (double *)(call.workspace + args.slots) + (i64)(job.first_slot + slice) * BLOCK_ROWS * BLOCK_COLUMNS +
           threadIdx.x;
  };
  ROLLED for (u32 gap = 1, own = job.slice; gap < job.slices; gap *= CHILDREN) {
    const int first = own - own % (gap * CHILDREN), children = min(ceil_div(job.slices - first, gap), CHILDREN);
    if (children == 1) continue;
    UNROLLED for (int i = 0; i < N && has_sums; ++i)
      slot(own)[i * THREADS] = sums[i];
    __threadfence();
    __syncthreads();
    u32 *arrivals =
        (u32 *)(call.workspace + args.arrivals) + job.first_slot + first + gap;  // no other node has this second child
    if (!__syncthreads_or(threadIdx.x == 0 && atomicAdd(arrivals, 1) == children - 1)) return false;
    __threadfence();
    UNROLLED for (int i = 0; i < N; ++i)
      sums[i] = 0;
    for (int child = 0; child < children && has_sums; ++child) {
      UNROLLED for (int i = 0; i < N; ++i)
        sums[i] += __ldcg(slot(first + child * gap) + i * THREADS);
    }
    own = first;
  }
  return true;
}

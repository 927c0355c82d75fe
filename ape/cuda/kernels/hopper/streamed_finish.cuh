// How a cluster of streamed.cu adds up its blocks' totals, certifies them, stores them and repairs the rest.
//
// Entries      The tile is cut into runs of four along the axis in which `out` is nearest to contiguous, and the
//              cluster's multiplying threads take the runs in turn.
// Certificate  As in certify.cuh, but on unscaled values. All of a row that loses one value is counted as lost, and
//              the other row's top counts as at least 1, which covers underflow in the accumulator.
// Planes       If k is cut among clusters too, each certifies and repairs its own partial sums, and stores them in FP64.
#pragma once
#include "common/doubles.cuh"
#include "finish/epilogue.cuh"
#include "hopper/hopper.cuh"
#include "hopper/streamed_job.cuh"
#include "hopper/streamed_planes.cuh"

constexpr int FINISHERS = 32 * WARPS;
constexpr int RUN = 4;
constexpr int MAX_CLUSTER_SIZE = 8;

#define FLOOR_VALUE __int_as_float((127 + FLOOR) << 23)

// Orders floats by magnitude, with zero above everything.
DEVICE u32 rank_above_zero(float x) { return 2 * __float_as_uint(x) - 1; }

DEVICE void sync_finishers() { asm volatile("bar.sync 2, %0;" ::"n"(FINISHERS) : "memory"); }

// Calls visit(turn, w, x) on the first entry of each of this thread's runs that starts inside the result.
template <class Visit> DEVICE void for_each_run(const Args &args, const Job &job, Visit visit) {
  const bool along_w = is_column_major(args.out);
  const int rows = args.m - job.row, columns = args.n - job.column, step = RUN * FINISHERS * args.cluster_size;
  int turn = 0;
  ROLLED for (u32 at = RUN * (job.member * FINISHERS + threadIdx.x); at < HEIGHT * WIDTH; at += step, ++turn) {
    const int w = along_w ? at % HEIGHT : at / WIDTH, x = along_w ? at / HEIGHT : at % WIDTH;
    if (w < rows && x < columns) visit(turn, w, x);
  }
}

DEVICE void store_sum(const Call &call, const Args &args, const Job &job, int w, int x, double sum) {
  if (args.plane_count) {
    partial_sum(call, args, job.plane, job.matrix, job.row + w, job.column + x) = sum;
  } else {
    store_entry(call, args, job.matrix, job.row + w, job.column + x, sum);
  }
}

// Multiplies this block's slice of W and of one fragment of X in FP64, into shared.repairs.
DEVICE void sweep_in_doubles(const Rows &w, const Rows &x, int fragment, Shared &shared) {
  constexpr int DEPTH = W_DEPTH / 2;
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32, steps = ceil_div(w.k, FRAGMENT_K);
  const u32 ring = shared_address(shared.w_fragments[warp]);
  const auto slot = [&](u32 step, int side) { return ring + (step % DEPTH * 2 + side) * FRAGMENT_BYTES; };
  double sums[2][4] = {};
  ROLLED for (int step = -DEPTH; step < steps; ++step) {
    float values[2][8][2] = {};
    if (step >= 0) {
      await_copies<DEPTH - 1>();
      w.with_access([&](auto access) { read_spread<access.DOWN>(values[0], slot(step, 0)); });
      x.with_access([&](auto access) { read_spread<access.DOWN>(values[1], slot(step, 1)); });
      __syncwarp();
    }
    const int next = step + DEPTH;
    ROLLED for (int side = 0; side < 2 && next < steps; ++side) {
      const Rows rows = side ? x : w;
      rows.with_access([&](auto access) { Feed<decltype(access)>(rows, (side ? fragment : warp) * FRAGMENT_ROWS, next * FRAGMENT_K, 0).copy_to(slot(next, side)); });
    }
    end_copy_group();
    UNROLLED for (int j = 0; j < 8; ++j) {
      const double left[2] = {values[0][j][0], values[0][j][1]};
      UNROLLED for (int h = 0; h < 2; ++h) multiply_add(sums[h], left, values[1][j][h]);
    }
  }
  UNROLLED for (int i = 0; i < 8; ++i) {
    const int row = warp * FRAGMENT_ROWS + lane / 4 * 2 + i % 4 / 2, column = lane % 4 * 4 + i % 2 * 2 + i / 4;
    shared.repairs[column * HEIGHT + row] = sums[i / 4][i % 4];
  }
}

// `failed` has four bits for each of this thread's runs.
DEVICE void repair(const Call &call, const Args &args, const Job &job, Shared &shared, u64 failed) {
  const bool along_w = is_column_major(args.out);
  if (call.counter && failed) atomicAdd(call.counter, (u64)__popcll(failed));
  ROLLED for (u32 fragments = shared.failed_fragments; fragments; fragments &= fragments - 1) {
    const int fragment = __ffs(fragments) - 1;
    sweep_in_doubles(job.long_rows(call, args), job.short_rows(call, args), fragment, shared);
    cluster_sync();
    for_each_run(args, job, [&](int turn, int w, int x) {
      ROLLED for (u32 left = x / FRAGMENT_ROWS == fragment ? failed >> RUN * turn & 15 : 0; left; left &= left - 1) {
        const int i = __ffs(left) - 1, row = w + along_w * i, column = x + !along_w * i;
        const u64 &part = *(const u64 *)&shared.repairs[column % FRAGMENT_ROWS * HEIGHT + row];
        double sum = 0;
        for (int member = 0; member < args.cluster_size; ++member) sum += __longlong_as_double(load_from_block(part, member));
        store_sum(call, args, job, row, column, sum);
      }
    });
    cluster_sync();
  }
}

// Combines the blocks' ranges.
DEVICE void find_bounds(const Args &args, Shared &shared) {
  u32 top = 0, loses = 0;
  if (threadIdx.x < HEIGHT + WIDTH) {
    u64 ranges[MAX_CLUSTER_SIZE];
    UNROLLED for (int member = 0; member < MAX_CLUSTER_SIZE; ++member) {
      ranges[member] = member < args.cluster_size ? load_from_block(*(const u64 *)&shared.ranges[threadIdx.x], member) : 0;
    }
    UNROLLED for (int member = 0; member < MAX_CLUSTER_SIZE; ++member) {
      top = max(top, (u32)ranges[member]);
      loses |= ranges[member] >> 32;
    }
    const float largest = __uint_as_float(top == INFINITY_BITS ? top - 1 : top ? max(top, __float_as_uint(1)) : 0);
    shared.bounds[threadIdx.x] = {largest, !loses ? 0 : args.strict ? 3e38f : args.k * (float)LOSS_WEIGHT};
  }
  sync_finishers();
}

DEVICE bool certify(const Args &args, float2 w, float2 x, float sum) {
  const float bound = w.y * x.x + x.y * w.x;  // NaN if a row holds one, and then the entry is rightly NaN
  return isnan(bound) || (is_finite(sum) && (args.strict ? bound == 0 : bound <= fabsf(sum)));
}

DEVICE void finish(const Call &call, const Args &args, const Job &job, Shared &shared, const float (&totals)[WIDTH / 2]) {
  const bool along_w = is_column_major(args.out);
  const auto total_at = [&](int w, int x) { return shared.totals + (along_w ? x * (HEIGHT + 4) + w : w * (WIDTH + 8) + x); };
  float *own = total_at(threadIdx.x / 4 * 2, threadIdx.x % 4 * 4);
  UNROLLED for (int p = 0; p < FRAGMENTS; ++p) {
    const float *v = totals + 8 * p;  // v[4 * (x % 2) + 2h + x / 2] is row 2g + h, and column 4t + x
    if (along_w) {
      UNROLLED for (int x = 0; x < 4; ++x) *(float2 *)(own + (16 * p + x) * (HEIGHT + 4)) = {v[x % 2 * 4 + x / 2], v[x % 2 * 4 + 2 + x / 2]};
    } else {
      UNROLLED for (int h = 0; h < 2; ++h) *(float4 *)(own + h * (WIDTH + 8) + 16 * p) = {v[2 * h], v[2 * h + 4], v[2 * h + 1], v[2 * h + 5]};
    }
  }
  if (threadIdx.x < HEIGHT + WIDTH) {
    const Range range = shared.ranges[threadIdx.x];
    if (range.loses || range.top >= INFINITY_BITS) announce(shared.doubtful, 1, args.cluster_size);
  }
  cluster_sync();
  const bool doubtful = shared.doubtful;
  if (doubtful) find_bounds(args, shared);

  u64 failed = 0;
  u32 failed_fragments = 0;
  for_each_run(args, job, [&](int turn, int w, int x) {
    float4 parts[MAX_CLUSTER_SIZE] = {};
    UNROLLED for (int member = 0; member < MAX_CLUSTER_SIZE; ++member) {
      if (member >= args.cluster_size) break;
      const float4 &part = *(const float4 *)total_at(w, x);
      parts[member] = member == job.member ? part : load_from_block(part, member);  // which is slow even at home
    }
    float sums[RUN] = {};
    UNROLLED for (int member = 0; member < MAX_CLUSTER_SIZE; ++member) {
      if (member >= args.cluster_size) break;
      sums[0] += parts[member].x;
      sums[1] += parts[member].y;
      sums[2] += parts[member].z;
      sums[3] += parts[member].w;
    }
    const u32 wanted = (1 << min((int)(along_w ? args.m - job.row - w : args.n - job.column - x), RUN)) - 1;
    u32 passed = wanted;
    if (doubtful || !is_finite(sums[0] + sums[1] + sums[2] + sums[3])) {
      UNROLLED for (int i = 0; i < RUN; ++i) {
        const float2 *of_w = shared.bounds + w + along_w * i, *of_x = shared.bounds + HEIGHT + x + !along_w * i;
        if (!(doubtful ? certify(args, *of_w, *of_x, sums[i]) : is_finite(sums[i]))) passed &= ~(1 << i);
      }
      failed |= u64(wanted ^ passed) << RUN * turn;
      failed_fragments |= (wanted != passed) << x / FRAGMENT_ROWS;
    }
    if (args.plane_count) {
      double2 *to = (double2 *)&partial_sum(call, args, job.plane, job.matrix, job.row + w, job.column + x);
      to[0] = {sums[0], sums[1]};
      to[1] = {sums[2], sums[3]};
    } else {
      store_four(call, args, {job.matrix, job.row + w, job.column + x, along_w, passed}, sums);
    }
  });
  if (failed_fragments) announce(shared.failed_fragments, failed_fragments, args.cluster_size);
  cluster_meet();  // no block leaves while another reads its totals
  if (shared.failed_fragments) repair(call, args, job, shared, failed);
}

// The hooks with which packed.cu loads and stores a convolution's tiles.
#pragma once
#include "convolution/main_loop_lanes.cuh"
#include "convolution/main_loop_taps.cuh"
#include "hopper/quick_finish.cuh"

using Hook = TapsHook;

template <class SourceOf>
DEVICE void load_job(Pipeline<Hook> &pipeline, const Call &call, const Args &args, Ring<STAGES> &ring, const Job &job,
                     SourceOf source) {
  if (args.windows.segments.rows)
    return pipeline.load<SegmentCopier>(call, args, ring, job, source(args.a), source(args.b));
  pipeline.load(call, args, ring, job, source(args.a), source(args.b));
}

DEVICE void prefetch_c(const Call &call, const Args &args, const Job &job) {
  if (call.c) prefetch(bias_at(call, args, job.matrix, job.column + threadIdx.x % TILE_COLUMNS));
}

// By lanes, each chunk of k adds its sums to those of the chunks before.
DEVICE void store_in_plane(const Args &args, float4 &in_memory, float4 sums) {
  if (args.windows.segments.continues)
    sums = {sums.x + in_memory.x, sums.y + in_memory.y, sums.z + in_memory.z, sums.w + in_memory.w};
  in_memory = sums;
}

DEVICE bool stores_quickly(const Call &, const Args &, const Job &) { return true; }

// Adds the bias, and stores each window's columns wherever they lie. `scratch` is the warp's.
DEVICE void store_quickly(const Call &call, const Args &args, const Job &job, int wave, float *scratch,
                          float (&totals)[SUMS]) {
  static_assert(TILE_COLUMNS * (sizeof(Spot) + sizeof(float)) <= PATCH_FLOATS * sizeof(float), "the columns fit");
  const int lane = threadIdx.x % 32, row = job.row + wave * 128 + threadIdx.x / 32 * PATCH_ROWS;
  const int own = lane % 4 * 2, column = job.column + own, columns = args.n - column;
  const bool is_straight = args.windows.out.is_straight;
  if (row >= args.m) return;
  clear_masks(call, args, job, row, false);
  Spot *spots = (Spot *)scratch;
  float *biases = (float *)(spots + TILE_COLUMNS);
  if (call.c || !is_straight) {
    UNROLLED for (int j = lane; j < TILE_COLUMNS; j += 32) {
      if (call.c) biases[j] = *bias_at(call, args, job.matrix, job.column + j);
      if (!is_straight) spots[j] = job.column + j < args.n ? spot_of(args.windows.out.k, job.column + j) : NOWHERE;
    }
    __syncwarp();
  }
  if (call.c) {
    UNROLLED for (int i = 0; i < SUMS; ++i)
      totals[i] += biases[own + i / 4 * 8 + i % 2];
  }
  UNROLLED for (int h = 0; h < 2; ++h) {
    const int i = row + lane / 4 + 8 * h;
    if (i >= args.m) continue;
    const Spot first = spot_of_results(call, args, job.matrix, i);
    if (!is_straight) {
      UNROLLED for (int q = 0; q < SUMS / 2; ++q)
        store_at(args, first + spots[own + q / 2 * 8 + q % 2], totals[q / 2 * 4 + 2 * h + q % 2]);
      continue;
    }
    if (!is_in_result(args, first)) continue;
    char *out = address_of(first) + column * args.out.column;
    if (args.out.column == 4 && (u64)out % 8 == 0 && job.column + TILE_COLUMNS <= args.n) {
      UNROLLED for (int q = 0; q < SUMS / 4; ++q)
        *(float2 *)(out + 32 * q) = {totals[4 * q + 2 * h], totals[4 * q + 2 * h + 1]};
    } else {
      UNROLLED for (int q = 0; q < SUMS / 4; ++q, out += 8 * args.out.column) {
        if (8 * q < columns) *(float *)out = totals[4 * q + 2 * h];
        if (8 * q + 1 < columns) *(float *)(out + args.out.column) = totals[4 * q + 2 * h + 1];
      }
    }
  }
  __syncwarp();
}

DEVICE bool takes_pairs(const Call &, const Args &, const Job &) { return false; }

// The hooks with which packed.cu loads and stores a plain product's tiles.
#pragma once
#include "hopper/quick_finish.cuh"

using Hook = PlainHook;  // of the main loop

// Loads a job's steps with the copier that suits it. source(operand) gives an operand's Source.
template <class SourceOf>
DEVICE void load_job(Pipeline<Hook> &pipeline, const Call &call, const Args &args, Ring<STAGES> &ring, const Job &job,
                     SourceOf source) {
  pipeline.load(call, args, ring, job, source(args.a), source(args.b));
}

// Runs before a job's main loop. Fetching `c` to L2 pays only if that loop is short.
DEVICE void prefetch_c(const Call &call, const Args &args, const Job &job) {
  constexpr int LONGEST_K = 128, CACHE_LINE = 32;  // in floats
  const int row = job.row + threadIdx.x;
  if (args.k > LONGEST_K || call.c != call.out || args.c.column != 4) return;
  if (threadIdx.x >= TILE_ROWS || row >= args.m || job.column + TILE_COLUMNS > args.n) return;
  const float *from = (const float *)(call.c + offset_of(args, args.c, job.matrix, row, job.column));
  UNROLLED for (int j = 0; j < TILE_COLUMNS; j += CACHE_LINE)
    asm volatile("prefetch.global.L2 [%0];" ::"l"(from + j));
}

DEVICE void store_in_plane(const Args &, float4 &in_memory, float4 sums) { in_memory = sums; }

// Whether totals that need no epilogue can go straight to `out`.
DEVICE bool stores_quickly(const Call &call, const Args &args, const Job &job) {
  return !HAS_EPILOGUE && !call.c && args.out_type == FLOAT32 && args.out.column == 4 &&
         job.column + TILE_COLUMNS <= args.n;
}

DEVICE void store_quickly(const Call &call, const Args &args, const Job &job, int wave, float *,
                          const float (&totals)[SUMS]) {
  const int lane = threadIdx.x % 32, row = job.row + wave * 128 + threadIdx.x / 32 * PATCH_ROWS;
  if (row >= args.m) return;
  clear_masks(call, args, job, row);
  char *out = call.out + offset_of(args, args.out, job.matrix, row + lane / 4, job.column + lane % 4 * 2);
  UNROLLED for (int h = 0; h < 2; ++h, out += 8 * args.out.row) {
    if (row + lane / 4 + 8 * h >= args.m) break;
    if ((u64)out % 8 == 0) {
      UNROLLED for (int q = 0; q < SUMS / 4; ++q)
        *(float2 *)(out + 32 * q) = {totals[4 * q + 2 * h], totals[4 * q + 2 * h + 1]};
    } else {
      UNROLLED for (int i = 0; i < SUMS / 2; ++i)
        *(float *)(out + i / 2 * 32 + i % 2 * 4) = totals[i / 2 * 4 + 2 * h + i % 2];
    }
  }
}

// Whether an epilogue, or adding `c`, can work on pairs of floats: a whole tile, in arrays that are all FP32 with
// aligned rows.
DEVICE bool takes_pairs(const Call &call, const Args &args, const Job &job) {
  const auto suits = [&](const char *base, const Strides &strides, int type) {
    return !base || (type == FLOAT32 && strides.column == 4 &&
                     ((u64)base + batch_offset(args, strides, job.matrix) | strides.row) % 8 == 0);
  };
  const Epilogue &epilogue = args.epilogue;
  return (HAS_EPILOGUE || call.c) && job.row + TILE_ROWS <= args.m && job.column + TILE_COLUMNS <= args.n &&
         suits(call.out, args.out, args.out_type) && suits(call.c, args.c, args.c_type) &&
         suits(call.bias, epilogue.bias, epilogue.bias_type) &&
         suits(call.grad_at, epilogue.grad_at, epilogue.grad_at_type);
}

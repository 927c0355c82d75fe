// Finishing a warp's totals where they are, in registers, in the usual case: far from every limit of certify.cuh.
//
// The certificate is taken a row at a time, against the worst of the tile's columns, and the scales are undone in
// FP32. The results have the bits that certify.cuh would give them, and whatever does not qualify is left to it.
#pragma once
#include "finish/certify.cuh"
#include "hopper/main_loop.cuh"

// A factor as a float, or NaN unless that is exact, and the product of two such is sure to be a normal one.
DEVICE float moderate(double factor) {
  const float rounded = factor;
  return rounded == factor && fabsf(rounded) > 0x1p-63f && fabsf(rounded) < 0x1p63f ? rounded
                                                                                    : __int_as_float(0x7FFFFFFF);
}

DEVICE float least_or_nan(float x, float y) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(y));
  return x;
}

// Unscales the totals of each wave whose entries all pass, applies all of alpha but `late_alpha`, and returns a bit for
// each such wave. `scratch` is the warp's.
DEVICE u32 certify_quickly(const Call &call, const Args &args, const Job &job, float *scratch,
                           float (&totals)[WAVES][SUMS]) {
  const int lane = threadIdx.x % 32;
  const Scan *row_scans = scans_of<Scan>(call, args.a, job.matrix) + job.row + threadIdx.x / 32 * PATCH_ROWS + lane / 4;
  const Scan *column_scans = scans_of<Scan>(call, args.b, job.matrix) + job.column + lane;
  Scan rows[WAVES][2], columns[TILE_COLUMNS / 32];
  UNROLLED for (int i = 0; i < 2 * WAVES; ++i)
    rows[i / 2][i % 2] = row_scans[i / 2 * 128 + i % 2 * 8];
  UNROLLED for (int i = 0; i < TILE_COLUMNS / 32; ++i)
    columns[i] = column_scans[32 * i];

  u32 top = 0, lost = 0, widest = 0;  // as bits, in which NaN is the largest
  UNROLLED for (int i = 0; i < TILE_COLUMNS / 32; ++i) {
    top = max(top, __float_as_uint(columns[i].top));
    lost = max(lost, __float_as_uint(columns[i].lost));
    widest = max(widest, __float_as_uint(scratch[32 * i + lane] = moderate(columns[i].factor())));
  }
  const Scan worst = {__uint_as_float(__reduce_max_sync(ALL_LANES, top)),
                      __uint_as_float(__reduce_max_sync(ALL_LANES, lost))};
  // Times a row's top and factor, this exceeds its results. One that overflowed could no longer cancel with `c`.
  const float reach = 2.0f * args.k * worst.top * __uint_as_float(__reduce_max_sync(ALL_LANES, widest));
  __syncwarp();

  u32 passed = 0;
  const float alpha =
      !HAS_EPILOGUE && call.c ? __uint_as_float(__float_as_uint(call.alpha.real) & 0xFF800000) : call.alpha.real;
  UNROLLED for (int wave = 0; wave < WAVES; ++wave) {
    float least[2] = {3e38f, 3e38f};
    UNROLLED for (int i = 0; i < SUMS; ++i)
      least[i / 2 % 2] = least_or_nan(least[i / 2 % 2], fabsf(totals[wave][i]));
    const float factors[2] = {moderate(alpha * rows[wave][0].factor()), moderate(alpha * rows[wave][1].factor())};
    const bool passes = loss_bound(rows[wave][0], worst) <= least[0] && loss_bound(rows[wave][1], worst) <= least[1];
    const float most = reach * (rows[wave][0].top * fabsf(factors[0]) + rows[wave][1].top * fabsf(factors[1]));
    if (!__all_sync(ALL_LANES, passes && is_finite(most))) continue;
    passed |= 1 << wave;
    UNROLLED for (int i = 0; i < SUMS; i += 2) {
      const float2 pair = *(const float2 *)(scratch + i / 4 * 8 + lane % 4 * 2);
      totals[wave][i] *= factors[i / 2 % 2] * pair.x;
      totals[wave][i + 1] *= factors[i / 2 % 2] * pair.y;
    }
  }
  __syncwarp();
  return passed;
}

// Marks a warp's patches as passed. A tile that `is_whole` has all its columns in the result.
DEVICE void clear_masks(const Call &call, const Args &args, const Job &job, int row, bool is_whole = true) {
  u16 *masks = mask_at(call, args, job.matrix, row, job.column);
  UNROLLED for (int i = 0; i < TILE_COLUMNS / PATCH_COLUMNS; ++i) {
    if (is_whole || job.column + i * PATCH_COLUMNS < args.n) masks[32 * i + threadIdx.x % 32] = 0;
  }
}

// Writes 16 of a thread's totals, which with the warp's others make a patch.
DEVICE void spread_over_patch(float *patch, const float *totals) {
  float *own = patch + threadIdx.x % 32 / 4 * PATCH_STRIDE + threadIdx.x % 4 * 2;
  UNROLLED for (int i = 0; i < 8; ++i)
    *(float2 *)(own + i % 2 * 8 * PATCH_STRIDE + i / 2 * 8) = {totals[2 * i], totals[2 * i + 1]};
}

// Lane 8g + t reads row `first` + g, from column 4t on.
DEVICE float4 four_of_patch(const float *patch, int first) {
  const u32 lane = kept(threadIdx.x % 32);  // or else the address would take a register throughout the main loop
  return *(const float4 *)(patch + (first + lane / 8) * PATCH_STRIDE + threadIdx.x % 8 * 4);
}

// Leaves the additions to L2, so that nothing waits for a load. L2 flushes subnormals, which only a tiny total could
// show. The totals pass through the warp's `patch`, so that each request covers a whole line of the cache.
DEVICE bool add_in_memory(const char *to, i64 row_bytes, float *patch, const float (&totals)[SUMS]) {
  const int lane = threadIdx.x % 32;
  float least = 1;
  UNROLLED for (float total : totals)
    least = fminf(least, fabsf(total));
  if (((u64)to | row_bytes) % 16 || __any_sync(ALL_LANES, least < 0x1p-100f)) return false;
  to += lane / 8 * row_bytes + lane % 8 * 16;
  UNROLLED for (int first = 0; first < SUMS; first += 16, to += 4 * PATCH_COLUMNS) {
    spread_over_patch(patch, totals + first);
    __syncwarp();
    UNROLLED for (int r = 0; r < PATCH_ROWS; r += 4) {
      const float4 x = four_of_patch(patch, r);
      asm volatile("red.global.add.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(to + r * row_bytes), "f"(x.x), "f"(x.y),
                   "f"(x.z), "f"(x.w)
                   : "memory");
    }
    __syncwarp();
  }
  return true;
}

// out = late_alpha * totals + beta * c, with all of a wave's loads in flight together. If both scalars are powers of
// two, FP32 gives the bits that FP64 would.
DEVICE void add_pairs(const Call &call, const Args &args, const Job &job, int wave, float *patch,
                      const float (&totals)[SUMS]) {
  const int lane = threadIdx.x % 32, row = job.row + wave * 128 + threadIdx.x / 32 * PATCH_ROWS,
            column = job.column + lane % 4 * 2;
  const char *from = call.c + offset_of(args, args.c, job.matrix, row, job.column);
  const bool is_in_place = call.c == call.out && args.c.row == args.out.row && job.matrix == 0;
  clear_masks(call, args, job, row);
  if (is_in_place && late_alpha(call) == 1 && call.beta.real == 1 && add_in_memory(from, args.c.row, patch, totals))
    return;
  from += lane / 4 * args.c.row + lane % 4 * 8;
  float c[SUMS];
  UNROLLED for (int i = 0; i < SUMS; i += 2) {
    const float2 pair = *(const float2 *)(from + i / 2 % 2 * 8 * args.c.row + i / 4 * 32);
    c[i] = pair.x;
    c[i + 1] = pair.y;
  }
  const float alpha = late_alpha(call), beta = call.beta.real;
  if (alpha == 1 && significand(beta) == 1) {
    UNROLLED for (int i = 0; i < SUMS; ++i)
      c[i] = fmaf(beta, c[i], totals[i]);
  } else {
    UNROLLED for (int i = 0; i < SUMS; ++i)
      c[i] = fma(call.beta.real, (double)c[i], (double)alpha * totals[i]);
  }
  char *to = call.out + offset_of(args, args.out, job.matrix, row + lane / 4, column);
  UNROLLED for (int i = 0; i < SUMS; i += 2)
    *(float2 *)(to + i / 2 % 2 * 8 * args.out.row + i / 4 * 32) = {c[i], c[i + 1]};
}

// The epilogue, 64 columns of a wave at a time, in the layout that wgmma left. The totals move up to take their turn.
DEVICE void store_pairs(const Call &call, const Args &args, const Job &job, float (&totals)[WAVES][SUMS]) {
  constexpr int TURN = 32, ACROSS = SUMS / TURN;
  const int lane = threadIdx.x % 32, first_row = job.row + threadIdx.x / 32 * PATCH_ROWS;
  UNROLLED for (int wave = 0; wave < WAVES; ++wave)
    clear_masks(call, args, job, first_row + wave * 128);
  ROLLED for (int turn = 0; turn < WAVES * ACROSS; ++turn) {
    const int row = first_row + turn / ACROSS * 128 + lane / 4,
              column = job.column + turn % ACROSS * 2 * TURN + lane % 4 * 2;
    const auto pair_at = [&](const char *base, const Strides &strides, int half) {
      return (float2 *)(base + batch_offset(args, strides, job.matrix) + row * strides.row + 4ll * column +
                        half * 8 * strides.row);
    };
    float z[TURN];
    UNROLLED for (int i = 0; i < TURN; ++i)
      z[i] = totals[0][i];
    apply_epilogue_to(call, args, z, [&](float (&values)[TURN], const char *base, const Strides &strides, int) {
      const float2 *rows[2] = {pair_at(base, strides, 0), pair_at(base, strides, 1)};
      UNROLLED for (int i = 0; i < TURN / 2; ++i) {
        const float2 pair = rows[i % 2][i / 2 * 4];
        values[2 * i] = pair.x;
        values[2 * i + 1] = pair.y;
      }
    });
    float2 *rows[2] = {pair_at(call.out, args.out, 0), pair_at(call.out, args.out, 1)};
    UNROLLED for (int i = 0; i < TURN / 2; ++i)
      rows[i % 2][i / 2 * 4] = {z[2 * i], z[2 * i + 1]};
    UNROLLED for (int i = TURN; i < WAVES * SUMS; ++i)
      totals[(i - TURN) / SUMS][(i - TURN) % SUMS] = totals[i / SUMS][i % SUMS];
  }
}

// A warpgroup's two kinds of product of tiles from pack_heads.cu. Each is three fp16 products, the smallest first.
//
// Sum i of a thread is in row 8 (i / 2 % 2) + lane / 4 of its warp's 16, and in column
// 8 (i / 4) + 2 (lane % 4) + i % 2.
#pragma once
#include "attention/heads.cuh"
#include "common/pieces.cuh"
#include "hopper/warpgroup.cuh"

// These steps within a tile are in a descriptor's units of 16 bytes.
constexpr u32 NEXT_CHANNELS = 8;  // from one core matrix to the next
constexpr u32 LOW_PIECE = WIDTH;
constexpr u32 NEXT_ROWS = 2 * WIDTH;

// With no swizzle, a descriptor holds the steps between core matrices: along the summed axis, and along the other.
DEVICE u32 tile_start(u32 address, u32 summed_step) { return uniform((address & 0x3FFFF) >> 4 | summed_step << 16); }
DEVICE u64 tile_descriptor(u32 start, u32 other_step) { return (u64)other_step << 32 | start; }

#define DEFINE_ALONG_CHANNELS(count, shape, descriptors, flag)                                           \
  DEVICE void along_channels(float (&d)[count], u32 a, u32 b, int keep) {                                \
    asm volatile("{ .reg .pred keep; setp.ne.b32 keep, " flag ", 0; wgmma.mma_async.sync.aligned." shape \
                 "k16.f32.f16.f16 {" PLACES_##count "}, " descriptors ", keep, 1, 1, 0, 0; }"            \
                 : SUMS_##count("+f")                                                                    \
                 : "l"(tile_descriptor(a, NEXT_ROWS)), "l"(tile_descriptor(b, NEXT_ROWS)), "r"(keep));   \
  }
DEFINE_ALONG_CHANNELS(32, "m64n64", "%32, %33", "%34")
DEFINE_ALONG_CHANNELS(64, "m64n128", "%64, %65", "%66")

#define DEFINE_ALONG_ROWS(count, shape, operands, flag)                                                            \
  DEVICE void along_rows(float (&d)[count], const u32 *a, u32 b, int keep) {                                       \
    asm volatile("{ .reg .pred keep; setp.ne.b32 keep, " flag ", 0; wgmma.mma_async.sync.aligned." shape           \
                 "k16.f32.f16.f16 {" PLACES_##count "}, " operands ", keep, 1, 1, 1; }"                            \
                 : SUMS_##count("+f")                                                                              \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(tile_descriptor(b, NEXT_CHANNELS)), "r"(keep)); \
  }
DEFINE_ALONG_ROWS(16, "m64n32", "{%16, %17, %18, %19}, %20", "%21")
DEFINE_ALONG_ROWS(32, "m64n64", "{%32, %33, %34, %35}, %36", "%37")
DEFINE_ALONG_ROWS(48, "m64n96", "{%48, %49, %50, %51}, %52", "%53")
DEFINE_ALONG_ROWS(64, "m64n128", "{%64, %65, %66, %67}, %68", "%69")

using Scores = float[COLUMNS / 2];
using Sums = float[WIDTH / 2];

// Starts d = a * b^T. With the operands and `IS_SWAPPED` both changed, the terms keep their order, and d its bits.
template <bool IS_SWAPPED> DEVICE void start_scores(Scores &d, u32 a_address, u32 b_address) {
  const u32 a = tile_start(a_address, NEXT_CHANNELS);
  const u32 b = tile_start(b_address, NEXT_CHANNELS);
  wgmma_fence();
  UNROLLED for (int term = 0; term < 3; ++term) {
    UNROLLED for (int i = 0; i < WIDTH / 16; ++i) {
      const u32 step = 2 * i * NEXT_CHANNELS;
      along_channels(d, a + step + (term == IS_SWAPPED) * LOW_PIECE, b + step + (term == !IS_SWAPPED) * LOW_PIECE,
                     term || i);
    }
  }
  wgmma_commit();
}

// weights * b, for weights in registers. The sum starts from zero, because the tensor cores truncate.
struct WeightedSum {
  u32 high[COLUMNS / 4];
  u32 low[COLUMNS / 4];
  float unscale[2];
  Sums fresh;

  // Each row gets a scale of its own for this tile.
  DEVICE void split(const Scores &weights) {
    UNROLLED for (int h = 0; h < 2; ++h) {
      float largest[2] = {};
      UNROLLED for (int i = 0; i < COLUMNS / 4; ++i)
        largest[i % 2] = fmaxf(largest[i % 2], fabsf(weights[i / 2 * 4 + 2 * h + i % 2]));
      const u32 exponent = scaling_exponent(__float_as_uint(max_in_quad(fmaxf(largest[0], largest[1]))));
      const float scale = scale_of(exponent);
      unscale[h] = unscale_of(exponent);
      UNROLLED for (int i = h; i < COLUMNS / 4; i += 2) {
        float rest[] = {weights[2 * i] * scale, weights[2 * i + 1] * scale};
        high[i] = Fp16::take(rest);
        low[i] = Fp16::take(rest);
      }
    }
    pin(high);
    pin(low);
  }

  DEVICE void start(u32 b_address) {
    const u32 b = tile_start(b_address, NEXT_ROWS);
    wgmma_fence();
    UNROLLED for (int term = 0; term < 3; ++term) {
      UNROLLED for (int i = 0; i < COLUMNS / 16; ++i)
        along_rows(fresh, (term == 0 ? low : high) + 4 * i, b + 2 * i * NEXT_ROWS + (term == 1) * LOW_PIECE, term || i);
    }
    wgmma_commit();
  }

  // Adds the sum to the totals. The caller must have waited for its wgmma.
  DEVICE void add_to(Sums &totals) {
    pin(fresh);
    pin(high);
    pin(low);
    UNROLLED for (int i = 0; i < WIDTH / 2; ++i)
      totals[i] = fmaf(fresh[i], unscale[i / 2 % 2], totals[i]);
  }
};

// Splitting one step of a warp's 16 rows in registers, for half_packed.cu.
//
// Scaling     Each row is scaled anew in each step, so nothing is scanned beforehand, and the step's sums are unscaled
//             on their way to the total.
// Losses      A lane that finds one value below the floor counts all of its own in that step as lost.
// Infinities  They go to the low piece, and the rest of their step becomes signs, as in split.cuh.
// Parameters  Those of split.cuh; PIECES; FLOOR and LOSS_WEIGHT, for scaled values; UNSCALED_FLOOR and
//             UNSCALED_LOSS_WEIGHT, which cover underflow in the totals.
#pragma once
#include "common/split.cuh"
#include "hopper/streamed_job.cuh"

template <class Combine> DEVICE float over_row(float value, Combine combine) {
  value = combine(value, __shfl_xor_sync(ALL_LANES, value, 1));
  return combine(value, __shfl_xor_sync(ALL_LANES, value, 2));
}

struct Splitter {
  static constexpr int VALUES = STEP_K / 4;  // of a row, for each lane and step
  Range ranges[2] = {};                      // of rows g and g + 8, over the steps so far
  float values[2][VALUES];
  float unscale[2];

  DEVICE void scan() {
    float top[2] = {};
    u32 least[2] = {~0u, ~0u};
    UNROLLED for (int i = 0; i < 2 * VALUES; ++i) {
      top[i % 2] = larger_or_nan(top[i % 2], fabsf(values[i % 2][i / 2]));
      least[i % 2] = min(least[i % 2], rank_above_zero(values[i % 2][i / 2]));
    }
    UNROLLED for (int h = 0; h < 2; ++h)
      top[h] = over_row(top[h], larger_or_nan);
    if (!is_finite(larger_or_nan(top[0], top[1]))) {  // rare
      UNROLLED for (int h = 0; h < 2; ++h) {
        if (!isinf(top[h])) continue;
        UNROLLED for (float &x : values[h])
          x = x != 0 && is_finite(x) ? copysignf(1, x) : x;
        top[h] = 1;
        least[h] = ~0u;
      }
    }
    UNROLLED for (int h = 0; h < 2; ++h) {
      float loss = least[h] < rank_above_zero(power_of_two(UNSCALED_FLOOR)) ? VALUES * (float)UNSCALED_LOSS_WEIGHT : 0;
      unscale[h] = power_of_two(max((int)(__float_as_uint(top[h]) >> 23) - 126 - TOP, -126));
      if (least[h] < rank_above_zero(unscale[h] * power_of_two(FLOOR)))
        loss = fmaf(unscale[h], VALUES * (float)LOSS_WEIGHT, loss);
      ranges[h] = {larger_or_nan(ranges[h].top, top[h]), ranges[h].lost + loss};
    }
  }

  // Each piece of the q-th 32 bytes of k, as wgmma wants its first operand. Each word holds values four apart in k.
  DEVICE void split(int q, u32 (&words)[PIECES][4]) const {
    UNROLLED for (int i = 0; i < 4; ++i) {
      const float scale = __uint_as_float((254u << 23) - __float_as_uint(unscale[i % 2]));
      float rest[FORMAT::PER_WORD];
      UNROLLED for (int v = 0; v < FORMAT::PER_WORD; ++v)
        rest[v] = values[i % 2][(2 * q + i / 2) * FORMAT::PER_WORD + v] * scale;
      UNROLLED for (int piece = 0; piece < PIECES; ++piece)
        words[piece][i] = piece ? take_piece(piece, rest) : FORMAT::take<true>(rest);
    }
  }

  DEVICE void record(Range *fragment) const {
    UNROLLED for (int h = 0; h < 2; ++h) {
      const Range row = {over_row(ranges[h].top, larger_or_nan),
                         over_row(ranges[h].lost, [](float x, float y) { return x + y; })};
      if (threadIdx.x % 4 == 0) fragment[threadIdx.x % 32 / 4 + 8 * h] = row;
    }
  }
};

// Cutting scaled values into a scheme's pieces, a 32-bit word at a time.
//
// Parameters  FORMAT; GAINS, one for each piece; TOP, from the scheme's range.
#pragma once
#include "common/pieces.cuh"

// The power of two that brings a row's largest magnitude, given as bits, to just under 2^TOP. It may not be a float.
struct Scale {
  int shift;
  float halves[2];

  Scale() = default;

  DEVICE explicit Scale(u32 largest) {
    int exponent;
    frexpf(__uint_as_float(largest), &exponent);
    shift = largest < INFINITY_BITS ? TOP - exponent : 0;
    halves[0] = power_of_two(shift / 2);
    halves[1] = power_of_two(shift - shift / 2);
  }

  DEVICE float operator()(float value) const { return value * halves[0] * halves[1]; }
};

// The ratio of a piece's gain to that of the piece before.
DEVICE constexpr float gain_step(int piece) {
  constexpr float gains[] = {1, GAINS};
  return gains[piece + 1] / gains[piece];
}

// One piece of PER_WORD values, of which `rest` holds what the earlier pieces left.
DEVICE u32 take_piece(int piece, float *rest) {
  UNROLLED for (int i = 0; i < FORMAT::PER_WORD && gain_step(piece) != 1; ++i)
    rest[i] *= gain_step(piece);
  return FORMAT::take(rest);
}

// Takes one piece in a row that holds an infinity. None of the row's entries is finite, so the first piece holds only
// signs. The infinity goes in the last piece, which meets only first pieces: against a low piece it could take the
// wrong sign.
template <int COUNT> DEVICE u32 take_signs(int piece, const float *values) {
  float kept[FORMAT::PER_WORD];
  UNROLLED for (int i = 0; i < FORMAT::PER_WORD; ++i) {
    const float x = values[i];
    kept[i] = piece == COUNT - 1 && !is_finite(x) ? x : piece == 0 && x != 0 ? copysignf(1, x) : 0;
  }
  return FORMAT::take(kept);
}

// The narrow formats. `take` rounds the values of one 32-bit word, and leaves what remains of each in its place.
#pragma once
#include "common/common.cuh"

struct Int8 {};  // pack_integers.cu cuts these

struct Fp16 {
  static constexpr int PER_WORD = 2;

  // With SATURATES, the piece stays finite, and an infinity remains for the next one.
  template <bool SATURATES = false> static DEVICE u32 take(float *rest) {
    u32 word;
    float x, y;
    if constexpr (SATURATES) {
      asm("cvt.rn.satfinite.f16x2.f32 %0, %2, %1;" : "=r"(word) : "f"(rest[0]), "f"(rest[1]));
    } else {
      asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(word) : "f"(rest[0]), "f"(rest[1]));
    }
    asm("{ .reg .b16 x, y; mov.b32 {x, y}, %2; cvt.f32.f16 %0, x; cvt.f32.f16 %1, y; }" : "=f"(x), "=f"(y) : "r"(word));
    rest[0] -= x;
    rest[1] -= y;
    return word;
  }
};

struct Bf16 {
  static constexpr int PER_WORD = 2;

  static DEVICE u32 take(float *rest) {
    u32 word;
    asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(word) : "f"(rest[0]), "f"(rest[1]));
    rest[0] -= __uint_as_float(word << 16);
    rest[1] -= __uint_as_float(word & 0xFFFF0000);
    return word;
  }
};

struct Tf32 {
  static constexpr int PER_WORD = 1;

  static DEVICE u32 take(float *rest) {
    u32 word;
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(word) : "f"(rest[0]));
    rest[0] -= __uint_as_float(word);
    return word;
  }

  // Veltkamp's split, on the FP32 units, which are twice as fast as the integer ones. It overflows from 2^115 on.
  // What remains has at most 13 bits, so wgmma, which ignores all but 11, loses at most 3u of the value.
  static DEVICE u32 take_by_multiplying(float &rest) {
    const float high = fmaf(rest, -8192, rest * 8193);
    rest -= high;
    return __float_as_uint(high);
  }
};

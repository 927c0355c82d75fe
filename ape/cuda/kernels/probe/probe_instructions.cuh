// The tensor instructions that the probe measures. Each covers 32 bytes of k, with A in four registers a thread:
// the first two hold word `lane % 4` of two rows, and the others the word four further on.
#pragma once
#include "hopper/warpgroup.cuh"

struct Fp16 {
  using Sum = float;
};
struct Bf16 {
  using Sum = float;
};
struct Tf32 {
  using Sum = float;
};
struct Int8 {
  using Sum = int;
};

#define A_WORDS "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3])

// d += a * b^T for a warp: 16 rows by 8 columns.
#define DEFINE_MMA(Type, kind, instruction)                                                                         \
  DEVICE void mma(Type, Type::Sum(&d)[4], const u32(&a)[4], const u32(&b)[2]) {                                     \
    asm volatile("mma.sync.aligned." instruction " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
                 : FOUR(kind, 0)                                                                                    \
                 : A_WORDS, "r"(b[0]), "r"(b[1]));                                                                  \
  }

DEFINE_MMA(Fp16, "+f", "m16n8k16.row.col.f32.f16.f16.f32")
DEFINE_MMA(Bf16, "+f", "m16n8k16.row.col.f32.bf16.bf16.f32")
DEFINE_MMA(Tf32, "+f", "m16n8k8.row.col.f32.tf32.tf32.f32")
DEFINE_MMA(Int8, "+r", "m16n8k32.row.col.s32.s8.s8.s32")

#if WGMMA
#define WGMMA_TEXT(instruction) \
  "{ .reg .pred keep; setp.eq.b32 keep, 0, 0; wgmma.mma_async.sync.aligned." instruction "; }"

// d += a * b^T for a warpgroup: 64 rows by 8 or by 128 columns. `b` describes a tile in shared memory.
#define DEFINE_WGMMA(Type, kind, types, options)                                                         \
  DEVICE void wgmma(Type, Type::Sum(&d)[4], const u32(&a)[4], u64 b) {                                   \
    asm volatile(WGMMA_TEXT("m64n8" types " {%0, %1, %2, %3}, {%4, %5, %6, %7}, %8, keep" options)       \
                 : FOUR(kind, 0)                                                                         \
                 : A_WORDS, "l"(b));                                                                     \
  }                                                                                                      \
  DEVICE void wgmma(Type, Type::Sum(&d)[64], const u32(&a)[4], u64 b) {                                  \
    asm volatile(WGMMA_TEXT("m64n128" types " {" PLACES_64 "}, {%64, %65, %66, %67}, %68, keep" options) \
                 : SUMS_64(kind)                                                                         \
                 : A_WORDS, "l"(b));                                                                     \
  }

DEFINE_WGMMA(Fp16, "+f", "k16.f32.f16.f16", ", 1, 1, 0")
DEFINE_WGMMA(Bf16, "+f", "k16.f32.bf16.bf16", ", 1, 1, 0")
DEFINE_WGMMA(Tf32, "+f", "k8.f32.tf32.tf32", ", 1, 1")
DEFINE_WGMMA(Int8, "+r", "k32.s32.s8.s8", "")

// The descriptor of a k-major tile. Distances are in bytes: between the halves of k, and between groups of eight rows.
DEVICE u64 describe(const void *tile, u64 along_k, u64 along_rows, u64 swizzle) {
  return swizzle << 62 | along_rows / 16 << 32 | along_k / 16 << 16 | (shared_address(tile) & 0x3FFFF) / 16;
}
#endif

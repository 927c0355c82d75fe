// Hopper's warpgroup multiply-add: 64 rows by 16 to 128 columns, over 32 bytes of k.
#pragma once
#include "common/pieces.cuh"
#include "hopper/warpgroup.cuh"

struct Term {
  int a;
  int b;
  float weight;
};

// The kernel's dynamic shared memory, which starts with its tiles. The swizzle works on addresses, so they are aligned.
template <class Shared> DEVICE Shared &aligned_shared_memory() {
  extern __shared__ char memory[];
  return *(Shared *)(memory + (-shared_address(memory) & 1023));
}

// A k-major tile of 64-byte lines in the 64-byte swizzle, with 512 bytes between groups of eight rows. Only the
// descriptor's low word varies, and it counts 16 bytes.
DEVICE u32 descriptor(u32 address) { return (address & 0x3FFFF) >> 4 | 1 << 16; }
DEVICE u64 widened(u32 low_word) { return 2ull << 62 | 32ull << 32 | low_word; }

// d = a * b^T, plus d if `keep`.
#define DEFINE_WGMMA(Format, Sum, kind, count, instruction, options, descriptors, flag)                        \
  DEVICE void wgmma(Format, Sum(&d)[count], u32 a, u32 b, int keep) {                                          \
    asm volatile("{ .reg .pred keep; setp.ne.b32 keep, " flag ", 0; wgmma.mma_async.sync.aligned." instruction \
                 " {" PLACES_##count "}, " descriptors ", keep" options "; }"                                  \
                 : SUMS_##count(kind)                                                                          \
                 : "l"(widened(a)), "l"(widened(b)), "r"(keep));                                               \
  }
#define DEFINE_WIDTHS(Format, Sum, kind, types, options)                          \
  DEFINE_WGMMA(Format, Sum, kind, 32, "m64n64" types, options, "%32, %33", "%34") \
  DEFINE_WGMMA(Format, Sum, kind, 64, "m64n128" types, options, "%64, %65", "%66")

DEFINE_WIDTHS(Fp16, float, "+f", "k16.f32.f16.f16", ", 1, 1, 0, 0")
DEFINE_WIDTHS(Bf16, float, "+f", "k16.f32.bf16.bf16", ", 1, 1, 0, 0")
DEFINE_WIDTHS(Tf32, float, "+f", "k8.f32.tf32.tf32", ", 1, 1")
DEFINE_WIDTHS(Int8, int, "+r", "k32.s32.s8.s8", "")

// d = a * b^T, plus d if `keep`, with `a` in registers.
#define DEFINE_FROM_REGISTERS(Format, count, instruction, options, operands, flag)                             \
  DEVICE void wgmma(Format, float (&d)[count], const u32(&a)[4], u32 b, int keep) {                            \
    asm volatile("{ .reg .pred keep; setp.ne.b32 keep, " flag ", 0; wgmma.mma_async.sync.aligned." instruction \
                 " {" PLACES_##count "}, " operands ", keep" options "; }"                                     \
                 : SUMS_##count("+f")                                                                          \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(widened(b)), "r"(keep));                    \
  }
#define DEFINE_NARROW_WIDTHS(Format, types, options)                                             \
  DEFINE_FROM_REGISTERS(Format, 8, "m64n16" types, options, "{%8, %9, %10, %11}, %12", "%13")    \
  DEFINE_FROM_REGISTERS(Format, 16, "m64n32" types, options, "{%16, %17, %18, %19}, %20", "%21") \
  DEFINE_FROM_REGISTERS(Format, 24, "m64n48" types, options, "{%24, %25, %26, %27}, %28", "%29") \
  DEFINE_FROM_REGISTERS(Format, 32, "m64n64" types, options, "{%32, %33, %34, %35}, %36", "%37")

DEFINE_NARROW_WIDTHS(Fp16, "k16.f32.f16.f16", ", 1, 1, 0")
DEFINE_FROM_REGISTERS(Fp16, 40, "m64n80k16.f32.f16.f16", ", 1, 1, 0", "{%40, %41, %42, %43}, %44", "%45")
DEFINE_NARROW_WIDTHS(Tf32, "k8.f32.tf32.tf32", ", 1, 1")
DEFINE_FROM_REGISTERS(Tf32, 64, "m64n128k8.f32.tf32.tf32", ", 1, 1", "{%64, %65, %66, %67}, %68", "%69")

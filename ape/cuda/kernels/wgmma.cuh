// Hopper's warpgroup multiply-add: 64 rows by 16 to 128 columns, over 32 bytes of k.
#pragma once
#include "pieces.cuh"

struct Term {
  int a;
  int b;
};

// The kernel's dynamic shared memory, which starts with its tiles. The swizzle works on addresses, so they are aligned.
template <class Shared> DEVICE Shared &aligned_shared_memory() {
  extern __shared__ char memory[];
  return *(Shared *)(memory + (-shared_address(memory) & 1023));
}

// Ordinary stores to shared memory need this before wgmma may read them.
DEVICE void show_to_tensor_cores() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// A k-major tile of 64-byte lines in the 64-byte swizzle, with 512 bytes between groups of eight rows. Only the
// descriptor's low word varies, and it counts 16 bytes.
DEVICE u32 descriptor(u32 address) { return (address & 0x3FFFF) >> 4 | 1 << 16; }
DEVICE u64 widened(u32 low_word) { return 2ull << 62 | 32ull << 32 | low_word; }

DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int PENDING> DEVICE void wgmma_wait() { asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory"); }

// Keeps the compiler from moving uses of registers across the asynchronous instructions that own them.
template <int N> DEVICE void pin(float (&registers)[N]) {
  UNROLLED for (int i = 0; i < N; ++i) asm volatile("" : "+f"(registers[i])::"memory");
}

template <class Word, int N> DEVICE void pin(Word (&registers)[N]) {
  UNROLLED for (int i = 0; i < N; ++i) asm volatile("" : "+r"(registers[i])::"memory");
}

#define PLACES_8 "%0, %1, %2, %3, %4, %5, %6, %7"
#define PLACES_16 PLACES_8 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define PLACES_24 PLACES_16 ", %16, %17, %18, %19, %20, %21, %22, %23"
#define PLACES_32 PLACES_24 ", %24, %25, %26, %27, %28, %29, %30, %31"
#define PLACES_64 \
  PLACES_32 ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, " \
  "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"

#define FOUR(kind, i) kind(d[i]), kind(d[i + 1]), kind(d[i + 2]), kind(d[i + 3])
#define SIXTEEN(kind, i) FOUR(kind, i), FOUR(kind, i + 4), FOUR(kind, i + 8), FOUR(kind, i + 12)
#define SUMS_8(kind) FOUR(kind, 0), FOUR(kind, 4)
#define SUMS_16(kind) SIXTEEN(kind, 0)
#define SUMS_24(kind) SUMS_16(kind), FOUR(kind, 16), FOUR(kind, 20)
#define SUMS_32(kind) SUMS_16(kind), SIXTEEN(kind, 16)
#define SUMS_64(kind) SUMS_32(kind), SIXTEEN(kind, 32), SIXTEEN(kind, 48)

// d = a * b^T, plus d if `keep`.
#define DEFINE_WGMMA(Format, Sum, kind, count, instruction, options, descriptors, flag)                        \
  DEVICE void wgmma(Format, Sum (&d)[count], u32 a, u32 b, int keep) {                                         \
    asm volatile("{ .reg .pred keep; setp.ne.b32 keep, " flag ", 0; wgmma.mma_async.sync.aligned." instruction \
                 " {" PLACES_##count "}, " descriptors ", keep" options "; }"                                   \
                 : SUMS_##count(kind) : "l"(widened(a)), "l"(widened(b)), "r"(keep));                          \
  }
#define DEFINE_WIDTHS(Format, Sum, kind, types, options)                      \
  DEFINE_WGMMA(Format, Sum, kind, 32, "m64n64" types, options, "%32, %33", "%34") \
  DEFINE_WGMMA(Format, Sum, kind, 64, "m64n128" types, options, "%64, %65", "%66")

DEFINE_WIDTHS(Fp16, float, "+f", "k16.f32.f16.f16", ", 1, 1, 0, 0")
DEFINE_WIDTHS(Bf16, float, "+f", "k16.f32.bf16.bf16", ", 1, 1, 0, 0")
DEFINE_WIDTHS(Tf32, float, "+f", "k8.f32.tf32.tf32", ", 1, 1")
DEFINE_WIDTHS(Int8, int, "+r", "k32.s32.s8.s8", "")

// The same, with `a` in registers.
#define DEFINE_FROM_REGISTERS(count, shape, operands, flag)                                                             \
  DEVICE void wgmma(Tf32, float (&d)[count], const u32 (&a)[4], u32 b, int keep) {                                      \
    asm volatile("{ .reg .pred keep; setp.ne.b32 keep, " flag ", 0; wgmma.mma_async.sync.aligned." shape ".f32.tf32.tf32" \
                 " {" PLACES_##count "}, " operands ", keep, 1, 1; }"                                                   \
                 : SUMS_##count("+f") : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(widened(b)), "r"(keep));        \
  }

DEFINE_FROM_REGISTERS(8, "m64n16k8", "{%8, %9, %10, %11}, %12", "%13")
DEFINE_FROM_REGISTERS(16, "m64n32k8", "{%16, %17, %18, %19}, %20", "%21")
DEFINE_FROM_REGISTERS(24, "m64n48k8", "{%24, %25, %26, %27}, %28", "%29")
DEFINE_FROM_REGISTERS(32, "m64n64k8", "{%32, %33, %34, %35}, %36", "%37")
DEFINE_FROM_REGISTERS(64, "m64n128k8", "{%64, %65, %66, %67}, %68", "%69")

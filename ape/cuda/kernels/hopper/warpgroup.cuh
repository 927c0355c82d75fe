// What surrounds a wgmma of any shape: its fences and waits, and the lists of its registers, which are named `d`.
#pragma once
#include "common/common.cuh"

// Ordinary stores to shared memory need this before wgmma may read them.
DEVICE void show_to_tensor_cores() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int PENDING> DEVICE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

// Keeps the compiler from moving uses of registers across the asynchronous instructions that own them.
template <int N> DEVICE void pin(float (&registers)[N]) {
  UNROLLED for (int i = 0; i < N; ++i)
    asm volatile("" : "+f"(registers[i])::"memory");
}

template <class Word, int N> DEVICE void pin(Word (&registers)[N]) {
  UNROLLED for (int i = 0; i < N; ++i)
    asm volatile("" : "+r"(registers[i])::"memory");
}

#define PLACES_8 "%0, %1, %2, %3, %4, %5, %6, %7"
#define PLACES_16 PLACES_8 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define PLACES_24 PLACES_16 ", %16, %17, %18, %19, %20, %21, %22, %23"
#define PLACES_32 PLACES_24 ", %24, %25, %26, %27, %28, %29, %30, %31"
#define PLACES_40 PLACES_32 ", %32, %33, %34, %35, %36, %37, %38, %39"
#define PLACES_48 PLACES_40 ", %40, %41, %42, %43, %44, %45, %46, %47"
#define PLACES_64 PLACES_48 ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"

#define FOUR(kind, i) kind(d[i]), kind(d[i + 1]), kind(d[i + 2]), kind(d[i + 3])
#define SIXTEEN(kind, i) FOUR(kind, i), FOUR(kind, i + 4), FOUR(kind, i + 8), FOUR(kind, i + 12)
#define SUMS_8(kind) FOUR(kind, 0), FOUR(kind, 4)
#define SUMS_16(kind) SIXTEEN(kind, 0)
#define SUMS_24(kind) SUMS_16(kind), FOUR(kind, 16), FOUR(kind, 20)
#define SUMS_32(kind) SUMS_16(kind), SIXTEEN(kind, 16)
#define SUMS_40(kind) SUMS_32(kind), FOUR(kind, 32), FOUR(kind, 36)
#define SUMS_48(kind) SUMS_32(kind), SIXTEEN(kind, 32)
#define SUMS_64(kind) SUMS_48(kind), SIXTEEN(kind, 48)

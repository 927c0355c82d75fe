// What every kernel uses. NVRTC compiles these files with no system headers.
#pragma once

using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using i64 = long long;

#define DEVICE __device__ __forceinline__
#define UNROLLED _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")
#define KERNEL_ARGUMENTS const __grid_constant__ Call call, const __grid_constant__ Args args

constexpr u32 ALL_LANES = ~0u;
constexpr u32 INFINITY_BITS = 0x7F800000;
#define INFINITY __uint_as_float(INFINITY_BITS)

DEVICE int ceil_div(int x, int unit) { return (x + unit - 1) / unit; }
DEVICE u32 shared_address(const void *p) { return (u32)__cvta_generic_to_shared(p); }
DEVICE float power_of_two(int exponent) { return __int_as_float((127 + exponent) << 23); }
DEVICE bool is_finite(float x) { return fabsf(x) < INFINITY; }

DEVICE float larger_or_nan(float x, float y) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(y));
  return x;
}

DEVICE float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// Tells the compiler that a value is the same across the warp, so that it may use the uniform registers.
template <class T> DEVICE T uniform(T value) { return __shfl_sync(ALL_LANES, value, 0); }

// Keeps a value in a register. The compiler would derive a shared address again at each use, from special registers
// that are slow to read, and in the main loop that leaves the tensor cores waiting.
DEVICE u32 kept(u32 value) { return __shfl_sync(ALL_LANES, value, threadIdx.x % 32); }

template <class T> DEVICE T sum_over_warp(T sum) {
  UNROLLED for (int bit = 16; bit; bit /= 2)
    sum += __shfl_xor_sync(ALL_LANES, sum, bit);
  return sum;
}

DEVICE u32 load_shared(u32 address) {
  u32 value;
  asm volatile("ld.shared.u32 %0, [%1];" : "=r"(value) : "r"(address) : "memory");
  return value;
}

// From Hopper on, a kernel may start while its predecessor in the stream still runs. Every thread must call this
// before it touches global memory, and before it exits, so that finishing implies that the predecessor has too.
DEVICE void grid_dependency_wait() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

#if __CUDA_ARCH__ >= 900
// Orders shared memory only, where the compiler can say so: a full release also waits for stores to global memory.
// __syncthreads is no substitute for the fence, as it lets a write be still on its way when another block reads.
DEVICE void cluster_arrive() {
#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1208
  asm volatile("fence.release.sync_restrict::shared::cta.cluster; barrier.cluster.arrive.relaxed;" ::: "memory");
#else
  asm volatile("barrier.cluster.arrive;" ::: "memory");
#endif
}

DEVICE void cluster_wait() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

DEVICE void cluster_sync() {
  cluster_arrive();
  cluster_wait();
}

// A cluster barrier for a thread with no writes to publish.
DEVICE void cluster_meet() { asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory"); }

// Maps a shared address to its counterpart in another block of the cluster.
DEVICE u32 in_block(u32 address, int block) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(block));
  return address;
}

// A shared variable's value in another block of the cluster.
DEVICE u32 load_from_block(const u32 &variable, int block) {
  u32 value;
  asm volatile("{ .reg .b32 at; mapa.shared::cluster.u32 at, %1, %2; ld.shared::cluster.u32 %0, [at]; }"
               : "=r"(value)
               : "r"(shared_address(&variable)), "r"(block)
               : "memory");
  return value;
}

DEVICE u64 load_from_block(const u64 &variable, int block) {
  u64 value;
  asm volatile("{ .reg .b32 at; mapa.shared::cluster.u32 at, %1, %2; ld.shared::cluster.u64 %0, [at]; }"
               : "=l"(value)
               : "r"(shared_address(&variable)), "r"(block)
               : "memory");
  return value;
}

DEVICE float4 load_from_block(const float4 &variable, int block) {
  float4 value;
  asm volatile(
      "{ .reg .b32 at; mapa.shared::cluster.u32 at, %4, %5; ld.shared::cluster.v4.f32 {%0, %1, %2, %3}, [at]; }"
      : "=f"(value.x), "=f"(value.y), "=f"(value.z), "=f"(value.w)
      : "r"(shared_address(&variable)), "r"(block)
      : "memory");
  return value;
}
#endif

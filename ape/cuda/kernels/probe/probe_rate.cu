// Multiply-adds of one type and nothing else, on operands that stay in registers or shared memory.
//
// Input       WORDS words of random values of the type. Successive instructions take different ones.
// Output      Each thread's total, which only keeps the work from being optimised away.
// Parameters  TYPE, WGMMA, THREADS, WORDS, and PER_ROUND: the multiply-adds of one thread in one round.
#include "common/doubles.cuh"
#include "probe/probe_instructions.cuh"

struct Fp32 {};
struct Fp64 {};

template <class Value, int N> DEVICE void fill(Value (&values)[N], const u32 *random, int which) {
  constexpr int COUNT = WORDS * 4 / sizeof(Value);
  UNROLLED for (int i = 0; i < N; ++i)
    values[i] = ((const Value *)random)[(threadIdx.x * 29 + which * N + i) % COUNT];
}

template <class Sum, int N> DEVICE Sum total(const Sum (&sums)[N]) {
  Sum all = 0;
  UNROLLED for (int i = 0; i < N; ++i)
    all += sums[i];
  return all;
}

template <class Sum, int N> DEVICE Sum total(const Sum (&sums)[N][4]) {
  Sum all = 0;
  UNROLLED for (int i = 0; i < N; ++i)
    all += total(sums[i]);
  return all;
}

template <class Type> constexpr int DEPTH = 16;
template <> constexpr int DEPTH<Tf32> = 8;
template <> constexpr int DEPTH<Int8> = 32;

#if WGMMA
template <class Type> DEVICE double multiply(Type type, const u32 *random, int rounds) {
  constexpr int TILES = 4, TILE_WORDS = 128 * 16;  // 128 columns by 64 bytes, for two instructions
  static_assert(PER_ROUND == 2 * TILES * 64 * DEPTH<Type> && TILES * TILE_WORDS <= WORDS);
  __shared__ __align__(1024) u32 tiles[TILES * TILE_WORDS];
  for (int i = threadIdx.x; i < TILES * TILE_WORDS; i += THREADS) tiles[i] = random[i];
  show_to_tensor_cores();
  __syncthreads();
  u32 a[4][4];
  UNROLLED for (int i = 0; i < 4; ++i) {
    fill(a[i], random, i);
    pin(a[i]);
  }
  typename Type::Sum sums[64] = {};
  pin(sums);
  ROLLED for (int round = 0; round < rounds; ++round) {
    wgmma_fence();
    UNROLLED for (int i = 0; i < 2 * TILES; ++i) {
      wgmma(type, sums, a[i % 4], describe(tiles + i / 2 * TILE_WORDS + i % 2 * 8, 16, 512, 2));
    }
    wgmma_commit();
    wgmma_wait<0>();  // meanwhile the other warpgroups keep the tensor cores busy
    pin(sums);
  }
  return total(sums);
}
#else
template <class Type> DEVICE double multiply(Type type, const u32 *random, int rounds) {
  static_assert(PER_ROUND == 8 * 16 * 4 * DEPTH<Type>);
  u32 a[4][4], b[4][2];
  UNROLLED for (int i = 0; i < 4; ++i) {
    fill(a[i], random, i);
    fill(b[i], random, 8 + i);
  }
  typename Type::Sum sums[16][4] = {};
  ROLLED for (int round = 0; round < rounds; ++round) {
    UNROLLED for (int i = 0; i < 8 * 16; ++i)
      mma(type, sums[i % 16], a[i / 4 % 4], b[i % 4]);
  }
  return total(sums);
}
#endif

DEVICE double multiply(Fp64, const u32 *random, int rounds) {
  double a[2][2], b[4], sums[8][4] = {};
  fill(a[0], random, 0);
  fill(a[1], random, 1);
  fill(b, random, 1);
  ROLLED for (int round = 0; round < rounds; ++round) {
    UNROLLED for (int i = 0; i < PER_ROUND / 16; ++i)
      multiply_add(sums[i % 8], a[i / 4 % 2], b[i % 4]);
  }
  return total(sums);
}

DEVICE double multiply(Fp32, const u32 *random, int rounds) {
  float a[8], b[8], sums[64] = {};
  fill(a, random, 0);
  fill(b, random, 1);
  ROLLED for (int round = 0; round < rounds; ++round) {
    UNROLLED for (int i = 0; i < PER_ROUND; ++i)
      sums[i % 64] = fmaf(a[i / 8 % 8], b[i % 8], sums[i % 64]);
  }
  return total(sums);
}

extern "C" __global__ void __launch_bounds__(THREADS, 1) probe_rate(const u32 *random, double *totals, i64 rounds) {
  totals[blockIdx.x * THREADS + threadIdx.x] = multiply(TYPE(), random, rounds);
}

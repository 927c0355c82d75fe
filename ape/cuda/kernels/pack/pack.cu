// Scan, scale and split both float operands.
//
// Input       A and B as the caller holds them. strips.cuh has the walk.
// Output      For each row, a Scan, and its pieces as 64-byte lines, padded with zeros to whole lines and tiles.
// Parameters  FORMAT and BLEND; TOP and LOSS_WEIGHT, from the scheme's range; A_SIDE and B_SIDE, the arguments of Side.
// Order       Statistics are combined as integers, so that they do not depend on strides or timing.
#include "common/elements.cuh"
#include "common/failure_counts.cuh"
#include "common/pieces.cuh"
#include "common/scan.cuh"
#include "pack/strips.cuh"

constexpr int VALUES = 4 * FORMAT::PER_WORD;
constexpr int NORM_BITS = 8;  // fraction bits of the sum of squares, in units of the range's top squared

struct Totals {
  u32 largest;  // the bits of a magnitude, in which NaN is above infinity
  u32 lost;
  u32 squares;
};

template <bool NARROW> struct Stored {
  using Element = float;
};

template <> struct Stored<true> {
  using Element = u16;
};

// An operand's type, its number of pieces, and the exponent below which its scaled values count as lost.
template <int TYPE_, int PIECES_, int FLOOR_> struct Side : Stored<(TYPE_ & 15) == 2> {
  static constexpr int TYPE = TYPE_, PIECES = PIECES_, FLOOR = FLOOR_;
};

template <class S, class Element>
DEVICE void pack_strip(const Call &call, const Args &args, const Strip<Element, VALUES> &strip, Totals &totals) {
  const auto larger = [](u32 x, u32 y) { return max(x, y); };
  const auto plus = [](u32 x, u32 y) { return x + y; };

  u32 largest = 0;
  strip.template for_each_line<32 / VALUES>(false, [&](Element (&values)[VALUES], int) {
    UNROLLED for (int i = 0; i < VALUES; ++i) largest = max(largest, __float_as_uint(as_float(values[i], S::TYPE)) & 0x7FFFFFFF);
  });
  if (strip.combine_in_warp(largest, larger)) atomicMax(&totals.largest, largest);
  strip.sync_cluster();
  largest = strip.combine_in_cluster(totals.largest, larger);

  const bool finite = largest < INFINITY_BITS;
  int exponent;
  frexpf(__uint_as_float(largest), &exponent);
  const int shift = finite ? TOP - exponent : 0;
  const float scale[2] = {power_of_two(shift / 2), power_of_two(shift - shift / 2)};  // 2^shift may not be a float

  u32 lost = 0, squares = 0;
  char *target = strip.target(call, args);
  strip.template for_each_line<16 / VALUES>(true, [&](Element (&stored)[VALUES], int line) {
    float sum = 0, scaled[VALUES], values[VALUES];
    UNROLLED for (int i = 0; i < VALUES; ++i) {
      const float value = as_float(stored[i], S::TYPE);
      values[i] = scaled[i] = value * scale[0] * scale[1];
      lost += value != 0 && fabsf(scaled[i]) < power_of_two(S::FLOOR);
      sum = fmaf(scaled[i], scaled[i], sum);
    }
    squares += __float2uint_rn(sum * power_of_two(NORM_BITS - 2 * TOP));
    char *to = target + line * strip.x.line_bytes;
    UNROLLED for (int piece = 0; piece < S::PIECES; ++piece, to += strip.x.piece_bytes) {
      u32 words[4];
      UNROLLED for (int i = 0; i < 4; ++i) words[i] = FORMAT::take(values + i * FORMAT::PER_WORD);
      *(uint4 *)to = {words[0], words[1], words[2], words[3]};
      if (BLEND) {
        UNROLLED for (int i = 0; i < VALUES; ++i) values[i] = fmaf(values[i], BLEND - 1, scaled[i]) * (blockIdx.y ? 1 : 1.f / (BLEND - 1));
      }
    }
  });
  strip.combine_in_warp(lost, plus);
  if (strip.combine_in_warp(squares, plus)) {
    atomicAdd(&totals.lost, lost);
    atomicAdd(&totals.squares, squares);
  }
  strip.sync_cluster();

  if (strip.is_recorder()) {
    lost = finite ? strip.combine_in_cluster(totals.lost, plus) : 0;
    squares = strip.combine_in_cluster(totals.squares, plus);
    Scan scan;
    scan.top = largest == INFINITY_BITS ? 1 : __uint_as_float(largest) * scale[0] * scale[1];
    scan.lost = args.strict && lost ? power_of_two(127) : lost * (float)LOSS_WEIGHT;
    scan.unscale = __double2hiint(BLEND && blockIdx.y == 0 ? 1 - 1. / max(BLEND, 1) : 1) - (shift << 20);
    scan.norm = sqrtf(squares) * power_of_two(TOP - NORM_BITS / 2);
    scans_of<Scan>(call, strip.x, strip.matrix)[strip.row] = scan;
  }
  strip.sync_cluster();  // the recorder has read the other blocks' totals
}

extern "C" __global__ void __launch_bounds__(THREADS, IS_CONVOLUTION ? 3 : 4) pack(KERNEL_ARGUMENTS) {
  __shared__ Totals totals[MAX_STRIP];
  grid_dependency_wait();
  if (args.role == SECOND) {
    if (is_idle_second_pass(call, args)) return;
  } else if (blockIdx.y == 0) {
    u32 *words = (u32 *)&failure_counts_of(call, args);
    for (int i = blockIdx.x * THREADS + threadIdx.x; i < args.failure_words; i += gridDim.x * THREADS) words[i] = 0;
  }
  const auto pack_as = [&](auto side) {
    using S = decltype(side);
    for_each_strip<typename S::Element, VALUES>(call, args, [&](const auto &strip) {
      if (threadIdx.x < MAX_STRIP) totals[threadIdx.x] = {};
      __syncthreads();
      pack_strip<S>(call, args, strip, totals[strip.own]);
    });
  };
  // Each side has a branch of its own only if their types differ, or to make the many fields of its Gather constants.
  (!IS_CONVOLUTION && Side<A_SIDE>::TYPE == Side<B_SIDE>::TYPE) || blockIdx.y == 0 ? pack_as(Side<A_SIDE>()) : pack_as(Side<B_SIDE>());
}

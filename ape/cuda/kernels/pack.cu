// Scan, scale and split both FP32 operands.
//
// Input       A and B as the caller holds them. strips.cuh has the walk.
// Output      For each row, a Scan, and its pieces as 64-byte lines, padded with zeros to whole lines and tiles.
// Parameters  FORMAT and PIECES; TOP, FLOOR and LOSS_WEIGHT, from the scheme's window.
// Order       Statistics are combined as integers, so that they do not depend on strides or timing.
#include "ledger.cuh"
#include "pieces.cuh"
#include "scan.cuh"
#include "strips.cuh"

constexpr int VALUES = 4 * FORMAT::PER_WORD;
constexpr int NORM_BITS = 8;  // fraction bits of the sum of squares, in units of the window's top squared

DEVICE float power_of_two(int exponent) { return __int_as_float((127 + exponent) << 23); }

struct Totals {
  u32 largest;  // the bits of a magnitude, in which NaN is above infinity
  u32 lost;
  u32 squares;
};

DEVICE void pack_strip(const Call &call, const Layout &layout, const Strip<float, VALUES> &strip, Totals &totals) {
  const auto larger = [](u32 x, u32 y) { return max(x, y); };
  const auto plus = [](u32 x, u32 y) { return x + y; };

  u32 largest = 0;
  strip.for_each_line<32 / VALUES>(false, [&](float (&values)[VALUES], int) {
    UNROLLED for (int i = 0; i < VALUES; ++i) largest = max(largest, __float_as_uint(values[i]) & 0x7FFFFFFF);
  });
  if (strip.combine_in_warp(largest, larger)) atomicMax(&totals.largest, largest);
  strip.sync_team();
  largest = strip.combine_in_team(totals.largest, larger);

  const bool finite = largest < INFINITY_BITS;
  int exponent;
  frexpf(__uint_as_float(largest), &exponent);
  const int shift = finite ? TOP - exponent : 0;
  const float scale[2] = {power_of_two(shift / 2), power_of_two(shift - shift / 2)};  // 2^shift may not be a float

  u32 lost = 0, squares = 0;
  char *target = strip.target(call, layout);
  strip.for_each_line<16 / VALUES>(true, [&](float (&values)[VALUES], int line) {
    float sum = 0;
    UNROLLED for (int i = 0; i < VALUES; ++i) {
      const float scaled = values[i] * scale[0] * scale[1];
      lost += values[i] != 0 && fabsf(scaled) < power_of_two(FLOOR);
      sum = fmaf(scaled, scaled, sum);
      values[i] = scaled;
    }
    squares += __float2uint_rn(sum * power_of_two(NORM_BITS - 2 * TOP));
    char *to = target + line * strip.x.line_bytes;
    UNROLLED for (int piece = 0; piece < PIECES; ++piece, to += strip.x.piece_bytes) {
      u32 words[4];
      UNROLLED for (int i = 0; i < 4; ++i) words[i] = FORMAT::take(values + i * FORMAT::PER_WORD);
      *(uint4 *)to = {words[0], words[1], words[2], words[3]};
    }
  });
  strip.combine_in_warp(lost, plus);
  if (strip.combine_in_warp(squares, plus)) {
    atomicAdd(&totals.lost, lost);
    atomicAdd(&totals.squares, squares);
  }
  strip.sync_team();

  if (strip.is_recorder()) {
    lost = finite ? strip.combine_in_team(totals.lost, plus) : 0;
    squares = strip.combine_in_team(totals.squares, plus);
    Scan scan;
    scan.top = largest == INFINITY_BITS ? 1 : __uint_as_float(largest) * scale[0] * scale[1];
    scan.lost = layout.strict && lost ? power_of_two(127) : lost * (float)LOSS_WEIGHT;
    scan.unscale = (1023 - shift) << 20;
    scan.norm = sqrtf(squares) * power_of_two(TOP - NORM_BITS / 2);
    scans_of<Scan>(call, strip.x, strip.matrix)[strip.row] = scan;
  }
  strip.sync_team();  // the recorder has read the other blocks' totals
}

extern "C" __global__ void __launch_bounds__(THREADS, 4) pack(KERNEL_ARGUMENTS) {
  __shared__ Totals totals[MAX_STRIP];
  await_predecessor();
  if (layout.role == SECOND) {
    if (is_idle_second_pass(call, layout)) return;
  } else if (blockIdx.y == 0) {
    u32 *words = (u32 *)&ledger_of(call, layout);
    for (int i = blockIdx.x * THREADS + threadIdx.x; i < layout.ledger_words; i += gridDim.x * THREADS) words[i] = 0;
  }
  for_each_strip<float, VALUES>(call, layout, [&](const Strip<float, VALUES> &strip) {
    if (threadIdx.x < MAX_STRIP) totals[threadIdx.x] = {};
    __syncthreads();
    pack_strip(call, layout, strip, totals[strip.own]);
  });
}

// Scales each row of Q, K, V and GRAD by its own power of two, and splits it into a high and a low fp16 piece.
//
// Grid        One block for 64 rows of one head of one input; a warp takes eight rows, with four lanes for each.
// Output      For each eight rows: WIDTH / 8 core matrices (8 x 16 bytes) of high pieces, then as many of low ones.
//             wgmma reads that along the width and along the rows alike. Padding is zero. Also the RowScalars.
// Scan        The maxima that certify_heads.cu needs. What one tile shows is decided here: a head is hard if it has an
//             infinity or a NaN, or a summed input has a tiny row, or a row or a channel whose median is faint.
// Parameters  WIDTH.
#include "attention/heads.cuh"
#include "common/pieces.cuh"

constexpr int TILE = 64;
constexpr int WARPS = TILE / 8;
constexpr int RUNS = WIDTH / 32;          // of eight channels, for each thread
constexpr u32 LEAST_EXPONENT = 127 - 56;  // so that a value of V times one of K is a normal number
constexpr float FAINT = 0x1p-3f;          // once scaled. Under this, the pieces may keep fewer than 22 bits.

// Under a low finite mask, rounding takes the sum out of its logarithm.
constexpr float LOWEST_LOG_SUM = -0x1p12f;

using Values = float[RUNS][8];

DEVICE int first_channel(int run) { return (4 * run + threadIdx.x % 4) * 8; }

// This thread's part of a row. A width of 0 reads nothing.
DEVICE void load_row(Values &values, const char *row, i64 stride, int width) {
  const bool is_aligned = stride == 4 && (u64)row % 16 == 0 && width % 4 == 0;
  UNROLLED for (int run = 0; run < RUNS; ++run) {
    const int first = first_channel(run);
    if (is_aligned) {
      UNROLLED for (int i = 0; i < 8; i += 4) {
        const float4 x = first + i < width ? *(const float4 *)(row + 4 * (first + i)) : float4{};
        values[run][i] = x.x;
        values[run][i + 1] = x.y;
        values[run][i + 2] = x.z;
        values[run][i + 3] = x.w;
      }
    } else {
      UNROLLED for (int i = 0; i < 8; ++i)
        values[run][i] = first + i < width ? *(const float *)(row + (first + i) * stride) : 0;
    }
  }
}

DEVICE u32 row_largest(const Values &values) {
  u32 largest = 0;
  UNROLLED for (int i = 0; i < 8 * RUNS; ++i)
    largest = max(largest, __float_as_uint(values[i / 8][i % 8]) << 1);
  return max_in_quad(largest) >> 1;
}

// Counts a row's nonzero values, and those among them that are under `least`.
struct Counts {
  int nonzero = 0;
  int faint = 0;

  DEVICE Counts(const Values &values, float least) {
    int large = 0;
    UNROLLED for (int i = 0; i < 8 * RUNS; ++i) {
      nonzero += values[i / 8][i % 8] != 0;
      large += fabsf(values[i / 8][i % 8]) >= least;
    }
    nonzero = sum_in_quad(nonzero);
    faint = nonzero - sum_in_quad(large);
  }
};

// Combines a measure of each magnitude over the warp's eight rows, in eight channels. The lanes of row i get channel i.
template <class Measure, class Combine>
DEVICE auto over_rows(const float (&values)[8], Measure measure, Combine combine) {
  decltype(measure(0.f)) x[8];
  UNROLLED for (int i = 0; i < 8; ++i)
    x[i] = measure(fabsf(values[i]));
  UNROLLED for (int half = 4; half; half /= 2) {
    const bool is_upper = threadIdx.x & 4 * half;
    UNROLLED for (int i = 0; i < half; ++i) {
      const auto other = __shfl_xor_sync(ALL_LANES, is_upper ? x[i] : x[i + half], 4 * half);
      x[i] = combine(is_upper ? x[i + half] : x[i], other);
    }
  }
  return x[0];
}

// Each warp's part of the tile's scan, in shared memory.
struct TileScan {
  static constexpr int ONE_FAINT = 256;

  uint2 rows[WARPS];  // the bits of the largest magnitude, and of the largest count of faint values, unscaled
  float2 channels[WARPS][WIDTH];  // the largest magnitude, and the sum of the scaled ones
  u16 counts[WARPS][WIDTH];       // 1 for each nonzero value, and ONE_FAINT more for each faint one

  DEVICE void take_rows(u32 largest, float faint) {
    const uint2 own = {__reduce_max_sync(ALL_LANES, largest), __reduce_max_sync(ALL_LANES, __float_as_uint(faint))};
    if (threadIdx.x % 32 == 0) rows[threadIdx.x / 32] = own;
  }

  // Few warps have a zero or a faint value, and the others need not count.
  DEVICE void take_channels(const Values &values, float scale, float least, bool has_a_small_value) {
    const auto add = [](auto x, auto y) { return x + y; };
    const bool must_count = __any_sync(ALL_LANES, has_a_small_value);
    UNROLLED for (int run = 0; run < RUNS; ++run) {
      const int channel = first_channel(run) + threadIdx.x % 32 / 4;
      const float top = over_rows(values[run], [](float x) { return x; }, [](float x, float y) { return fmaxf(x, y); });
      const float sum = over_rows(values[run], [&](float x) { return x * scale; }, add);
      const auto count = [&](float x) { return x == 0 ? 0 : x < least ? ONE_FAINT + 1 : 1; };
      channels[threadIdx.x / 32][channel] = {top, sum};
      counts[threadIdx.x / 32][channel] = must_count ? over_rows(values[run], count, add) : 8;
    }
  }

  DEVICE void publish(const Call &call, const Args &args, int input, int head) const {
    __syncthreads();
    if (threadIdx.x == WIDTH) {
      uint2 all = {};
      UNROLLED for (int warp = 0; warp < WARPS; ++warp)
        all = {max(all.x, rows[warp].x), max(all.y, rows[warp].y)};
      HeadScan &scan = head_scan(call, args, input, head);
      atomicMax(&scan.top[input], all.x);
      if (all.y) atomicMax(&scan.faint[input], all.y);
    }
    if (threadIdx.x >= WIDTH || !is_summed(call, input)) return;
    float top = 0;
    float sum = 0;
    int count = 0;
    UNROLLED for (int warp = 0; warp < WARPS; ++warp) {
      top = fmaxf(top, channels[warp][threadIdx.x].x);
      sum += channels[warp][threadIdx.x].y;
      count += counts[warp][threadIdx.x];
    }
    const int faint = count / ONE_FAINT;  // one alone may be so by chance, in a tile with few rows
    if (faint > 1 && 2 * faint >= count % ONE_FAINT) mark_hard(call, args, input, head);
    ChannelScan &channel = channel_scans(call, args, input, head_of_keys(args, input, head), WIDTH)[threadIdx.x];
    atomicMax(&channel.top, __float_as_uint(top));
    atomicMax(&channel.sum, __float_as_uint(sum));
  }
};

extern "C" __global__ void __launch_bounds__(256) pack_heads(KERNEL_ARGUMENTS) {
  const int of_queries = args.heads * args.group * (padded_length(args, Q) / TILE);
  const int of_keys = args.heads * (padded_length(args, K) / TILE);
  int tile = blockIdx.x;
  int input = Q;
  for (int count = of_queries; tile >= count; count = ++input == GRAD ? of_queries : of_keys) tile -= count;
  const int tiles = padded_length(args, input) / TILE;
  const int head = tile / tiles;
  const int row = tile % tiles * TILE + threadIdx.x / 4;
  const bool has_real_rows = tile % tiles * TILE < length_of(args, input);
  const bool is_real = row < length_of(args, input);
  const int width = is_real ? width_of(args, input) : 0;
  const char *from = input_head(call, args, input, head) + row * args.inputs[input].row;
  grid_dependency_wait();

  Values values;
  load_row(values, from, args.inputs[input].column, width);
  const u32 largest = row_largest(values);
  const u32 exponent = scaling_exponent(largest);
  const float scale = scale_of(exponent);
  const float unscale = unscale_of(exponent);
  __shared__ TileScan scan;
  if (has_real_rows) {
    const Counts counts(values, FAINT * unscale);
    const bool is_too_small = 2 * counts.faint >= counts.nonzero || (input != GRAD && exponent < LEAST_EXPONENT);
    if (largest >= INFINITY_BITS || (largest && is_summed(call, input) && is_too_small))
      mark_hard(call, args, input, head);
    scan.take_rows(largest, counts.faint * unscale);
    if (is_summed(call, input))
      scan.take_channels(values, scale, FAINT * unscale, counts.nonzero - counts.faint < width_of(args, input));
  }
  UNROLLED for (int i = 0; i < 8 * RUNS; ++i)
    values[i / 8][i % 8] *= scale;

  RowScalars &scalars = *row_scalars(call, args, input, head, row);
  if (input == GRAD) {
    Values out;
    load_row(out, result_head(call, args, OUT, head) + row * args.results[GRAD].row, args.results[GRAD].column, width);
    double delta = 0;
    UNROLLED for (int i = 0; i < 8 * RUNS; ++i)
      delta = fma((double)values[i / 8][i % 8], (double)out[i / 8][i % 8], delta);
    delta = sum_in_quad(delta) * (1 - call.dropout);
    if (args.has_log_sums) {
      float terms = 0;
      UNROLLED for (int i = 0; i < 8 * RUNS; ++i)
        terms = fmaf(fabsf(values[i / 8][i % 8]), fabsf(out[i / 8][i % 8]), terms);
      terms = sum_in_quad(terms) * (float)(1 - call.dropout);
      if (threadIdx.x % 4 == 0) delta_rounding(call, args, head, row) = 0x1p-23f * terms;
    }
    if (threadIdx.x % 4 == 0) {
      const Statistics known = is_real ? statistics(call, args, head, row) : Statistics{INFINITY, 0};
      scalars.weight[row % 8] = known.share * (unscale * power_of_two(TOP));
      scalars.row_max[row % 8] = as_offset(args.mask_kind, known.row_max);
      const bool has_lost_its_sum = largest && args.has_log_sums && known.row_max < LOWEST_LOG_SUM;
      const bool was_hard = signbit(known.share) || is_too_large(args.mask_kind, known.row_max);
      if (is_real && (has_lost_its_sum || was_hard)) mark_hard(call, args, input, head);
      scalars.delta[row % 8] = delta;
    }
  } else if (threadIdx.x % 4 == 0) {
    (input == V ? scalars.weight : scalars.unscale)[row % 8] = unscale;
    if (input != V && call.seed) scalars.dropout_hash[row % 8] = draw_dropout_hash(call, args, input, head, row);
  }

  char *to = call.workspace + args.pieces[input] + packed_row(args, input, head, row) / 8 * 32 * WIDTH + row % 8 * 16;
  UNROLLED for (int run = 0; run < RUNS; ++run) {
    UNROLLED for (int piece = 0; piece < 2; ++piece) {
      u32 words[4];
      UNROLLED for (int i = 0; i < 4; ++i)
        words[i] = Fp16::take(values[run] + 2 * i);
      *(uint4 *)(to + 16 * (piece * WIDTH + first_channel(run))) = {words[0], words[1], words[2], words[3]};
    }
  }
  if (has_real_rows) scan.publish(call, args, input, head);
}

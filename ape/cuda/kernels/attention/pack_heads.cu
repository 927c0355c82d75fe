// Scales each row of Q, K, V and GRAD by its own power of two, and splits it into a high and a low fp16 piece.
//
// Grid        One block for 64 rows of one head of one input; a warp takes eight rows, with four lanes for each.
// Output      For each eight rows: WIDTH / 8 core matrices (8 x 16 bytes) of high pieces, then as many of low ones.
//             wgmma reads that along the width and along the rows alike. Padding is zero. Also the RowScalars.
// Scan        A head is hard if it has an infinity or a NaN; if a row of Q, K or V, or a score, is beyond what attend.cu
//             can hold; or if most of a row, or of a channel in these 64 rows, is too small for its row's pieces.
// Parameters  WIDTH.
#include "attention/heads.cuh"
#include "common/pieces.cuh"

constexpr int TILE = 64;
constexpr int RUNS = WIDTH / 32;  // of eight channels, for each thread
constexpr u32 LEAST_EXPONENT = 127 - 56;  // so that a value of V times one of K is a normal number
constexpr u32 MOST_EXPONENT = 127 + 103;
constexpr float FAINT = 0x1p-3f;  // once scaled. Under this, the low piece is subnormal.
constexpr int FEWEST_FAINT = 3;   // in a channel: one or two occur by chance
constexpr float FAINTER = 0x1p-11f;  // than FAINT, for a channel with fewer rows than that

// A top may be the logarithm of a whole sum, with a share of 1. Under a low finite mask, rounding then takes the sum.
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
      UNROLLED for (int i = 0; i < 8; ++i) values[run][i] = first + i < width ? *(const float *)(row + (first + i) * stride) : 0;
    }
  }
}

DEVICE u32 row_largest(const Values &values) {
  u32 largest = 0;
  UNROLLED for (int i = 0; i < 8 * RUNS; ++i) largest = max(largest, __float_as_uint(values[i / 8][i % 8]) << 1);
  return max_in_quad(largest) >> 1;
}

// Whether faint values outnumber the other nonzero ones, in this thread's row or in the channel of its number.
DEVICE bool is_mostly_faint(const Values &values, float faint, int length) {
  __shared__ int in_channel[2][WIDTH];
  bool has_faint = false;
  UNROLLED for (int i = 0; i < 8 * RUNS; ++i) has_faint |= values[i / 8][i % 8] != 0 && fabsf(values[i / 8][i % 8]) < faint;
  if (threadIdx.x < 2 * WIDTH) in_channel[threadIdx.x / WIDTH][threadIdx.x % WIDTH] = 0;
  if (!__syncthreads_or(has_faint)) return false;

  int majority = 0;
  UNROLLED for (int i = 0; i < 8 * RUNS; ++i) {
    const float size = fabsf(values[i / 8][i % 8]);
    majority += size == 0 ? 0 : size < faint ? 1 : -1;
    if (size != 0) atomicAdd(&in_channel[size < faint * (length < FEWEST_FAINT ? FAINTER : 1)][first_channel(i / 8) + i % 8], 1);
  }
  __syncthreads();
  const int channel = threadIdx.x % WIDTH;
  const int count = in_channel[1][channel];
  return sum_in_quad(majority) > 0 || (count > in_channel[0][channel] && count >= min(length, FEWEST_FAINT));
}

extern "C" __global__ void __launch_bounds__(256) pack_heads(KERNEL_ARGUMENTS) {
  const int of_queries = args.heads * args.group * (padded_length(args, Q) / TILE);
  const int of_keys = args.heads * (padded_length(args, K) / TILE);
  int tile = blockIdx.x;
  int input = Q;
  for (int count = of_queries; tile >= count; count = ++input == GRAD ? of_queries : of_keys) tile -= count;
  const int tiles = padded_length(args, input) / TILE;
  const int head = tile / tiles;
  const int row = tile % tiles * TILE + threadIdx.x / 4;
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
  const bool is_extreme = input != GRAD && largest && (exponent < LEAST_EXPONENT || exponent > MOST_EXPONENT);
  const bool is_faint = is_mostly_faint(values, FAINT * unscale, length_of(args, input));
  if (is_faint || is_extreme || largest >= INFINITY_BITS) mark_hard(call, args, input, head);
  UNROLLED for (int i = 0; i < 8 * RUNS; ++i) values[i / 8][i % 8] *= scale;

  RowScalars &scalars = *row_scalars(call, args, input, head, row);
  if (input == GRAD) {
    Values out;
    load_row(out, result_head(call, args, OUT, head) + row * args.results[GRAD].row, args.results[GRAD].column, width);
    double delta = 0;
    UNROLLED for (int i = 0; i < 8 * RUNS; ++i) delta = fma((double)values[i / 8][i % 8], (double)out[i / 8][i % 8], delta);
    delta = sum_in_quad(delta) * (1 - call.dropout);
    if (threadIdx.x % 4 == 0) {
      const Statistics known = is_real ? statistics(call, args, head, row) : Statistics{INFINITY, 0};
      scalars.weight[row % 8] = known.share * (unscale * power_of_two(TOP));
      scalars.top[row % 8] = as_offset(args.mask_kind, known.top);
      const bool has_lost_its_sum = largest && known.share == 1 && known.top < LOWEST_LOG_SUM;
      if (is_real && (has_lost_its_sum || is_too_large(args.mask_kind, known.top))) mark_hard(call, args, input, head);
      scalars.delta[row % 8] = delta;
    }
  } else if (threadIdx.x % 4 == 0) {
    (input == V ? scalars.weight : scalars.unscale)[row % 8] = unscale;
    if (input != V && call.seed) scalars.ticket[row % 8] = draw_ticket(call, args, input, head, row);
  }

  char *to = call.workspace + args.pieces[input] + packed_row(args, input, head, row) / 8 * 32 * WIDTH + row % 8 * 16;
  UNROLLED for (int run = 0; run < RUNS; ++run) {
    UNROLLED for (int piece = 0; piece < 2; ++piece) {
      u32 words[4];
      UNROLLED for (int i = 0; i < 4; ++i) words[i] = Fp16::take(values[run] + 2 * i);
      *(uint4 *)(to + 16 * (piece * WIDTH + first_channel(run))) = {words[0], words[1], words[2], words[3]};
    }
  }
}

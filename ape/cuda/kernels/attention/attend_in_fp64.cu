// Redoes the hard heads in FP64, from the caller's own arrays. With none, it exits at once.
//
// Roles       A block takes 64 rows of a head, and each warp eight of them. attend.cu has the formulas.
// Backward    It trusts nothing that was worked out in FP32: DQ's launch finds each query's softmax and delta again,
//             and leaves them in place of Q's pieces for the launch of DK and DV. Only given sums take precedence.
// Parameters  MAKES: OUT, DQ or DK | DV.
#include "attention/heads.cuh"

constexpr int WIDEST = 128;
constexpr int BLOCK_ROWS = 64;
constexpr int TILE = 16;    // columns
constexpr int SOFTMAX = 0;  // a sweep that makes only the next struct
// The relative rounding of a given sum's logarithm. Within that, the call's own sum is the better.
constexpr double GIVEN_ROUNDING = 0x1p-21;

struct Softmax {
  double row_max = -1.7e308;
  double sum = 0;
  double delta = 0;  // times the sum

  DEVICE double share() const { return sum == 0 ? 0 : 1 / sum; }
};

using Tile = double[TILE][WIDEST + 4];

// d += a * b, where a lane holds one value of an 8 x 4 and of a 4 x 8 matrix. Its sums are in row lane / 4, and in the
// columns from 2 (lane % 4) on.
DEVICE void multiply_add(double (&d)[2], double a, double b) {
  asm volatile("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
               : "+d"(d[0]), "+d"(d[1])
               : "d"(a), "d"(b));
}

DEVICE float value_at(const Args &args, int input, const char *head, int row, int channel) {
  const Strides &strides = args.inputs[input];
  const bool is_real = row < length_of(args, input) && channel < width_of(args, input);
  return is_real ? *(const float *)(head + row * strides.row + channel * strides.column) : 0;
}

DEVICE void load_tile(Tile &tile, const Call &call, const Args &args, int input, int head, int column) {
  const char *from = input_head(call, args, input, head);
  UNROLLED for (int i = 0; i < TILE; i += 2) {
    const int at = i + threadIdx.x / WIDEST;
    tile[at][threadIdx.x % WIDEST] = value_at(args, input, from, column + at, threadIdx.x % WIDEST);
  }
}

// A warp's eight rows of one input.
struct OwnRows {
  float values[WIDEST / 4];
  int width;

  DEVICE OwnRows(const Call &call, const Args &args, int input, int head, int row) : width(width_of(args, input)) {
    const char *from = input_head(call, args, input, head);
    UNROLLED for (int i = 0; i < WIDEST / 4; ++i)
      values[i] = value_at(args, input, from, row, 4 * i + threadIdx.x % 4);
  }

  DEVICE void times(const Tile &tile, double (&d)[TILE / 8][2]) {
    UNROLLED for (int i = 0; i < WIDEST / 4; ++i) {
      if (i / 8 * 32 >= width) break;
      asm volatile("" : "+f"(values[i]));  // or the compiler would keep them all as doubles
      UNROLLED for (int j = 0; j < TILE / 8; ++j)
        multiply_add(d[j], values[i], tile[8 * j + threadIdx.x % 32 / 4][4 * i + threadIdx.x % 4]);
    }
  }
};

DEVICE Softmax &kept_softmax(const Call &call, const Args &args, int head, int row) {
  return ((Softmax *)(call.workspace + args.pieces[Q]))[packed_row(args, Q, head, row)];
}

// A mask that outweighs its score takes the score's last bits, or all of them, as it does in FP32.
DEVICE double masked(double score, float mask) {
  const float rounded = score + mask;
  return fabsf(mask) > fabs(score) && is_finite(rounded) ? rounded : score + mask;
}

// Turns a query's softmax over this call's keys into the one that its given sum and its output stand for.
DEVICE Softmax as_given(const Call &call, const Args &args, int head, int row, Softmax own) {
  const double log_sum = statistics(call, args, head, row).row_max;
  if (own.sum != 0 && !(fabs(own.row_max + log(own.sum) - log_sum) <= GIVEN_ROUNDING * fabs(log_sum)))
    own = {log_sum, 1};
  const char *grad = input_head(call, args, GRAD, head);
  const char *out = result_head(call, args, OUT, head) + row * args.results[GRAD].row;
  double delta = 0;
  ROLLED for (int channel = 0; channel < args.value_width; ++channel)
    delta = fma((double)value_at(args, GRAD, grad, row, channel),
                (double)*(const float *)(out + channel * args.results[GRAD].column), delta);
  return {own.row_max, own.sum, delta * own.sum};
}

// One pass of a block's rows over their columns. For DQ, `softmax` is from an earlier one.
template <int WHAT>
DEVICE void sweep(const Call &call, const Args &args, Tile (&tiles)[2], int head, int first_row, Softmax &softmax) {
  constexpr bool IS_TRANSPOSED = WHAT == DK || WHAT == DV;
  constexpr bool IS_ONLINE = WHAT == OUT || WHAT == SOFTMAX;
  constexpr bool HAS_DP = WHAT != OUT && WHAT != DV;
  constexpr int ROW_SIDE = IS_TRANSPOSED ? K : Q;
  constexpr int COLUMN_SIDE = IS_TRANSPOSED ? Q : K;
  constexpr int LIKE = input_like(WHAT);
  const int row = first_row + threadIdx.x / 4;
  const int lane_column = threadIdx.x % 4 * 2;
  const int group = args.group;
  const int end =
      !IS_TRANSPOSED && args.is_causal ? min((int)args.keys, first_row + BLOCK_ROWS) : length_of(args, COLUMN_SIDE);
  const Dropout dropout(call);
  const u32 dropout_hash = call.seed ? draw_dropout_hash(call, args, ROW_SIDE, head, row) : 0;
  OwnRows first(call, args, ROW_SIDE, head, row);
  OwnRows second(call, args, IS_TRANSPOSED ? V : GRAD, head, HAS_DP ? row : 1 << 30);
  double totals[WIDEST / 8][2] = {};

  ROLLED for (int member = 0; member < (IS_TRANSPOSED ? group : 1); ++member) {
    const int column_head = IS_TRANSPOSED ? head * group + member : head / group;
    const char *mask = call.mask + head_offset(args, args.mask, Q, IS_TRANSPOSED ? column_head : head);
    ROLLED for (int start = IS_TRANSPOSED && args.is_causal ? first_row : 0; start < end; start += TILE) {
      __syncthreads();
      load_tile(tiles[0], call, args, COLUMN_SIDE, column_head, start);
      load_tile(tiles[1], call, args, IS_TRANSPOSED ? GRAD : V, column_head, start);
      __syncthreads();
      double s[TILE / 8][2] = {};
      double dp[TILE / 8][2] = {};
      first.times(tiles[0], s);
      if (HAS_DP) second.times(tiles[1], dp);

      bool is_seen[TILE / 4];
      double row_max = softmax.row_max;
      UNROLLED for (int i = 0; i < TILE / 4; ++i) {
        const int column = start + i / 2 * 8 + lane_column + i % 2;
        const int query = IS_TRANSPOSED ? column : row;
        const int key = IS_TRANSPOSED ? row : column;
        double &x = s[i / 2][i % 2];
        is_seen[i] = query < args.queries && key < args.keys && !(args.is_causal && key > query);
        x = is_seen[i] ? x * call.scale : -INFINITY;
        if (is_seen[i] && args.mask_kind)
          x = masked(x, mask_value(args.mask_kind, mask + query * args.mask.row + key * args.mask.column));
        row_max = fmax(row_max, x);
      }
      if (IS_ONLINE) {
        row_max = max_in_quad(row_max);
        const double decay = exp(softmax.row_max - row_max);
        softmax = {row_max, softmax.sum * decay, softmax.delta * decay};
        UNROLLED for (int i = 0; i < WIDEST / 4; ++i)
          totals[i / 2][i % 2] *= decay;
      }

      UNROLLED for (int i = 0; i < TILE / 4; ++i) {
        const int within = i / 2 * 8 + lane_column + i % 2;
        if (IS_TRANSPOSED && is_seen[i]) softmax = kept_softmax(call, args, column_head, start + within);
        const bool is_kept = !call.seed || dropout.keeps(dropout_hash, draw_dropout_hash(call, args, COLUMN_SIDE,
                                                                                         column_head, start + within));
        const double e = exp(s[i / 2][i % 2] - softmax.row_max);
        const double boost = is_kept ? dropout.boost : 0;
        const double of_p = boost * dp[i / 2][i % 2];
        if (IS_ONLINE) softmax.sum += e;
        if (WHAT == SOFTMAX && is_seen[i]) softmax.delta += e * of_p;
        const double p = IS_ONLINE ? e : e * softmax.share();
        const double weight = !is_seen[i] ? 0
                              : HAS_DP    ? p * (of_p - softmax.delta * softmax.share()) * call.scale
                                          : p * boost;
        UNROLLED for (int j = 0; j < WIDEST / 8 && WHAT != SOFTMAX; ++j) {
          if (j / 4 * 32 >= width_of(args, LIKE)) break;
          multiply_add(totals[j], weight, tiles[!HAS_DP][within][8 * j + threadIdx.x % 32 / 4]);
        }
      }
    }
  }

  if (IS_ONLINE) softmax = {softmax.row_max, sum_in_quad(softmax.sum), sum_in_quad(softmax.delta)};
  if (row >= length_of(args, ROW_SIDE)) return;
  if (WHAT == SOFTMAX) {
    if (args.has_log_sums) softmax = as_given(call, args, head, row, softmax);
    if (lane_column == 0) kept_softmax(call, args, head, row) = softmax;
    return;
  }
  if (WHAT == OUT && call.statistics && lane_column == 0)
    statistics(call, args, head, row) = {softmax.sum == 0 ? 0 : (float)softmax.row_max, -(float)softmax.share()};
  char *to = result_head(call, args, WHAT, head) + row * args.results[LIKE].row;
  UNROLLED for (int i = 0; i < WIDEST / 4; ++i) {
    const int channel = i / 2 * 8 + lane_column + i % 2;
    if (channel < width_of(args, LIKE))
      *(float *)(to + channel * args.results[LIKE].column) = totals[i / 2][i % 2] * (WHAT == OUT ? softmax.share() : 1);
  }
}

extern "C" __global__ void __launch_bounds__(256, 1) attend_in_fp64(KERNEL_ARGUMENTS) {
  __shared__ Tile tiles[2];
  grid_dependency_wait();
  if (!args.are_all_hard && !flags(call).is_any_hard) return;
  const int members = MAKES & DK ? 1 : args.group;
  const int blocks = ceil_div(length_of(args, MAKES & DK ? K : Q), BLOCK_ROWS);
  ROLLED for (int job = blockIdx.x; job < args.heads * members * blocks; job += gridDim.x) {
    const int head = job / blocks;
    const int first_row = job % blocks * BLOCK_ROWS;
    if (!args.are_all_hard && !flags(call).heads[head / members].is_hard) continue;
    Softmax softmax;
    if constexpr (MAKES == OUT) {
      sweep<OUT>(call, args, tiles, head, first_row, softmax);
    } else {
      sweep<MAKES == DQ ? SOFTMAX : DV>(call, args, tiles, head, first_row, softmax);
      sweep<MAKES == DQ ? DQ : DK>(call, args, tiles, head, first_row, softmax);
    }
  }
}

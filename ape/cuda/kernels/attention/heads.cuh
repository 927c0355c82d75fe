// What attention's kernels share: where a head's arrays lie, the form that pack_heads.cu gives them, and dropout.
//
// A launch covers `args.heads` heads of keys, from `args.first_head` on, and the `args.group` heads of queries of each.
#pragma once
#include "common/common.cuh"
#include "generated/structs.cuh"

enum Input { Q, K, V, GRAD };  // GRAD is the output's gradient
enum Result { OUT = 1, DQ = 2, DK = 4, DV = 8 };
enum Mask { NO_MASK, BOOLEAN, ADDITIVE };

constexpr int ROWS = 128;  // that a block of attend.cu takes. A packed head is padded to a multiple.
constexpr int TOP = 14;    // the exponent of a row's largest value, once it is scaled
constexpr float LOG2_E = 1.44269504f;

// The scalars that go with eight packed queries or keys.
struct RowScalars {
  float unscale[8];  // of the row of Q or of K
  // A key's weight is the unscale of its row of V. A query's is 2^TOP times that of GRAD, over the softmax's sum.
  float weight[8];
  float row_max[8];  // a query's, `as_offset`
  float delta[8];    // the product of its rows of the output and of GRAD, with GRAD's scale
  u32 dropout_hash[8];
};

// What the forward pass leaves for the backward pass, for each query.
struct Statistics {
  float row_max;  // one of its largest scores, though not always the very largest
  // One over the sum of exp(score - row_max), or 0 if every key is masked. Negative, unless attend.cu made it.
  float share;
};

// With `args.has_log_sums`, `row_max` is instead the logarithm of the query's sum, and `share` is 1. That sum and the
// output may then cover more keys than this call has.

// Keeps what is derived from a value from being worked out ahead of a loop, where it would hold registers throughout.
DEVICE int opaque(int x) {
  asm volatile("" : "+r"(x));
  return x;
}

constexpr bool is_of_queries(int input) { return input == Q || input == GRAD; }

DEVICE int length_of(const Args &args, int input) { return is_of_queries(input) ? args.queries : args.keys; }
DEVICE int padded_length(const Args &args, int input) { return ceil_div(length_of(args, input), ROWS) * ROWS; }
DEVICE int width_of(const Args &args, int input) { return input <= K ? args.key_width : args.value_width; }

// A head's number in the whole call, from its number in the launch.
DEVICE u32 numbered(const Args &args, int input, int head) {
  return args.first_head * (is_of_queries(input) ? args.group : 1) + head;
}

// The byte offset of a head, in an array with these strides that has as many heads as `input`.
DEVICE i64 head_offset(const Args &args, const Strides &strides, int input, int head) {
  u32 rest = numbered(args, input, head);
  i64 offset = 0;
  ROLLED for (int axis = 3; axis > 0; --axis) {
    const u32 length = opaque(args.batch[axis] * (axis == 3 && is_of_queries(input) ? args.group : 1));
    offset += rest % length * strides.batch[axis];
    rest /= length;
  }
  return offset + rest * strides.batch[0];
}

DEVICE const char *input_head(const Call &call, const Args &args, int input, int head) {
  const char *start = input == Q ? call.q : input == K ? call.k : input == V ? call.v : call.grad;
  return start + head_offset(args, args.inputs[input], input, head);
}

// A result has the shape of this input.
constexpr int input_like(int result) { return result == OUT ? GRAD : result == DQ ? Q : result == DK ? K : V; }

DEVICE char *result_head(const Call &call, const Args &args, int result, int head) {
  char *start = result == OUT ? call.out : result == DQ ? call.dq : result == DK ? call.dk : call.dv;
  return start + head_offset(args, args.results[input_like(result)], input_like(result), head);
}

DEVICE i64 packed_row(const Args &args, int input, int head, int row) {
  return (i64)head * padded_length(args, input) + row;
}

DEVICE RowScalars *row_scalars(const Call &call, const Args &args, int input, int head, int row) {
  return (RowScalars *)(call.workspace + args.row_scalars[!is_of_queries(input)]) +
         packed_row(args, input, head, row) / 8;
}

DEVICE Statistics &statistics(const Call &call, const Args &args, int head, int row) {
  return ((Statistics *)call.statistics)[numbered(args, Q, head) * args.queries + row];
}

// How far rounding alone may set a query's delta apart from the one that its keys add up to. Only with given sums.
DEVICE float &delta_rounding(const Call &call, const Args &args, int head, int row) {
  return ((float *)(call.workspace + args.delta_roundings))[packed_row(args, Q, head, row)];
}

// What certify_heads.cu needs to know of a head of keys and its heads of queries. The words are the bits of magnitudes,
// and each is a maximum, so the order of the atomics has no effect. The arrays are by input, or by `input_like`.
struct HeadScan {
  u32 is_hard;        // whether attend_in_fp64.cu must redo it
  u32 top[4];         // of the values
  u32 faint[4];       // of the rows: how many values are too small for the pieces, times the row's unscale
  u32 result_top[4];  // of the entries. The output's is not 0 if any query sees a key.
};

struct alignas(8) ChannelScan {
  u32 top;
  u32 sum;  // of the scaled magnitudes in one tile of pack_heads.cu
};

// The workspace starts with this and the channels' scans, which are cleared before each packing.
struct Flags {
  u32 jobs_taken[DV + DK + 1];  // by each launch of attend.cu
  u32 is_any_hard;
  HeadScan heads[1];
};

DEVICE Flags &flags(const Call &call) { return *(Flags *)call.workspace; }

DEVICE int head_of_keys(const Args &args, int input, int head) {
  return is_of_queries(input) ? head / (int)args.group : head;
}

DEVICE HeadScan &head_scan(const Call &call, const Args &args, int input, int head) {
  return flags(call).heads[head_of_keys(args, input, head)];
}

// Whether a result is a weighted sum of this input's rows, or depends on one. Only those inputs' channels are scanned.
DEVICE bool is_summed(const Call &call, int input) { return call.grad || input == V; }

DEVICE ChannelScan *channel_scans(const Call &call, const Args &args, int input, int key_head, int width) {
  return (ChannelScan *)(call.workspace + args.channel_scans) + (call.grad ? 4ll * key_head + input : key_head) * width;
}

DEVICE void mark_hard(const Call &call, const Args &args, int input, int head) {
  flags(call).is_any_hard = 1;
  head_scan(call, args, input, head).is_hard = 1;
}

// With no mask, one FMA scales a score, turns it to base 2 and subtracts this. A mask's values may be too large for
// that.
DEVICE float as_offset(int mask_kind, float row_max) { return mask_kind ? row_max : row_max * LOG2_E; }

// The FMA does not round a score as row_max was rounded, so past this size even the largest score is far from row_max.
DEVICE bool is_too_large(int mask_kind, float row_max) { return !mask_kind && fabsf(row_max) > 0x1p24f; }

// These two reduce a value over a quad: the four lanes that share a row.
template <class T> DEVICE T sum_in_quad(T x) {
  x += __shfl_xor_sync(ALL_LANES, x, 1);
  return x + __shfl_xor_sync(ALL_LANES, x, 2);
}

template <class T> DEVICE T max_in_quad(T x) {
  x = max(x, __shfl_xor_sync(ALL_LANES, x, 1));
  return max(x, __shfl_xor_sync(ALL_LANES, x, 2));
}

// The exponent field of a row's largest magnitude, kept to where the scale and its inverse are both normal numbers.
DEVICE u32 scaling_exponent(u32 largest) { return min(max(largest >> 23, TOP + 1), 254); }
DEVICE float scale_of(u32 exponent) { return __uint_as_float(254 + TOP - exponent << 23); }
DEVICE float unscale_of(u32 exponent) { return __uint_as_float(exponent - TOP << 23); }

DEVICE float mask_value(int kind, const char *at) {
  return kind == BOOLEAN ? (__ldg(at) ? 0 : -INFINITY) : __ldg((const float *)at);
}

// Each query and each key draws a hash, and the pair's product decides. ape/algos/dropout.py has the same in NumPy.
DEVICE u32 draw_dropout_hash(const Call &call, const Args &args, int input, int head, int row) {
  const u64 place = (2ull * numbered(args, input, head) + !is_of_queries(input)) << 32 | row;
  u64 x = *(const u64 *)call.seed + place * 0x9E3779B97F4A7C15;
  x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9;
  x = (x ^ x >> 27) * 0x94D049BB133111EB;
  return x >> 32 | 1;
}

struct Dropout {
  u32 threshold;
  float boost;  // of what is kept

  DEVICE Dropout(const Call &call)
      : threshold(__double2uint_rz(call.dropout * 0x1p32)), boost(call.dropout < 1 ? 1 / (1 - call.dropout) : 0) {}

  DEVICE bool keeps(u32 dropout_hash, u32 other) const {
    const u64 product = (u64)dropout_hash * other;
    return (u32)(product ^ product >> 32) >= threshold;
  }
};

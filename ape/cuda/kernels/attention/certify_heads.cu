// Bounds what the fused kernels have lost in each head, and marks the head as hard if that is over the allowance.
// tests/support/attention_bounds.py derives the bounds.
//
// Work        One warp takes one head of keys.
// Input       The scans that pack_heads.cu made of the inputs, and attend.cu of the results.
// Parameters  WIDTH.
#include "attention/heads.cuh"

constexpr double ALLOWANCE = 0x1p-21;
constexpr double PIECES_LOSE = 0x1p-25;  // of a scaled value: half the spacing of fp16's subnormals
constexpr double FP32_LOSES = 0x1p-110;  // to underflow, in all the steps of one term whose factors are at most 1
constexpr double SCALED_TOP = 1 << TOP;

// The bound on one factor of a term: what an underflow in an earlier step may be multiplied by.
DEVICE double at_least_one(double x) { return fmax(x, 1.0); }

struct Head {
  const Call &call;
  const Args &args;
  const int number;
  const HeadScan scan = head_scan(call, args, K, number);
  const double scale = fabs(call.scale);
  const double boost = Dropout(call).boost;

  DEVICE double top(int input) const { return __uint_as_float(scan.top[input]); }

  // What a row of one input times a row of the other may have lost.
  DEVICE double lost_between(int first, int second) const {
    return PIECES_LOSE *
           (__uint_as_float(scan.faint[first]) * top(second) + __uint_as_float(scan.faint[second]) * top(first));
  }

  // Whether the scores lose no more than the allowance, which also keeps every step of a score clear of overflow.
  DEVICE bool keeps_scores() const {
    return scale * lost_between(Q, K) +
               FP32_LOSES * at_least_one(scale) * at_least_one(top(Q)) * at_least_one(top(K)) <=
           ALLOWANCE;
  }

  // Whether this lane's channels lose no more than the allowance, in an input whose rows are weighted and summed. A
  // tile of weights spans two scanned tiles.
  DEVICE bool keeps_channels(int input) const {
    bool keeps = true;
    UNROLLED for (int i = 0; i < WIDTH / 32; ++i) {
      const ChannelScan channel = channel_scans(call, args, input, number, WIDTH)[32 * i + threadIdx.x % 32];
      const double lost = PIECES_LOSE * top(input) / SCALED_TOP * (1 + 2 * (__uint_as_float(channel.sum) / SCALED_TOP));
      keeps &= channel.top == 0 || lost <= ALLOWANCE * __uint_as_float(channel.top);
    }
    return keeps;
  }

  // Each of the result's terms is a probability times some factors. `underflow` is the product of their bounds.
  DEVICE bool keeps_result(int result, double lost, double underflow) const {
    const float largest = __uint_as_float(scan.result_top[input_like(result)]);
    const double terms = result == OUT || result == DQ ? args.keys : args.group * args.queries;
    return is_finite(largest) && boost * (lost + terms * FP32_LOSES * underflow) <= ALLOWANCE * largest;
  }

  // A factor of 0 makes the result exact.
  DEVICE double factor(double x) const { return x == 0 ? 0 : at_least_one(x); }

  DEVICE bool keeps_output() const {
    const bool sees_a_key = scan.result_top[input_like(OUT)] != 0;
    return keeps_channels(V) & (!sees_a_key || keeps_result(OUT, 0, factor(top(V))));
  }

  // dS loses what GRAD V^T does, and as much again through delta.
  DEVICE bool keeps_gradients() const {
    const double lost = 2 * scale * lost_between(GRAD, V);
    const double underflow = factor(scale) * factor(top(GRAD)) * factor(top(V));
    bool keeps = keeps_result(DV, 0, factor(top(GRAD)));
    keeps &= keeps_result(DQ, lost * top(K), underflow * factor(top(K)));
    keeps &= keeps_result(DK, lost * top(Q), underflow * factor(top(Q)));
    UNROLLED for (int input = Q; input <= GRAD; ++input)
      keeps &= keeps_channels(input);
    return keeps;
  }
};

extern "C" __global__ void __launch_bounds__(128) certify_heads(KERNEL_ARGUMENTS) {
  grid_dependency_wait();
  const int number = blockIdx.x * (blockDim.x / 32) + threadIdx.x / 32;
  if (number >= args.heads) return;
  const Head head{call, args, number};
  if (!(head.keeps_scores() & (call.grad ? head.keeps_gradients() : head.keeps_output())))
    mark_hard(call, args, K, number);
}

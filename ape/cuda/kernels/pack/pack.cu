// Scan, scale and split both float operands.
//
// Input       A and B as the caller holds them. strips.cuh has the walk.
// Output      For each row, a Scan, and its pieces as 64-byte lines, padded with zeros to whole lines and tiles.
// Parameters  Those of split.cuh; BLEND; A_SIDE and B_SIDE, the arguments of Side. With INTERLEAVES, each
//             word holds values four apart in k, as step_split.cuh makes them.
// Order       Statistics are combined as integers, so that they do not depend on strides or timing.
#include "common/elements.cuh"
#include "common/failure_counts.cuh"
#include "common/scan.cuh"
#include "common/split.cuh"
#include "pack/strips.cuh"

constexpr int VALUES = 4 * FORMAT::PER_WORD;

struct Totals {
  u32 largest;  // the bits of a magnitude, in which NaN is above infinity
  u32 lost;
  u32 peak;  // counted from the end of the range, so that all three start at zero
};

template <bool NARROW> struct Stored {
  using Element = float;
};

template <> struct Stored<true> {
  using Element = u16;
};

// How one operand is split. ape/algos/schemes.py explains the fields.
struct Side {
  int type;
  int pieces;
  int floor;
  float loss_weight;
  bool keeps_infinities;
};

template <int INDEX> struct SideOf : Stored<(Side{A_SIDE}.type * !INDEX + Side{B_SIDE}.type * INDEX & 15) == 2> {
  static constexpr Side VALUE = INDEX ? Side{B_SIDE} : Side{A_SIDE};
};

constexpr bool ARE_NARROW = sizeof(SideOf<0>::Element) == 2 && sizeof(SideOf<1>::Element) == 2;
constexpr bool ARE_ALIKE = SideOf<0>::VALUE.type == SideOf<1>::VALUE.type &&
                           SideOf<0>::VALUE.keeps_infinities == SideOf<1>::VALUE.keeps_infinities;

template <class S, class Element>
DEVICE void pack_strip(const Call &call, const Args &args, const Strip<Element, VALUES> &strip, Totals &totals) {
  constexpr Side SIDE = S::VALUE;
  const auto larger = [](u32 x, u32 y) { return max(x, y); };
  const auto plus = [](u32 x, u32 y) { return x + y; };
  u32 largest = 0, lost = 0, peak = 0;
  Scale scale;
  char *target;

  const auto scan = [&](Element(&values)[VALUES]) {
    float top = __uint_as_float(largest);
    UNROLLED for (int i = 0; i < VALUES; ++i)
      top = larger_or_nan(top, fabsf(as_float(values[i], SIDE.type)));
    largest = __float_as_uint(top);
  };
  const auto find_scale = [&] {
    if (strip.combine_in_warp(largest, larger)) atomicMax(&totals.largest, largest);
    strip.sync_cluster();
    largest = strip.combine_in_cluster(totals.largest, larger);
    scale = Scale(largest);
    target = strip.target(call, args);
  };
  const auto cut = [&](Element(&stored)[VALUES], int line) {
    float top = 0, scaled[VALUES], values[VALUES];
    UNROLLED for (int i = 0; i < VALUES; ++i) {
      const float value = as_float(stored[INTERLEAVES ? i / 2 + i % 2 * 4 : i], SIDE.type);
      values[i] = scaled[i] = scale(value);
      lost += value != 0 && fabsf(scaled[i]) < power_of_two(SIDE.floor);
      top = fmaxf(top, fabsf(value));
    }
    if (top == __uint_as_float(largest)) peak = max(peak, ~strip.first_k(line));
    char *to = target + line * strip.x.line_bytes;
    const auto store = [&](auto word) {
      *(uint4 *)to = {word(0), word(FORMAT::PER_WORD), word(2 * FORMAT::PER_WORD), word(3 * FORMAT::PER_WORD)};
    };
    if (SIDE.keeps_infinities && largest == INFINITY_BITS) {
      UNROLLED for (int piece = 0; piece < SIDE.pieces; ++piece, to += strip.x.piece_bytes) {
        store([&](int i) { return take_signs<SIDE.pieces>(piece, values + i); });
      }
      return;
    }
    UNROLLED for (int piece = 0; piece < SIDE.pieces; ++piece, to += strip.x.piece_bytes) {
      store([&](int i) { return take_piece(piece, values + i); });
      if (BLEND) {
        UNROLLED for (int i = 0; i < VALUES; ++i)
          values[i] = fmaf(values[i], BLEND - 1, scaled[i]) * (blockIdx.y ? 1 : 1.f / (BLEND - 1));
      }
    }
  };
  strip.template read_twice<HELD_VALUES / VALUES>(scan, find_scale, cut);
  strip.combine_in_warp(lost, plus);
  if (strip.combine_in_warp(peak, larger)) {
    atomicAdd(&totals.lost, lost);
    atomicMax(&totals.peak, peak);
  }
  strip.sync_cluster();

  if (strip.is_recorder()) {
    const bool has_infinity = largest == INFINITY_BITS;
    lost =
        largest < INFINITY_BITS ? strip.combine_in_cluster(totals.lost, plus) : has_infinity && !SIDE.keeps_infinities;
    peak = strip.combine_in_cluster(totals.peak, larger);
    Scan record;
    record.top = has_infinity ? 1 : scale(__uint_as_float(largest));
    record.lost = args.strict && lost ? power_of_two(127) : lost * SIDE.loss_weight;
    if (distrusts_nans(args, largest)) record.lost = INFINITY;
    record.unscale = __double2hiint(BLEND && blockIdx.y == 0 ? 1 - 1. / max(BLEND, 1) : 1) - (scale.shift << 20);
    record.peak = peak ? ~peak : 0;
    scans_of<Scan>(call, strip.x, strip.matrix)[strip.row] = record;
  }
  strip.sync_cluster();  // the recorder has read the other blocks' totals
}

extern "C" __global__ void __launch_bounds__(THREADS, ARE_NARROW ? 3 : PACK_BLOCKS) pack(KERNEL_ARGUMENTS) {
  __shared__ Totals totals[MAX_STRIP];
  grid_dependency_wait();
  if (args.role == SECOND) {
    if (is_idle_second_pass(call, args)) return;
  } else if (args.is_foreseen) {
    if (failure_counts_of(call, args).forecast) return;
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
  // Each side has a branch of its own only if they differ, or if the hooks ask for that.
  (SIDES_SHARE_CODE && ARE_ALIKE) || blockIdx.y == 0 ? pack_as(SideOf<0>()) : pack_as(SideOf<1>());
}

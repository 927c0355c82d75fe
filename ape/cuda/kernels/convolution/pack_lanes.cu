// Scale and split one chunk of both operands of a weight's gradient, by the totals that scan_lanes.cu has found.
//
// Work        A block takes a band of lines of a strip of channels. Four threads share a line, and each finds its
//             places once, for all its channels. The grid's second axis chooses the operand.
// Infinities  One scale serves all of a channel's windows, and not all of them may meet its infinity or NaN. So such a
//             channel is packed as zeros, and join_lanes.cu leaves its entries to the repair.
// Parameters  PIECES and FLOOR; those of split.cuh.
#include "common/split.cuh"
#include "convolution/lanes.cuh"

constexpr int THREADS = 256, MOST_CHANNELS = 64;
constexpr int VALUES = 4 * FORMAT::PER_WORD;
constexpr int AHEAD = 2;  // channels whose loads are in flight together

// Combines a value over the threads of a warp that share a channel. Returns whether this one speaks for them.
template <bool ADDS> DEVICE bool combine(u32 &value, u32 width) {
  if (width == 1) {
    value = ADDS ? __reduce_add_sync(ALL_LANES, value) : __reduce_max_sync(ALL_LANES, value);
    return threadIdx.x % 32 == 0;
  }
  UNROLLED for (int bit = 1; bit < 4; bit *= 2) {
    const u32 other = __shfl_xor_sync(ALL_LANES, value, bit);
    value = ADDS ? value + other : max(value, other);
  }
  return threadIdx.x % 4 == 0;
}

// Value i is that of place `first + i * step`. With no `to`, the thread is past the last line.
DEVICE void split(float (&values)[VALUES], u32 first, u32 step, u32 width, Totals &totals, char *to, i64 piece_bytes) {
  const u32 largest = totals.largest;
  const Scale scale(largest);
  u32 lost = 0, peak = 0;
  UNROLLED for (int i = 0; i < VALUES; ++i) {
    const float value = largest < INFINITY_BITS ? values[i] : 0;
    values[i] = scale(value);
    lost += value != 0 && fabsf(values[i]) < power_of_two(FLOOR);
    if (value != 0 && fabsf(value) == __uint_as_float(largest)) peak = first + i * step;
  }
  if (__any_sync(ALL_LANES, lost | peak)) {
    if (combine<true>(lost, width)) atomicAdd(&totals.lost, lost);
    if (combine<false>(peak, width)) atomicMax(&totals.peak, peak);
  }
  UNROLLED for (int piece = 0; piece < PIECES; ++piece) {
    const auto word = [&](int i) { return take_piece(piece, values + i * FORMAT::PER_WORD); };
    const uint4 words = {word(0), word(1), word(2), word(3)};
    if (to) *(uint4 *)(to + piece * piece_bytes) = words;
  }
}

template <int SIDE> DEVICE void pack_side(const Call &call, const Args &args, Totals *totals) {
  const LaneSource &source = args.sources[SIDE];
  const Operand &x = SIDE ? args.b : args.a;
  const Gather &pixels = source.pixels;
  const u32 width = source.split.width, quad = threadIdx.x / 4, height = THREADS / 4 / width, length = args.lines;
  const u32 strips = ceil_div(source.rows, source.split.strip), bands = ceil_div(source.lines, height);
  const u32 phase = blockIdx.x % (u32)source.phases, strip = blockIdx.x / (u32)source.phases, band = strip / strips,
            matrix = band / bands;
  if (matrix >= args.matrices) return;
  const int first_row = strip % strips * source.split.strip, rows = min(source.split.strip, source.rows - first_row);
  const u32 line = band % bands * height + quad / width,
            first = args.first_place + threadIdx.x % 4 * VALUES * length + line;
  Totals *whole = totals_of(call, source, matrix) + first_row;
  if (threadIdx.x < rows) totals[threadIdx.x] = {whole[threadIdx.x].largest};
  __syncthreads();

  const char *image = (SIDE ? call.b : call.a) + batch_offset(args, x.strides, matrix);
  const float *starts[VALUES];
  u32 inside = 0;
  UNROLLED for (int i = 0; i < VALUES; ++i) {
    const u32 place = first + i * length;
    const Spot spot = spot_of_row(pixels, phase * args.places + place, image);
    inside |= (line < source.lines && place < args.places && spot.is_inside(pixels.box)) << i;
    starts[i] = (const float *)__cvta_global_to_generic(spot.bytes);
  }
  char *target = pieces_of(call, x, matrix) + (phase * source.lines + line) * x.line_bytes;

  ROLLED for (int done = 0; done < rows; done += AHEAD * width) {
    float values[AHEAD][VALUES];
    UNROLLED for (int c = 0; c < AHEAD; ++c) {
      const int own = done + c * width + quad % width, row = first_row + own;
      const u32 wanted = own < rows && row < pixels.length ? inside : 0;
      const i64 offset = row * channel_stride(pixels);
      UNROLLED for (int i = 0; i < VALUES; ++i)
        values[c][i] = wanted >> i & 1 ? *(const float *)((const char *)starts[i] + offset) : 0;
    }
    UNROLLED for (int c = 0; c < AHEAD && done + c * width < rows; ++c) {
      const int own = done + c * width + quad % width, row = first_row + own;
      char *to = line < source.lines ? target + row * LINE_BYTES + 16 * (threadIdx.x % 4 ^ row / 2 % 4) : nullptr;
      split(values[c], first, length, width, totals[own], to, x.piece_bytes);
    }
  }
  __syncthreads();
  if (threadIdx.x < rows) {
    const Totals own = totals[threadIdx.x];
    if (own.lost) atomicAdd(&whole[threadIdx.x].lost, own.lost);
    if (own.peak) atomicMax(&whole[threadIdx.x].peak, own.peak);
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, 3) pack_lanes(KERNEL_ARGUMENTS) {
  __shared__ Totals totals[MOST_CHANNELS];
  grid_dependency_wait();
  blockIdx.y ? pack_side<1>(call, args, totals) : pack_side<0>(call, args, totals);
}

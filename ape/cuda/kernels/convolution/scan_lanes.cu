// Find the largest magnitude of each channel of both operands of a weight's gradient.
//
// Work  A block takes a band of places of a strip of channels. A thread keeps to its channels, and takes all phases of
//       a place in turn, since they share sectors. The grid's second axis chooses the operand.
#include "convolution/lanes.cuh"

constexpr int THREADS = 256;
constexpr int CHANNELS = 16;  // of each thread
constexpr int AHEAD = 2;      // places whose loads are in flight together

template <int SIDE> DEVICE void scan_side(const Call &call, const Args &args, u32 *largest) {
  const LaneSource &source = args.sources[SIDE];
  const Gather &pixels = source.pixels;
  const u32 width = source.scan.width, height = THREADS / width, phases = source.phases, own = threadIdx.x % width;
  const u32 strips = ceil_div(pixels.length, source.scan.strip),
            bands = ceil_div(args.places, source.places_per_thread * height);
  const u32 band = blockIdx.x / strips % bands, matrix = blockIdx.x / strips / bands;
  if (matrix >= args.matrices) return;
  const int first_row = blockIdx.x % strips * source.scan.strip,
            rows = min(source.scan.strip, pixels.length - first_row);
  const u32 first = band * (u32)source.places_per_thread * height,
            end = min(first + (u32)source.places_per_thread * height, (u32)args.places);
  const u32 count = ceil_div(max(rows - (int)own, 0), width);
  const i64 channel_bytes = channel_stride(pixels);
  const char *image = (SIDE ? call.b : call.a) + batch_offset(args, (SIDE ? args.b : args.a).strides, matrix) +
                      (first_row + own) * channel_bytes;
  ROLLED for (int i = threadIdx.x; i < rows; i += THREADS)
    largest[i] = 0;
  __syncthreads();

  float tops[CHANNELS] = {};
  ROLLED for (u32 place = first + threadIdx.x / width, phase = 0; place < end;) {
    float values[AHEAD][CHANNELS];
    UNROLLED for (int i = 0; i < AHEAD; ++i) {
      const Spot spot = spot_of_row(pixels, phase * args.places + place, image);
      const u32 wanted = place < end && spot.is_inside(pixels.box) ? count : 0;
      const char *from = (const char *)__cvta_global_to_generic(spot.bytes);
      UNROLLED for (u32 c = 0; c < CHANNELS; ++c, from += width * channel_bytes)
        values[i][c] = c < wanted ? *(const float *)from : 0;
      if (++phase == phases) {
        phase = 0;
        place += height;
      }
    }
    UNROLLED for (int i = 0; i < AHEAD; ++i) {
      UNROLLED for (int c = 0; c < CHANNELS; ++c)
        tops[c] = larger_or_nan(tops[c], fabsf(values[i][c]));
    }
  }

  UNROLLED for (int c = 0; c < CHANNELS; ++c) {
    const u32 top = width == 1 ? __reduce_max_sync(ALL_LANES, __float_as_uint(tops[c])) : __float_as_uint(tops[c]);
    if (top && (width > 1 || threadIdx.x % 32 == 0)) atomicMax(largest + c * width + own, top);
  }
  __syncthreads();
  ROLLED for (int i = threadIdx.x; i < rows; i += THREADS)
    atomicMax(&totals_of(call, source, matrix)[first_row + i].largest, largest[i]);
}

extern "C" __global__ void __launch_bounds__(THREADS, 3) scan_lanes(KERNEL_ARGUMENTS) {
  __shared__ u32 largest[32 * CHANNELS];
  grid_dependency_wait();
  blockIdx.y ? scan_side<1>(call, args, largest) : scan_side<0>(call, args, largest);
}

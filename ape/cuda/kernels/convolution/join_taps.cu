// Turn the scans of packed pixels into those of windows. One thread takes one window.
//
// Scale       A window takes the scale of its largest pixel. The main loop multiplies each tap's sums by a power of
//             two, at most 1, that brings them there.
// Losses      Those of its pixels, at that scale; and what the factors themselves can cost, which is next to nothing.
// Parameters  TOP and FLOOR, from the scheme's range; ALLOWANCE, from the certificate.
#include "common/failure_counts.cuh"
#include "common/scan.cuh"
#include "convolution/taps.cuh"

// Down to a factor of 2 to this power, the last bits of two values still multiply to a normal number.
constexpr int HARMLESS = -126 - 2 * (FLOOR - 24);

extern "C" __global__ void __launch_bounds__(256) join_taps(KERNEL_ARGUMENTS) {
  grid_dependency_wait();
  if (is_idle_second_pass(call, args)) return;
  const Taps &taps = args.windows.taps;
  const u32 rows = args.a.padded_rows, count = taps.count;
  for (u32 index = blockIdx.x * blockDim.x + threadIdx.x; index < args.a.matrices * rows;
       index += gridDim.x * blockDim.x) {
    const u32 matrix = index / rows, row = index % rows;
    const Scan *pixels = (const Scan *)(call.workspace + taps.pixel_scans) + matrix * taps.pixel_rows + row;
    const bool is_wanted = row < args.m && has_row(args, row);

    int unscale = 0;  // as a word, in which the larger factor is the larger
    _Pragma("unroll 3") for (u32 tap = 0; tap < count; ++tap) {
      const Scan pixel = pixels[rows_to_tap(taps, tap)];
      if (pixel.top != 0) unscale = max(unscale, pixel.unscale);
    }

    Scan window = {0, 0, is_wanted && unscale ? unscale : 1023 << 20, 0};
    float *factor = factors_of(call, args, matrix, 0) + row;
    _Pragma("unroll 3") for (u32 tap = 0; tap < count; ++tap, factor += rows) {
      const Scan pixel = pixels[rows_to_tap(taps, tap)];
      const bool counts = is_wanted && pixel.top != 0;
      const int exponent = counts ? (pixel.unscale >> 20) - (unscale >> 20) : 0;
      const bool is_flushed = exponent < -126;
      const float scale = counts && !is_flushed ? power_of_two(exponent) : 0;
      *factor = scale;
      if (!counts) continue;
      const float top = pixel.top * scale;
      if (isnan(top) || top > window.top) {
        window.top = top;
        window.peak = tap * taps.padded_channels.base + pixel.peak;
      }
      window.lost += args.strict ? pixel.lost : pixel.lost * scale;
      if (exponent < HARMLESS) window.lost += args.k * power_of_two(-126);
      if (is_flushed)
        window.lost += args.strict ? power_of_two(127) : args.k * power_of_two(TOP - 126) / (float)ALLOWANCE;
    }
    window.lost = fminf(window.lost, power_of_two(127));
    scans_of<Scan>(call, args.a, matrix)[row] = window;
  }
}

// Tries the certificate on a few entries before anything is packed, to widen the product or to abandon it.
//
// Grid        A block takes one entry. Those of a GROUP lie in neighbouring rows and columns, which may share sectors.
// Margins     Far fewer failures than a sample could show already cost much time, so it counts the entries that come
//             near failing.
// Parameters  Those of residues.cuh; WIDENING_MARGIN and ABANDONING_MARGIN.
#include "residues/certificate.cuh"

constexpr int WARPS = 4, THREADS = 32 * WARPS;
constexpr int GROUP = 8;
constexpr int AT_ONCE = 8 / PARTS;

DEVICE float magnitude_of(double value, int exponent) {
  return __uint_as_float(magnitude(value, times_two_to(value, exponent)) << 16);
}

// Whether every part passes, if the bounds are multiplied by `gain`.
DEVICE bool passes(const Args &args, const RowScan &a, const RowScan &b, const float (&bounds)[PARTS], float gain,
                   bool is_whole) {
  bool all = true;
  UNROLLED for (int part = 0; part < PARTS; ++part)
    all &= is_certified(args, a, b, part, bounds[part] * gain, is_whole);
  return all;
}

extern "C" __global__ void __launch_bounds__(THREADS, 2) sample_entries(KERNEL_ARGUMENTS) {
  __shared__ float of_warps[2][PARTS][WARPS];
  const u32 group = blockIdx.x / GROUP, groups = gridDim.x / GROUP, member = blockIdx.x % GROUP;
  const int matrix = group * 7 % groups * args.matrices / groups;
  const int row = (group * args.m / groups + member) % args.m;
  const int column = ((group * 13 + 5) % groups * args.n / groups + (3 * member + 1) % GROUP) % args.n;
  const char *left = row_of(call, args, 0, matrix, row), *right = row_of(call, args, 1, matrix, column);
  grid_dependency_wait();
  const RowScan *of_row = scans_of<RowScans>(call, args.a, matrix)[row].by_width;
  const RowScan *of_column = scans_of<RowScans>(call, args.b, matrix)[column].by_width;
  const RowScan a = of_row[args.starts_wide], b = of_column[args.starts_wide];

  float bounds[PARTS] = {};
  ROLLED for (i64 first = 0, turn = 0; first < args.k; first += THREADS * AT_ONCE, turn ^= 1) {
    double x[AT_ONCE][PARTS], y[AT_ONCE][PARTS];
    UNROLLED for (int i = 0; i < AT_ONCE * PARTS; ++i) {
      const i64 k = first + THREADS * (i / PARTS) + threadIdx.x;
      x[i / PARTS][i % PARTS] = k < args.k ? ((const double *)(left + k * args.a.strides.column))[i % PARTS] : 0;
      y[i / PARTS][i % PARTS] = k < args.k ? ((const double *)(right + k * args.b.strides.column))[i % PARTS] : 0;
    }
    UNROLLED for (int part = 0; part < PARTS; ++part) {
      float sum = 0;
      UNROLLED for (int i = 0; i < AT_ONCE * PARTS; ++i)
        sum += magnitude_of(x[i / PARTS][i % PARTS], a.exponent) *
               magnitude_of(y[i / PARTS][i % PARTS ^ part], b.exponent);
      of_warps[turn][part][threadIdx.x / 32] = sum_over_warp(sum);
    }
    __syncthreads();
    UNROLLED for (int i = 0; i < PARTS * WARPS; ++i)
      bounds[i / WARPS] += of_warps[turn][i / WARPS][i % WARPS];
    if (passes(args, a, b, bounds, 1.f / WIDENING_MARGIN, false)) return;
  }
  if (threadIdx.x || passes(args, a, b, bounds, 1.f / WIDENING_MARGIN, true)) return;

  Survey &survey = survey_of(call, args);
  if (args.may_widen) survey.widens = 1;
  const RowScan &last_a = of_row[args.starts_wide | args.may_widen],
                &last_b = of_column[args.starts_wide | args.may_widen];
  const float gain = power_of_two(last_a.exponent - a.exponent + last_b.exponent - b.exponent) / ABANDONING_MARGIN;
  if (!passes(args, last_a, last_b, bounds, gain, true) && atomicAdd(&survey.hard_samples, 1) >= args.most_hard_samples)
    survey.sample_gave_up = 1;
}

// Finds the scale of each row of A and each column of B, and what rounding it to integers will lose.
//
// Grid        x for each ROWS rows, and y for the operand. PHASES threads share a row, and take its values in turn.
// Parameters  Those of residues.cuh; ROOTS, which a scaled row's 2-norm may not pass in a narrow product and a wide one.
#include "residues/residues.cuh"

constexpr int ROWS = 16;
constexpr int PHASES = 32;
constexpr int AT_ONCE = 8 / PARTS;
constexpr int NO_BIT = 4096;

// The sums are of the values over 2^(top - 1023), so that they neither overflow nor vanish.
struct Sums {
  double squares;
  double sizes[PARTS];
  int top;               // the largest exponent field, or 1
  int least_bit[PARTS];  // the lowest that is set in any value, with 0 for 2^-1075

  DEVICE double scale() const { return two_to(1023 - min(top, 2045)); }

  DEVICE void raise_top(int to) {
    if (to <= top) return;
    const double factor = two_to(max(min(top, 2045) - min(to, 2045), -500));  // what is lower still counts for nothing
    squares *= factor * factor;
    UNROLLED for (int part = 0; part < PARTS; ++part)
      sizes[part] *= factor;
    top = to;
  }

  DEVICE void add(double x, int part) {
    const double size = fabs(x) * scale();
    squares = fma(size, size, squares);
    sizes[part] += size;
    const int field = __double2hiint(x) >> 20 & 0x7FF;
    const int bit = max(field, 1) + __ffsll(__double_as_longlong(x) | 1ll << 52) - 1;
    least_bit[part] = x == 0 ? least_bit[part] : min(least_bit[part], bit);
  }

  DEVICE void add(Sums other) {
    raise_top(other.top);
    other.raise_top(top);
    squares += other.squares;
    UNROLLED for (int part = 0; part < PARTS; ++part) {
      sizes[part] += other.sizes[part];
      least_bit[part] = min(least_bit[part], other.least_bit[part]);
    }
  }
};

DEVICE int exponent_of(double x) { return (__double2hiint(x) >> 20 & 0x7FF) - 1023; }

DEVICE RowScan scan_of(const Sums &sums, const Args &args, double root) {
  RowScan scan = {};
  if (sums.squares == 0) return scan;
  if (sums.top == 0x7FF) {
    UNROLLED for (float &loss : scan.loss)
      loss = INFINITY;
    return scan;
  }
  const int gain = exponent_of(root * rsqrt(sums.squares));
  scan.exponent = gain + 1023 - min(sums.top, 2045);

  // With steps this short, whole numbers could be certified and yet be inexact.
  const bool must_be_exact = scan.exponent < 0 && two_to(min(-scan.exponent - 1, 64)) <= args.tolerance;
  UNROLLED for (int part = 0; part < PARTS; ++part) {
    const double loss = sums.least_bit[part] - 1075 + scan.exponent < 0 ? 0.5 : 0;
    scan.loss[part] = loss && must_be_exact ? INFINITY : (float)loss;
    scan.size[part] = __double2float_ru(sums.sizes[part] * two_to(gain) + loss * args.k);
  }
  return scan;
}

extern "C" __global__ void __launch_bounds__(ROWS *PHASES) scan_rows(KERNEL_ARGUMENTS) {
  __shared__ Sums of_threads[PHASES][ROWS];
  const Operand &x = blockIdx.y + args.first_side ? args.b : args.a;
  const u32 strips = x.padded_rows / ROWS;
  const bool is_down = is_column_major(x.strides);
  const int own = is_down ? threadIdx.x % ROWS : threadIdx.x / PHASES;
  const int phase = is_down ? threadIdx.x / ROWS : threadIdx.x % PHASES;
  const int matrix = blockIdx.x / strips;
  const int first_row = blockIdx.x % strips * ROWS;
  grid_dependency_wait();
  if (matrix >= x.matrices) return;

  Sums sums = {0, {}, 1};
  UNROLLED for (int part = 0; part < PARTS; ++part)
    sums.least_bit[part] = NO_BIT;
  const char *from = (&x == &args.a ? call.a : call.b) + offset_of(args, x.strides, matrix, first_row + own, phase);
  ROLLED for (int left = first_row + own < x.rows ? args.k - phase : 0; left > 0; left -= AT_ONCE * PHASES) {
    double values[AT_ONCE * PARTS];
    int top = 0;
    UNROLLED for (int i = 0; i < AT_ONCE; ++i, from += PHASES * x.strides.column) {
      UNROLLED for (int part = 0; part < PARTS; ++part)
        values[i * PARTS + part] = i * PHASES < left ? ((const double *)from)[part] : 0;
    }
    UNROLLED for (int i = 0; i < AT_ONCE * PARTS; ++i)
      top = max(top, __double2hiint(values[i]) & 0x7FF00000);
    sums.raise_top(top >> 20);
    UNROLLED for (int i = 0; i < AT_ONCE * PARTS; ++i)
      sums.add(values[i], i % PARTS);
  }

  of_threads[phase][own] = sums;
  ROLLED for (int half = PHASES / 2; half > 0; half /= 2) {
    __syncthreads();
    if (threadIdx.x < half * ROWS)
      of_threads[threadIdx.x / ROWS][threadIdx.x % ROWS].add(of_threads[threadIdx.x / ROWS + half][threadIdx.x % ROWS]);
  }
  __syncwarp();
  constexpr double roots[] = {ROOTS};
  if (const int row = threadIdx.x % ROWS, width = threadIdx.x / ROWS; width < 2) {
    scans_of<RowScans>(call, x, matrix)[first_row + row].by_width[width] =
        scan_of(of_threads[0][row], args, width ? roots[1] : roots[0]);
  }
}

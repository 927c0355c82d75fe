// Turn the planes of residues into the result, by the Chinese remainder theorem, in the squares that have them.
//
// Exactness   A weight is three limbs, so short that their sums do not round. Where an entry is not far smaller than it
//             could be, the last two limbs are taken as one. A whole number or a zero stays what it is.
// Complex     The sum of a modulus's two planes is twice the real part, and their difference 2s times the imaginary
//             one.
// Grid        A block takes WORDS words for each thread, which lie in the same columns.
// Parameters  Those of residues.cuh; WEIGHTS, by part and modulus; PRODUCT, of the moduli; and WIDE_WEIGHTS and
//             WIDE_PRODUCT. Limbs come largest first.
#include "residues/certificate.cuh"

constexpr int WORDS = 4;
constexpr int BIAS = 128 * PARTS;

// A biased residue is read as a subnormal double, which takes no conversion. With these gains the sums are normal.
constexpr double WEIGHT_GAIN = 0x1p874;
constexpr double SUM_GAIN = 0x1p-200;
constexpr int SUM_EXPONENT = -200;

template <int LIMBS> DEVICE constexpr double limb_of(const double (&x)[3], int i) {
  return LIMBS == 2 && i == 1 ? x[1] + x[2] : x[i];
}

template <bool WIDE, int LIMBS> DEVICE constexpr double weight(int part, int q, int i) {
  constexpr double narrow[][3] = {WEIGHTS}, wide[][3] = {WIDE_WEIGHTS};
  return limb_of<LIMBS>(WIDE ? wide[part * MODULUS_COUNT + q] : narrow[part * (MODULUS_COUNT - 1) + q], i);
}

template <bool WIDE, int LIMBS> DEVICE constexpr double product(int i) {
  constexpr double both[][3] = {{PRODUCT}, {WIDE_PRODUCT}};
  return limb_of<LIMBS>(both[WIDE], i);
}

// One part of one entry, times SUM_GAIN. The words' bytes are biased by 128.
template <bool WIDE, int LIMBS, int PART> DEVICE double combined(const u32 (&words)[plane_count(WIDE)], int at) {
  double limbs[3] = {};
  UNROLLED for (int q = 0; q < MODULUS_COUNT - !WIDE; ++q) {
    UNROLLED for (int i = 0; i < LIMBS; ++i)
      limbs[i] -= BIAS * SUM_GAIN * weight<WIDE, LIMBS>(PART, q, i);
  }
  UNROLLED for (int q = 0; q < MODULUS_COUNT - !WIDE; ++q) {
    u32 x = __byte_perm(words[PARTS * q], 0, 0x4440 + at);
    if (PARTS == 2)
      x += PART ? BIAS - __byte_perm(words[2 * q + PARTS - 1], 0, 0x4440 + at)
                : __byte_perm(words[2 * q + PARTS - 1], 0, 0x4440 + at);
    UNROLLED for (int i = 0; i < LIMBS; ++i)
      limbs[i] = fma(__hiloint2double(0, x), WEIGHT_GAIN * weight<WIDE, LIMBS>(PART, q, i), limbs[i]);
  }
  const double turns = fma(limbs[0], 1 / (SUM_GAIN * product<WIDE, 3>(0)), 0x1.8p52) - 0x1.8p52;
  UNROLLED for (int i = 0; i < LIMBS; ++i)
    limbs[i] = fma(-turns, SUM_GAIN * product<WIDE, LIMBS>(i), limbs[i]);
  const double head = limbs[0] + limbs[1];
  return LIMBS == 2 ? head : head + (limbs[0] - head + limbs[1] + limbs[2]);
}

// Two limbs are off by less than 2^-76 of the product, and so by under a quarter of the last bit of anything this
// large.
template <bool WIDE> DEVICE bool needs_three_limbs(double sum) {
  return fabs(sum) < 0x1p-21 * SUM_GAIN * product<WIDE, 3>(0);
}

// A thread's word of each plane.
struct Stack {
  const u32 *first;
  i64 plane_words;

  template <int PLANES> DEVICE void load(u32 (&words)[PLANES]) const {
    UNROLLED for (int plane = 0; plane < PLANES; ++plane)
      words[plane] = first[plane * plane_words] ^ 0x80808080;
  }
};

// A sum rarely needs three limbs, and inline this function would hold on to registers.
template <bool WIDE, int PART> __device__ __noinline__ double in_three_limbs(Stack stack, int at) {
  u32 words[plane_count(WIDE)];
  stack.load(words);
  return combined<WIDE, 3, PART>(words, at);
}

template <bool WIDE> DEVICE void combine(const Call &call, const Args &args, const Word &first) {
  const Result result(call, args, first.matrix);
  const RowScans *rows = scans_of<RowScans>(call, args.a, first.matrix);
  const RowScans *columns = scans_of<RowScans>(call, args.b, first.matrix) + first.column;
  Stack stack = {&first.in_plane(call, args, 0), args.matrices * args.a.padded_rows * args.b.padded_rows / 4};
  int of_alpha;  // its exponent joins the others, so that nothing overflows or underflows early
  const double alpha = frexp(call.alpha.real, &of_alpha);
  const int of_columns[] = {of_alpha - SUM_EXPONENT - columns[0].by_width[WIDE].exponent,
                            of_alpha - SUM_EXPONENT - columns[1].by_width[WIDE].exponent};

  ROLLED for (int row = first.row; row < min((int)args.m, first.row + 32 * WORDS); row += 32, stack.first += 256) {
    u32 words[plane_count(WIDE)];
    stack.load(words);
    const int of_rows[] = {rows[row].by_width[WIDE].exponent, rows[row + 8].by_width[WIDE].exponent};
    double sums[PARTS][4];
    UNROLLED for (int at = 0; at < 4; ++at) {
      sums[0][at] = combined<WIDE, 2, 0>(words, at);
      if (PARTS == 2) sums[PARTS - 1][at] = combined<WIDE, 2, PARTS - 1>(words, at);
    }
    UNROLLED for (int i = 0; i < 4 * PARTS; ++i) {
      double &sum = sums[i / 4][i % 4];
      if (needs_three_limbs<WIDE>(sum))
        sum = i < 4 ? in_three_limbs<WIDE, 0>(stack, i) : in_three_limbs<WIDE, PARTS - 1>(stack, i % 4);
    }
    UNROLLED for (int h = 0; h < 2; ++h) {
      double values[2 * PARTS];
      UNROLLED for (int i = 0; i < 2 * PARTS; ++i)
        values[i] = times_two_to(alpha * sums[i % PARTS][2 * h + i / PARTS],
                                 min(max(of_columns[i / PARTS] - of_rows[h], -1100), 1300));
      if (row + 8 * h < args.m) result.store_two(row + 8 * h, first.column, values);
    }
  }
}

extern "C" __global__ void __launch_bounds__(256, 4 / PARTS) combine_residues(KERNEL_ARGUMENTS) {
  const Word first(args, WORDS * blockIdx.x);
  grid_dependency_wait();
  if (first.column >= args.n || is_left_out(args, first.row, first.column)) return;
  const bool wide = is_wide(call, args);
  if (is_abandoned(call, args) | is_done_whole(call, args, first.matrix, first.row, first.column)) return;
  wide ? combine<true>(call, args, first) : combine<false>(call, args, first);
}

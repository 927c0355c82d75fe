// From the planes of residues to the result, by the Chinese remainder theorem, in the squares that were certified.
//
// Exactness   A weight is three doubles, so short that their sums do not round. An entry is rounded once, and a whole
//             number or a zero stays what it is.
// Complex     The sum of a modulus's two planes is twice the real part, and their difference 2s times the imaginary one.
// Parameters  Those of residues.cuh; WEIGHTS, by part and modulus; PRODUCT, of the moduli. Limbs come largest first.
#include "residues/residues.cuh"

DEVICE double as_double(int x) { return __hiloint2double(0x43300000, x + 512) - (0x1p52 + 512); }
DEVICE int signed_byte(u32 word, int at) { return (signed char)(word >> 8 * at); }

DEVICE double combined(const u32 (&words)[PLANES], int at, int part) {
  constexpr double weights[][3] = {WEIGHTS};
  constexpr double product[] = {PRODUCT};
  double limbs[3] = {};
  UNROLLED for (int q = 0; q < MODULUS_COUNT; ++q) {
    const int other = PARTS == 2 ? signed_byte(words[PARTS * q + PARTS - 1], at) : 0;
    const double x = as_double(signed_byte(words[PARTS * q], at) + (part ? -other : other));
    UNROLLED for (int i = 0; i < 3; ++i) limbs[i] = fma(x, weights[part * MODULUS_COUNT + q][i], limbs[i]);
  }
  const double turns = fma(limbs[0], 1 / product[0], 0x1.8p52) - 0x1.8p52;
  UNROLLED for (int i = 0; i < 3; ++i) limbs[i] = fma(-turns, product[i], limbs[i]);
  const double head = limbs[0] + limbs[1];
  return head + (limbs[0] - head + limbs[1] + limbs[2]);
}

extern "C" __global__ void __launch_bounds__(256) combine_residues(KERNEL_ARGUMENTS) {
  const Word word(args);
  grid_dependency_wait();
  if (word.row >= args.m || word.column >= args.n || is_left_out(args, word.row, word.column)) return;
  u32 words[PLANES];
  const i64 plane_words = args.matrices * args.a.padded_rows * args.b.padded_rows / 4;
  const u32 *from = &word.in_plane(call, args, 0);
  UNROLLED for (int plane = 0; plane < PLANES; ++plane) words[plane] = from[plane * plane_words];
  if (has_failed(call, args, 1, word.matrix, word.row, word.column)) return;

  const Result result(call, args, word.matrix);
  int of_alpha;  // its exponent joins the others, so that nothing overflows or underflows early
  const double alpha = frexp(call.alpha.real, &of_alpha);
  UNROLLED for (int at = 0; at < 4; ++at) {
    const int i = word.row + at / 2 * 8;
    const int j = word.column + at % 2;
    const int of_scales = scans_of<RowScan>(call, args.a, word.matrix)[i].exponent + scans_of<RowScan>(call, args.b, word.matrix)[j].exponent;
    UNROLLED for (int part = 0; part < PARTS; ++part) {
      const double scaled = times_two_to(alpha * combined(words, at, part), min(max(of_alpha - of_scales, -1300), 1100));
      if (i < args.m && j < args.n) result.store(i, j, part, scaled);
    }
  }
}

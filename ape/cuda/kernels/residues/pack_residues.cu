// Rounds the scaled rows to 64-bit integers, and writes their magnitudes and their residues.
//
// Complex     With s * s = -1 modulo p, x + iy has the residues x + sy and x - sy, and each multiplies by itself.
//             A conjugate's y is negated as it is read. The scans do not depend on signs.
// Grid        x for each ROWS rows by LINES lines, and y for the operand. Eight threads share a row's line.
// Parameters  Those of residues.cuh.
#include "residues/certificate.cuh"

constexpr int ROWS = 32;
constexpr int LINES = 2;
constexpr int RUN = 8;  // values, for each thread and line

DEVICE void load_run(double (&values)[RUN * PARTS], const char *from, i64 stride, int count) {
  if (stride == 8 * PARTS && (u64)from % 16 == 0 && count >= RUN) {
    UNROLLED for (int i = 0; i < RUN * PARTS / 2; ++i)
      *(double2 *)(values + 2 * i) = ((const double2 *)from)[i];
  } else {
    UNROLLED for (int i = 0; i < RUN * PARTS; ++i)
      values[i] = i / PARTS < count ? ((const double *)(from + i / PARTS * stride))[i % PARTS] : 0;
  }
}

DEVICE u32 weighted_bytes(i64 x, const u32 (&powers)[2], u32 offset) {
  return __dp4a((u32)x, powers[0], __dp4a((u32)(x >> 32) ^ 1u << 31, powers[1], offset));
}

DEVICE void store_run(char *to, const u32 (&bytes)[RUN]) { *(uint2 *)to = {low_bytes(bytes), low_bytes(bytes + 4)}; }

extern "C" __global__ void __launch_bounds__(256) pack_residues(KERNEL_ARGUMENTS) {
  constexpr Modulus moduli[] = {MODULI};
  const Operand &x = blockIdx.y + args.first_side ? args.b : args.a;
  const u32 strips = x.padded_rows / ROWS;
  const u32 stretches = args.lines / LINES;
  const int matrix = blockIdx.x / strips / stretches;
  const int row = blockIdx.x % strips * ROWS + threadIdx.x / 8;
  const int first_line = blockIdx.x / strips % stretches * LINES;
  grid_dependency_wait();
  if (matrix >= x.matrices || is_abandoned(call, args)) return;

  const bool has_last = is_wide(call, args);
  const int exponent = scans_of<RowScans>(call, x, matrix)[row].by_width[has_last].exponent;
  const u32 imaginary_sign = args.conjugates[blockIdx.y + args.first_side] ? SIGN_BIT : 0;
  const char *from = row_of(call, args, blockIdx.y + args.first_side, matrix, row);
  const int within = threadIdx.x % 8 * RUN ^ (args.swizzle ? row / 2 % 4 * 16 : 0);
  ROLLED for (int line = first_line; line < first_line + LINES; ++line) {
    const int first = line * LINE_BYTES + threadIdx.x % 8 * RUN;
    double values[RUN * PARTS];
    load_run(values, from + first * x.strides.column, x.strides.column, row < x.rows ? args.k - first : 0);
    char *to = pieces_of(call, x, matrix) + row * x.row_bytes + line * x.line_bytes + within;
    i64 integers[PARTS][RUN];
    UNROLLED for (int piece = 0; piece < MAGNITUDES; ++piece, to += x.piece_bytes) {
      u32 sizes[4];
      UNROLLED for (int i = 0, part = piece / 2, at = piece % 2 * 4; i < 4; ++i, ++at) {
        const double value = part ? flipped(values[at * PARTS + part], imaginary_sign) : values[at * PARTS];
        const double scaled = times_two_to(value, exponent);
        integers[part][at] = __double2ll_rn(scaled);
        sizes[i] = magnitude(value, scaled);
      }
      *(uint2 *)to = {__byte_perm(sizes[0], sizes[1], 0x5410), __byte_perm(sizes[2], sizes[3], 0x5410)};
    }
    UNROLLED for (int q = 0; q < MODULUS_COUNT; ++q) {
      if (q == MODULUS_COUNT - 1 && !has_last) break;
      const Modulus modulus = moduli[q];
      u32 bytes[PARTS][RUN];
      UNROLLED for (int i = 0; i < RUN; ++i) {
        const u32 real = weighted_bytes(integers[0][i], modulus.powers[0], modulus.offsets[0]);
        const u32 imaginary = PARTS == 2 ? weighted_bytes(integers[PARTS - 1][i], modulus.powers[1], 0) : 0;
        const u32 bits[] = {real + imaginary, real - imaginary + (modulus.offsets[1] - modulus.offsets[0])};
        UNROLLED for (int part = 0; part < PARTS; ++part)
          bytes[part][i] = residue(bits[part], modulus.p, 1.f / modulus.p);
      }
      UNROLLED for (int part = 0; part < PARTS; ++part, to += x.piece_bytes)
        store_run(to, bytes[part]);
    }
  }
}

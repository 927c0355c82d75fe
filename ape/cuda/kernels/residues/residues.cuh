// What the kernels of FP64 products share: the moduli, the rows' scans and the planes of residues.
//
// A packed operand has MAGNITUDES pieces of magnitudes, and then a piece for each plane. A product is narrow or wide,
// and only a wide one uses the last modulus.
// Parameters  PARTS, 1 or for complex numbers 2; MODULI, rows of ape/algos/residues.py's table.
#pragma once
#include "common/packed_operands.cuh"
#include "common/triangle.cuh"

// A value's bytes times the powers of 256, plus an offset, are the bits of a float that is congruent to it.
struct Modulus {
  u32 p;
  u32 powers[2][2];  // by part, and for its low and its high word. The imaginary part's are times the root of -1.
  u32 offsets[2];    // by plane, which take away the values' bias of 2^63
  u32 sum_offset;    // takes away the bias of a 32-bit sum
};

constexpr Modulus ALL_MODULI[] = {MODULI};
constexpr int MODULUS_COUNT = sizeof(ALL_MODULI) / sizeof(Modulus);
constexpr int MAGNITUDES = 2 * PARTS;  // in bfloat16, so that a piece holds every other four values of a part

DEVICE constexpr int plane_count(bool is_wide) { return PARTS * (MODULUS_COUNT - !is_wide); }

// In the low byte, the residue nearest to zero. The FMA rounds the quotient to a whole number.
DEVICE u32 residue(u32 bits, u32 p, float reciprocal) {
  return bits - p * __float_as_uint(fmaf(__uint_as_float(bits), reciprocal, 0x1.8p23f));
}

DEVICE u32 low_bytes(const u32 *x) {
  return __byte_perm(__byte_perm(x[0], x[1], 0x40), __byte_perm(x[2], x[3], 0x40), 0x5410);
}

__constant__ Modulus MODULI_IN_MEMORY[] = {MODULI};

// Reduces 32-bit sums, by the modulus of a plane that is known only at run time.
struct Reducer {
  const u32 p;
  const u32 powers;
  const u32 offset;
  const float reciprocal = __fdiv_rn(1, p);

  DEVICE Reducer(const Modulus &modulus) : p(modulus.p), powers(modulus.powers[0][0]), offset(modulus.sum_offset) {}
  DEVICE Reducer(int plane) : Reducer(MODULI_IN_MEMORY[plane / PARTS]) {}
  DEVICE u32 operator()(int sum) const { return residue(__dp4a(sum ^ 1u << 31, powers, offset), p, reciprocal); }
};

// A row times 2^exponent is rounded to integers, in whose units the rest is given.
struct alignas(16) RowScan {
  int exponent;
  float loss[PARTS];  // the most that rounding moves a value. It is infinite in a row that must fail.
  float size[PARTS];  // at least the sum of the magnitudes, rounded or not
};

struct RowScans {
  RowScan by_width[2];
};

// The bits of a bfloat16 that is at most a scaled value's magnitude, but at least 1 unless the value is zero.
// Four significant bits are enough, and take the tensor cores less power than eight.
DEVICE u32 magnitude(double value, double scaled) {
  const bool is_zero = !(__double2hiint(value) << 1 | __double2loint(value));
  return is_zero ? 0 : max(__double2hiint(scaled) >> 13 & 0x3FFF0u, 1023u << 7) - (1023 - 127 << 7);
}

DEVICE bool is_left_out(const Args &args, int row, int column) {
  return args.triangular && column / SQUARE > row / SQUARE;
}

// A plane holds tiles of 256 x 128 residues in the order of wgmma's sums: 8 runs of 16 bytes for each of 256 threads.
constexpr int TILE_WORDS = 256 * 128 / 4;

DEVICE u32 *residue_tile(const Call &call, const Args &args, int plane, int matrix, int row, int column) {
  const i64 tile =
      ((plane * args.matrices + matrix) * (args.a.padded_rows / 256) + row / 256) * (args.b.padded_rows / 128) +
      column / 128;
  return (u32 *)(call.workspace + args.residues) + tile * TILE_WORDS;
}

// The entries in one word: two columns of a row, and then of the row 8 further on. A block takes groups of 256 words.
// In four groups running, a thread's words lie 32 rows apart.
struct Word {
  int matrix;
  int row;
  int column;
  int index;  // in its tile

  DEVICE Word(const Args &args, u32 group) {
    const u32 tile = group / (TILE_WORDS / 256);
    const u32 across = args.b.padded_rows / 128;
    const u32 down = args.a.padded_rows / 256;
    index = group % (TILE_WORDS / 256) * 256 + threadIdx.x;
    const int run = index / 1024;
    const int thread = index / 4 % 256;
    matrix = tile / across / down;
    row = tile / across % down * 256 + run / 4 * 128 + thread / 32 * 16 + thread % 32 / 4;
    column = tile % across * 128 + run % 4 * 32 + index % 4 * 8 + thread % 4 * 2;
  }

  DEVICE u32 &in_plane(const Call &call, const Args &args, int plane) const {
    return residue_tile(call, args, plane, matrix, row, column)[index];
  }
};

constexpr u32 SIGN_BIT = 1u << 31;

// -x if `sign` is SIGN_BIT, and x if it is 0.
DEVICE double flipped(double x, u32 sign) { return __hiloint2double(__double2hiint(x) ^ sign, __double2loint(x)); }

DEVICE double two_to(int exponent) { return __hiloint2double(1023 + exponent << 20, 0); }

// x * 2^exponent, for an exponent from -2044 to 2046. Only the second step can round, unless the result is 0 either
// way.
DEVICE double times_two_to(double x, int exponent) {
  return x * two_to(exponent / 2) * two_to(exponent - exponent / 2);
}

DEVICE const char *row_of(const Call &call, const Args &args, int side, int matrix, int row) {
  return (side ? call.b : call.a) + offset_of(args, (side ? args.b : args.a).strides, matrix, row, 0);
}

// One matrix of out = alpha * sum + beta * c. A complex product has no `c`.
struct Result {
  const Call &call;
  const Args &args;
  const char *c;
  char *out;

  DEVICE Result(const Call &call, const Args &args, int matrix)
      : call(call), args(args), c(call.c + batch_offset(args, args.c, matrix)),
        out(call.out + batch_offset(args, args.out, matrix)) {}

  DEVICE double addend(int i, int j) const {
    return PARTS == 1 && args.c_type ? *(const double *)(c + i * args.c.row + j * args.c.column) : 0;
  }

  DEVICE void store(int i, int j, int part, double scaled, double added) const {
    if (PARTS == 1 && args.c_type) scaled = fma(call.beta.real, added, scaled);
    ((double *)(out + i * args.out.row + j * args.out.column))[part] = scaled;
  }

  DEVICE void store(int i, int j, int part, double scaled) const { store(i, j, part, scaled, addend(i, j)); }

  // Columns j and j + 1, as far as they exist.
  DEVICE void store_two(int i, int j, const double (&scaled)[2 * PARTS]) const {
    char *to = out + i * args.out.row + j * args.out.column;
    if (args.out.column == 8 * PARTS && (u64)to % 16 == 0 && j + 1 < args.n && !args.c_type) {
      UNROLLED for (int at = 0; at < PARTS; ++at)
        __stcs((double2 *)to + at, {scaled[2 * at], scaled[2 * at + 1]});
      return;
    }
    UNROLLED for (int at = 0; at < 2 * PARTS; ++at) {
      if (j + at / PARTS < args.n) store(i, j + at / PARTS, at % PARTS, scaled[at]);
    }
  }
};

// Elements whose type is known only at run time, by a code: their bytes, and flags for their kind.
#pragma once
#include "common/common.cuh"

constexpr int SIGNED = 16, FLOATING = 32, VARIANT = 64, COMPLEX = 128;  // a complex type has the bytes of one part
constexpr int FLOAT16 = FLOATING | 2, BFLOAT16 = VARIANT | FLOAT16;
constexpr int FLOAT32 = FLOATING | 4, TFLOAT32 = VARIANT | FLOAT32;
constexpr int FLOAT64 = FLOATING | 8;

DEVICE int bytes_of(int type) { return type & 15; }
DEVICE bool is_signed(int type) { return type & SIGNED; }

// The low bytes of `bits`, extended as the type would be.
DEVICE u64 extended(u64 bits, int type) {
  const int spare = 64 - 8 * bytes_of(type);
  return is_signed(type) ? (i64)(bits << spare) >> spare : bits << spare >> spare;
}

DEVICE u64 load_integer(const char *from, int type) {
  const int bytes = bytes_of(type);
  const u64 bits = bytes == 8   ? *(const u64 *)from
                   : bytes == 4 ? *(const u32 *)from
                   : bytes == 2 ? *(const u16 *)from
                                : *from;
  return extended(bits, type);
}

DEVICE void store_integer(char *to, int type, u64 bits) {
  const int bytes = bytes_of(type);
  if (bytes == 8) *(u64 *)to = bits;
  if (bytes == 4) *(u32 *)to = bits;
  if (bytes == 2) *(u16 *)to = bits;
  if (bytes == 1) *to = bits;
}

// A float of two bytes, or one of four as it is.
DEVICE float as_float(float value, int) { return value; }

DEVICE float as_float(u16 bits, int type) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return type == BFLOAT16 ? __uint_as_float(bits << 16) : value;
}

DEVICE u16 as_two_bytes(float value, int type) {
  u16 half, brain;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(value));
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(brain) : "f"(value));
  return type == BFLOAT16 ? brain : half;
}

// A float of at most four bytes.
DEVICE float load_float(const char *from, int type) {
  return bytes_of(type) == 4 ? *(const float *)from : as_float(*(const u16 *)from, type);
}

// An element of any type.
template <class Real> DEVICE Real load_as(const char *from, int type) {
  if (type == FLOAT64) return *(const double *)from;
  if (type & FLOATING) return load_float(from, type);
  const u64 bits = load_integer(from, type);
  return is_signed(type) ? (Real)(i64)bits : (Real)bits;
}

template <class Real> struct alignas(2 * sizeof(Real)) Complex {
  Real real;
  Real imaginary;
};

// A float or a complex number, of any width.
template <class Real> DEVICE Complex<Real> load_complex(const char *from, int type) {
  if (type == (COMPLEX | FLOAT32)) {
    const Complex<float> value = *(const Complex<float> *)from;
    return {value.real, value.imaginary};
  }
  const int part = type & ~COMPLEX;
  return {load_as<Real>(from, part), type & COMPLEX ? load_as<Real>(from + bytes_of(part), part) : 0};
}

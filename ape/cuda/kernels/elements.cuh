// Elements whose type is known only at run time, by a code: their bytes, and flags for their kind.
#pragma once
#include "common.cuh"

DEVICE int bytes_of(int type) { return type & 15; }
DEVICE bool is_signed(int type) { return type & 16; }
DEVICE bool is_floating(int type) { return type & 32; }

// The low bytes of `bits`, extended as the type would be.
DEVICE u64 extended(u64 bits, int type) {
  const int spare = 64 - 8 * bytes_of(type);
  return is_signed(type) ? (i64)(bits << spare) >> spare : bits << spare >> spare;
}

DEVICE u64 load_integer(const char *from, int type) {
  const int bytes = bytes_of(type);
  const u64 bits = bytes == 8 ? *(const u64 *)from : bytes == 4 ? *(const u32 *)from : bytes == 2 ? *(const u16 *)from : *from;
  return extended(bits, type);
}

DEVICE void store_integer(char *to, int type, u64 bits) {
  const int bytes = bytes_of(type);
  if (bytes == 8) *(u64 *)to = bits;
  if (bytes == 4) *(u32 *)to = bits;
  if (bytes == 2) *(u16 *)to = bits;
  if (bytes == 1) *to = bits;
}

// An integer of any type, or a float of this one.
template <class Float> DEVICE Float load_as(const char *from, int type) {
  if (is_floating(type)) return *(const Float *)from;
  const u64 bits = load_integer(from, type);
  return is_signed(type) ? (Float)(i64)bits : (Float)bits;
}

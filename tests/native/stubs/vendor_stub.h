// What a caller needs of the stubs that the interposer stands in front of. tests/support/front.py has the same structs.
#pragma once

#include "stub.h"

// The caller makes its own handles. A function notes its call there, computes nothing, and returns `status`.
typedef struct {
  i64 release;  // 12 or 13. A library of the other release refuses the handle.
  i64 math_mode, pointer_mode;
  Stream stream;
  i64 status;
  i64 calls;
  const char *function;  // this and the words are of the last call
  i64 words[24];
} VendorHandle;

// A descriptor of cuBLASLt's is an array of these, by their numbers.
typedef struct {
  i64 bytes, value;  // 0 bytes if the release lacks it
} Attribute;

// The table of operands: all that changes from one call of a program to the next. `Operands` in Python defines it.
#pragma once

#include "status.h"

// C needs only the entries of a product by name.
typedef enum {
  SLOT_A,
  SLOT_B,
  SLOT_C,
  SLOT_OUT,
  SLOT_WORKSPACE,
  SLOT_COUNTER = 6,
  SLOT_BIAS,
  SLOT_ALPHA = 9,
  SLOT_BETA,
  SLOT_INTEGER_ALPHA,
  SLOT_INTEGER_BETA,
  SLOT_ALPHA_IMAGINARY,
  SLOT_BETA_IMAGINARY,
  SLOT_ALPHA_SIZE,
  SLOT_TURN_REAL,
  SLOT_TURN_IMAGINARY,
  SLOT_COUNT = 30
} Slot;

typedef union {
  i64 word;
  double real;
} Operand;

typedef struct {
  Operand at[SLOT_COUNT];
} Operands;

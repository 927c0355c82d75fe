// The cache of programs, by all that the planner was told.
#pragma once

#include "product.h"

// `Key` in ape/dispatch/blas_keys.py has the same fields. A scalar stands for all that would be planned alike.
typedef struct {
  i64 type;  // of A and B, as a cudaDataType
  Shape shape;
  i64 algo, is_captured;
  i64 limit;  // on the workspace, or 0 for the usual one
  double alpha, alpha_imaginary, beta;
  Finish finish;
  i64 is_offered;  // by the interposer, which wants a verdict too
  i64 is_by_pointers, is_3m;
  Form form;
} Key;

Key key_of(const Product *product, i64 algo, bool is_captured);

// Return the program that is kept for a key, or null; and ask the planner for one. The caller releases either.
Program *cached_program(Context *context, const Key *key);
Status plan_program(Context *context, const Key *key, Program **program);

// Have every key planned again, because a setting has changed.
SHARED void ape_forget_programs(void);

// The cache of programs, by all that the planner was told.
#pragma once

#include "program.h"

// `Key` in ape/dispatch/questions.py has the same fields. A scalar stands for all that would be planned alike.
typedef struct {
  i64 type;  // of A and B, as a cudaDataType
  Shape shape;
  i64 algo, is_captured;
  i64 limit;  // on the workspace, or 0 for the usual one
  double alpha, alpha_imaginary, beta;
} Key;

// Return the program for a key, which the caller releases. A miss asks the planner.
Status program_for(Context *context, const Key *key, Program **program);

// Have every key planned again, because a setting has changed.
FOR_PYTHON void ape_forget_programs(void);

// What happens to a finished sum. ape/epilogue/finish.py is its twin.
//
// Plain    out = alpha * sum + beta * c, in FP64, which holds it at any scale, rounded once to FP32.
// Else     z = alpha * sum + bias; out = activation(z) + c, or z * activation'(grad_at) + c; rounded once to out's
//          type.
// Only a kernel compiled with HAS_EPILOGUE has the code for the second, which triples its size and its time to compile.
#pragma once
#include "common/elements.cuh"
#include "common/arguments.cuh"
#include "finish/activations.cuh"

#ifndef HAS_EPILOGUE
#define HAS_EPILOGUE 0
#endif

// Up to N entries of a result, side by side. Only those whose bit is set are read and written.
struct Run {
  int matrix;
  int i;
  int j;
  bool down;  // whether they run down a column, rather than along a row
  u32 wanted;

  DEVICE i64 offset(const Args &args, const Strides &strides) const { return offset_of(args, strides, matrix, i, j); }
  DEVICE i64 step(const Strides &strides) const { return down ? strides.row : strides.column; }
};

template <class Real, int N>
DEVICE void load_run(Real (&values)[N], const char *base, const Strides &strides, int type, const Args &args,
                     const Run &run) {
  const char *from = base + run.offset(args, strides);
  const i64 step = run.step(strides);
  if (type == FLOAT32) {
    UNROLLED for (int s = 0; s < N; ++s, from += step)
      values[s] = run.wanted >> s & 1 ? *(const float *)from : 0;
  } else if (type & FLOATING) {
    UNROLLED for (int s = 0; s < N; ++s, from += step)
      values[s] = as_float(run.wanted >> s & 1 ? *(const u16 *)from : u16(0), type);
  } else {  // rare enough for a rolled loop, which shifts the values along so that they stay in registers
    UNROLLED for (int s = 0; s < N; ++s)
      values[s] = 0;
    ROLLED for (int s = 0; s < N; ++s, from += step) {
      UNROLLED for (int t = 0; t + 1 < N; ++t)
        values[t] = values[t + 1];
      values[N - 1] = run.wanted >> s & 1 ? load_as<Real>(from, type) : 0;
    }
  }
}

// Turns alpha * sum into the result, before its last rounding. load(values, base, strides, type) reads the same entries
// of an input.
template <class Real, int N, class Load>
DEVICE void apply_epilogue_to(const Call &call, const Args &args, Real (&z)[N], Load load) {
  const Epilogue &epilogue = args.epilogue;
  Real other[N], residual[N] = {};
  if (call.c) load(residual, call.c, args.c, args.c_type);
  if (call.bias) {
    load(other, call.bias, epilogue.bias, epilogue.bias_type);
    UNROLLED for (int s = 0; s < N; ++s)
      z[s] += other[s];
  }
  if (call.grad_at) {
    load(other, call.grad_at, epilogue.grad_at, epilogue.grad_at_type);
    with_activation(epilogue.activation, [&](auto kind) {
      UNROLLED for (int s = 0; s < N; ++s)
        z[s] *= slope<kind.KIND>(other[s]);
    });
  } else {
    with_activation(epilogue.activation, [&](auto kind) {
      UNROLLED for (int s = 0; s < N; ++s)
        z[s] = activated<kind.KIND>(z[s]);
    });
  }
  UNROLLED for (int s = 0; s < N; ++s)
    z[s] += residual[s];
}

template <class Real, int N>
DEVICE void apply_epilogue_to(const Call &call, const Args &args, const Run &run, Real (&z)[N]) {
  apply_epilogue_to(call, args, z, [&](Real(&values)[N], const char *base, const Strides &strides, int type) {
    load_run(values, base, strides, type, args, run);
  });
}

// Ties go away from zero.
DEVICE float rounded_to_tf32(float x) {
  return isnan(x) ? x : __uint_as_float(__float_as_uint(x) + 0x1000 & 0xFFFFE000);
}

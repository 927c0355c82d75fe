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

// From alpha * sum to the result, before its last rounding. load(values, base, strides, type) reads the same entries of
// an input.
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

#if IS_CONVOLUTION
// As below. A convolution has no epilogue, its `c` is a bias, and its runs lie along rows.
template <int N, class Product>
DEVICE void store_run(const Call &call, const Args &args, const Run &run, Product product) {
  float results[N];
  UNROLLED for (int s = 0; s < N; ++s)
    results[s] = call.c ? *bias_at(call, args, run.matrix, run.j + s) : -0.f;
  product([&](int s, double value) { results[s] = results[s] + value; });
  const Spot row = spot_of_results(call, args, run.matrix, run.i);
  if (!args.windows.out.is_straight) {  // a rolled loop shifts the results along, so that they stay in registers
    ROLLED for (u32 left = run.wanted, j = run.j; left; left >>= 1, ++j) {
      if (left & 1) store_at(args, row + spot_of(args.windows.out.k, j), results[0]);
      UNROLLED for (int s = 0; s + 1 < N; ++s)
        results[s] = results[s + 1];
    }
    return;
  }
  char *out = address_of(row) + run.j * args.out.column;
  const u32 wanted = is_in_result(args, row) ? run.wanted : 0;
  UNROLLED for (int s = 0; s < N; ++s, out += args.out.column) {
    if (wanted >> s & 1) *(float *)out = results[s];
  }
}
#else
// product(take) calls take(s, alpha * sum) for each entry: a double, or a float where that is exact. All loads precede
// the first store, so `out` may be `c` or `grad_at`.
template <int N, class Product>
DEVICE void store_run(const Call &call, const Args &args, const Run &run, Product product) {
  float results[N];
  if (!HAS_EPILOGUE && call.c) {
    const char *c = call.c + run.offset(args, args.c);
    UNROLLED for (int s = 0; s < N; ++s, c += run.step(args.c))
      results[s] = run.wanted >> s & 1 ? *(const float *)c : 0;
    product([&](int s, double value) { results[s] = fma(call.beta.real, (double)results[s], value); });
  } else {
    product([&](int s, auto value) { results[s] = value; });
  }
  if constexpr (HAS_EPILOGUE) apply_epilogue_to(call, args, run, results);

  char *out = result_at(call, args, run.matrix, run.i, run.j);
  const i64 step = run.step(args.out);
  const int type = args.out_type;
  if (bytes_of(type) == 2) {
    UNROLLED for (int s = 0; s < N; ++s, out += step) {
      if (run.wanted >> s & 1) *(u16 *)out = as_two_bytes(results[s], type);
    }
    return;
  }
  if (HAS_EPILOGUE && type == TFLOAT32) {
    UNROLLED for (int s = 0; s < N; ++s)
      results[s] = rounded_to_tf32(results[s]);
  }
  if (N == 4 && run.wanted == 15 && step == 4 && (u64)out % 16 == 0) {
    *(float4 *)out = {results[0], results[1 % N], results[2 % N], results[3 % N]};
  } else {
    UNROLLED for (int s = 0; s < N; ++s, out += step) {
      if (run.wanted >> s & 1) *(float *)out = results[s];
    }
  }
}
#endif

DEVICE void store_entry(const Call &call, const Args &args, int matrix, int i, int j, double sum) {
  store_run<1>(call, args, {matrix, i, j, false, 1}, [&](auto take) { take(0, call.alpha.real * sum); });
}

// Four FP32 sums, which alpha has yet to multiply.
DEVICE void store_four(const Call &call, const Args &args, const Run &run, const float (&sums)[4]) {
  store_run<4>(call, args, run, [&](auto take) {
    if (call.alpha.real == 1) {
      UNROLLED for (int s = 0; s < 4; ++s)
        take(s, sums[s]);
    } else {
      UNROLLED for (int s = 0; s < 4; ++s)
        take(s, call.alpha.real * sums[s]);
    }
  });
}

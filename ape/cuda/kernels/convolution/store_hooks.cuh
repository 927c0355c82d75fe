// The hook that stores a convolution's entries. There is no epilogue, `c` is a bias, and runs lie along rows.
#pragma once
#include "convolution/matrix_hooks.cuh"
#include "finish/epilogue.cuh"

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

// The hook that stores a plain product's entries.
#pragma once
#include "finish/epilogue.cuh"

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

  char *out = call.out + run.offset(args, args.out);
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

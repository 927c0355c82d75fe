// Storing finished sums. The operation's hooks supply `store_run`, on which these are built.
#pragma once
#include "finish/epilogue.cuh"
#include STRINGIZE(HOOKS/store_hooks.cuh)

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

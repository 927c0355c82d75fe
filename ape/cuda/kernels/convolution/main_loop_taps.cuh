// The main loop's hook for a convolution, in which each step reads A some rows further on.
//
// Rows     A is copied from a multiple of 8 rows, which keeps the swizzle in step with the address, and wgmma starts
//          at the row within.
// Factors  The tap's, from join_taps.cu, come with the stage, and multiply the sums on their way to the total.
#pragma once
#include "convolution/taps.cuh"
#include "hopper/hopper.cuh"

struct alignas(16) TapsHook {
  static constexpr int EXTRA_ROWS = 8;

  float factors[STAGES][TILE_ROWS];
  u32 first_rows[STAGES];

  struct Step {
    u32 tap;
    u32 within_tap;
    u32 row;

    DEVICE Step(const Args &args, int first_row, int step) : tap(step) {
      within_tap = take_digit(tap, args.windows.taps.steps);
      row = first_row + rows_to_tap(args.windows.taps, tap);
    }

    DEVICE const char *in_a(const char *, const char *first, i64 step_bytes) const {
      return first + within_tap * step_bytes + (i64)(row & ~7) * LINE_BYTES;
    }
  };

  DEVICE void expect(const Call &call, const Args &args, int matrix, int first_row, const Step &step, int stage,
                     u32 landed, int bytes) {
    const int factor_bytes = args.windows.taps.count > 1 ? sizeof(factors[0]) : 0;
    first_rows[stage] = step.row % 8;
    barrier_expect(landed, bytes + factor_bytes);
    if (factor_bytes)
      bulk_copy(shared_address(factors[stage]), factors_of(call, args, matrix, step.tap) + first_row, factor_bytes,
                landed);
  }

  struct Reader {
    u32 first_rows;
    u32 own_factors;
    float scales[2];

    template <class AddressOf>
    DEVICE Reader(const TapsHook &hook, AddressOf address_of)
        : first_rows(address_of(hook.first_rows)),
          own_factors(kept(address_of(hook.factors[0] + threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4))) {}

    DEVICE u32 skipped_rows(int stage) const { return uniform(load_shared(first_rows + stage * sizeof(u32))); }

    DEVICE void before_promoting(const Args &args, int stage, int wave) {
      UNROLLED for (int h = 0; h < 2; ++h) {
        const u32 at = own_factors + (stage * TILE_ROWS + wave * 128 + 8 * h) * sizeof(float);
        scales[h] = args.windows.taps.count > 1 ? __uint_as_float(load_shared(at)) : 1;
      }
      __syncwarp();  // orders these reads before another lane's release, though racecheck does not see that
    }

    DEVICE void promote(float &total, float sum, float weight, int index) const {
      total = fmaf(sum, weight * scales[index / 2 % 2], total);
    }
  };
};

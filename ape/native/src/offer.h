// What the interposer needs of the library: it offers a product, which is taken if the planner expects a gain.
#pragma once

#include "product.h"

// Why a call was left. ape/routing/interposer.py has the words for each.
typedef enum {
  TAKEN,
  NO_GAIN,
  WRONG_ALGO,
  ODD_ARGUMENTS,
  NO_MEMORY,
  TOO_SMALL,
  NEW_SHAPE,
  FAILED,
  TF32_ALLOWED,
  MODE_CHOSEN,
  DEVICE_SCALARS,
  NARROW_TYPE,
  NO_ROUTE,
  REASON_COUNT,
  HALF_DONE  // it failed, and may have overwritten an input, so cuBLAS cannot do it either
} Reason;

enum { COUNTER_COUNT = 1024, UNCOUNTED = -1 };

static inline bool is_automatic(i64 algo) { return algo == APE_ALGO_AUTO || algo == APE_ALGO_AUTO_STRICT; }

// After FAILED, apeGetLastError says why. The kernels add what they redo in FP64 to the counter with this number.
SHARED Verdict ape_offer(const Product *product, i64 algo, Stream stream, int counter);

// Add to each total what its counter has gained since the last call. Work that is still queued is not waited for.
SHARED void ape_collect_counters(i64 totals[COUNTER_COUNT]);

// Give planning its first allowance again, as in a new process.
SHARED void ape_renew_allowance(void);

// Return 0 if the card has no room for the counters.
Address counter_address(Context *context, int counter);

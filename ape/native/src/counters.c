// Counters on the device, to which kernels add the entries that they redo in FP64. No call waits for them.
#include <stdlib.h>

#include "locks.h"
#include "offer.h"

typedef struct Counters {
  Address address;
  i64 collected[COUNTER_COUNT];
} Counters;

// Read the counters, or with no place for them set them to zero. No stream of the program's waits for this.
static int transfer(const Counters *counters, i64 values[]) {
  Stream stream = NULL;
  int result = driver.cuStreamCreate(&stream, NON_BLOCKING);
  if (result) return result;
  result = values ? driver.cuMemcpyDtoHAsync_v2(values, counters->address, sizeof counters->collected, stream)
                  : driver.cuMemsetD32Async(counters->address, 0, sizeof counters->collected / 4, stream);
  if (!result) result = driver.cuStreamSynchronize(stream);
  driver.cuStreamDestroy_v2(stream);
  return result;
}

static void create(Context *context) {
  Counters *counters = calloc(1, sizeof *counters);
  if (counters && !driver.cuMemAlloc_v2(&counters->address, sizeof counters->collected) && !transfer(counters, NULL))
    context->counters = counters;
  else
    free(counters);
}

Address counter_address(Context *context, int counter) {
  if (counter == UNCOUNTED) return 0;
  if (!context->counters) {
    lock(COUNTERS_LOCK);
    if (!context->counters) create(context);
    unlock(COUNTERS_LOCK);
  }
  return context->counters ? context->counters->address + 8 * counter : 0;
}

static void collect(Context *context, i64 totals[COUNTER_COUNT]) {
  unsigned long long id = 0;
  i64 values[COUNTER_COUNT];
  void *popped = NULL;
  if (driver.cuCtxGetId(context->raw, &id) || id != context->id || driver.cuCtxPushCurrent_v2(context->raw)) return;
  const int mode = relax_capture();
  const int result = transfer(context->counters, values);
  restore_capture(mode);
  driver.cuCtxPopCurrent_v2(&popped);
  for (int i = 0; !result && i < COUNTER_COUNT; i++) {
    totals[i] += values[i] - context->counters->collected[i];
    context->counters->collected[i] = values[i];
  }
}

void ape_collect_counters(i64 totals[COUNTER_COUNT]) {
  lock(COUNTERS_LOCK);
  for (Context *context = all_contexts(); context; context = context->next)
    if (context->counters) collect(context, totals);
  unlock(COUNTERS_LOCK);
}

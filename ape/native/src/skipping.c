#include "skipping.h"

#include <sched.h>
#include <string.h>
#include <time.h>

#include "locks.h"

enum { HINTS = 1021 };  // a step's last word goes to one of these. Steps that share one only wait more or less often.

Status prepare_to_skip(Context *context) {
  int result = 0;
  void *hints = NULL;
  const int mode = relax_capture();
  lock(CONTEXTS_LOCK);
  if (!context->hints) result = driver.cuMemHostAlloc(&hints, HINTS * sizeof(uint32_t), 0);
  if (hints) context->hints = memset(hints, 0, HINTS * sizeof(uint32_t));
  unlock(CONTEXTS_LOCK);
  restore_capture(mode);
  return driver_status(result);
}

bool is_idle(Stream stream) {
  bool is_captured = false;
  if (is_capturing(stream, &is_captured) || is_captured) return false;
  const int mode = relax_capture(), result = driver.cuStreamQuery(stream);
  restore_capture(mode);
  return !result;
}

static i64 now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (i64)time.tv_sec * 1000000000 + time.tv_nsec;
}

static bool falls_idle(Stream stream, i64 patience) {
  for (const i64 end = now() + patience; !is_idle(stream); sched_yield())
    if (now() > end) return false;
  return true;
}

Status is_needless(Context *context, Question question, Stream stream, bool *answer) {
  bool is_captured = false;
  *answer = false;
  const Status status = is_capturing(stream, &is_captured);
  if (status || is_captured) return status;
  volatile uint32_t *hint = context->hints + (uintptr_t)question.step % HINTS;
  const bool reads = (question.was_idle || *hint) && falls_idle(stream, question.patience);
  const int mode = relax_capture();
  uint32_t value = 0;
  int result = driver.cuMemcpyDtoHAsync_v2((void *)hint, question.word, sizeof value, stream);
  if (!result && reads) result = driver.cuMemcpyDtoHAsync_v2(&value, question.word, sizeof value, stream);
  if (!result && reads) result = driver.cuStreamSynchronize(stream);
  restore_capture(mode);
  *answer = value;
  return driver_status(result);
}

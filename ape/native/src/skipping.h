// Leaving out calls of cuBLAS that the device has found needless. Only the host can, so it must wait to find out.
//
// It waits only if the stream was idle when the program began, or if the same step was needless last time. It waits for
// a limited time, since work ahead in the stream may be waiting for this thread. A conditional node would need no wait,
// but cuBLAS enters a graph only by a capture, and any capture makes cudaDeviceSynchronize fail on other threads.
#pragma once

#include "context.h"

// Allocate what the next two need, unless that has been done.
Status prepare_to_skip(Context *context);

// Whether a stream that is not being captured has finished all its work.
bool is_idle(Stream stream);

typedef struct {
  const void *step;
  Address word;
  i64 patience;  // in nanoseconds
  bool was_idle;
} Question;

// Answer whether the word is known to be set, once the stream's work so far is done.
Status is_needless(Context *context, Question question, Stream stream, bool *answer);

// Leaving out calls of cuBLAS that the device has found needless. Only the host can, so it must wait to find out.
//
// It waits only if the stream was idle when the program began, so that it waits for none of the caller's work, or if
// the same step was needless last time. A conditional node would need no wait, but cuBLAS enters a graph only by a
// capture, and any capture makes cudaDeviceSynchronize fail on the program's other threads.
#pragma once

#include "context.h"

// Allocate what the next two need, unless that has been done.
Status prepare_to_skip(Context *context);

// Whether a stream that is not being captured has finished all its work.
bool is_idle(Stream stream);

// Answer whether a word on the device is known to be set, once the stream's work so far is done.
Status is_needless(Context *context, const void *step, Address word, Stream stream, bool was_idle, bool *answer);

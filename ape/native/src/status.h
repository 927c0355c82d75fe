// How a failure travels: as a status, with a message that belongs to the thread.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#pragma GCC visibility push(default)
#include "ape.h"
#pragma GCC visibility pop

// Marks a function that ape's Python package or its interposer calls. It is no part of the public interface.
#define SHARED __attribute__((visibility("default")))

#define LENGTH(array) (sizeof(array) / sizeof *(array))

typedef int64_t i64;
typedef apeStatus_t Status;  // 0 is success

// Set this thread's message, and return the status.
Status fail(Status status, const char *format, ...) __attribute__((format(printf, 2, 3)));
Status out_of_host_memory(void);

#include "status.h"

#include <stdarg.h>
#include <stdio.h>

static _Thread_local char message[1024];

Status fail(Status status, const char *format, ...) {
  va_list values;
  va_start(values, format);
  vsnprintf(message, sizeof message, format, values);
  va_end(values);
  return status;
}

Status out_of_host_memory(void) { return fail(APE_STATUS_OUT_OF_MEMORY, "The host is out of memory. Free some."); }

const char *apeGetLastError(void) { return message; }

// The digest of the sources that this library was built from.
SHARED const char *ape_identity(void) { return APE_IDENTITY; }

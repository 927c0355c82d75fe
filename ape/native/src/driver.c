#include "driver.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <string.h>

#include "locks.h"

#ifndef DRIVER_LIBRARY
#define DRIVER_LIBRARY "libcuda.so.1"
#endif

enum { CAPTURE_MODE_RELAXED = 2 };

Driver driver;
static atomic_bool is_loaded;

const char *look_up(void *library, const char *const names[], size_t count, void *table) {
  for (size_t i = 0; i < count; i++) {
    void *function = dlsym(library, names[i]);
    if (!function) return names[i];
    memcpy((void **)table + i, &function, sizeof function);
  }
  return NULL;
}

static const char *name_of(const Driver *found, int result) {
  const char *name = NULL;
  found->cuGetErrorName(result, &name);
  return name ? name : "an unknown error";
}

Status load_driver(void) {
  if (is_loaded) return APE_STATUS_SUCCESS;
  static const char *const names[] = {DRIVER_FUNCTIONS(AS_STRING)};
  void *library = dlopen(DRIVER_LIBRARY, RTLD_LAZY);
  if (!library) return fail(APE_STATUS_UNAVAILABLE, "No NVIDIA driver was found (%s). Install one.", dlerror());
  Driver found;
  const char *missing = look_up(library, names, LENGTH(names), &found);
  if (missing)
    return fail(APE_STATUS_UNAVAILABLE, "The NVIDIA driver lacks %s. Install one for CUDA 12 or later.", missing);
  const int result = found.cuInit(0);
  if (result) return fail(APE_STATUS_UNAVAILABLE, "No usable GPU was found (%s).", name_of(&found, result));
  lock(LIBRARIES_LOCK);
  if (!is_loaded) driver = found;
  is_loaded = true;
  unlock(LIBRARIES_LOCK);
  return APE_STATUS_SUCCESS;
}

Status driver_status(int result) {
  switch (result) {
  case 0:
    return APE_STATUS_SUCCESS;
  case CUDA_OUT_OF_MEMORY:
    return fail(APE_STATUS_OUT_OF_MEMORY, "The GPU is out of memory. Free some.");
  case CUDA_NOT_INITIALIZED:
  case CUDA_DEINITIALIZED:
    return fail(APE_STATUS_UNAVAILABLE, "CUDA has shut down, or this process was forked from one that had used it.");
  default:
    return fail(APE_STATUS_DEVICE_ERROR, "The CUDA driver reported %s.", name_of(&driver, result));
  }
}

Status is_capturing(Stream stream, bool *answer) {
  int state = 0;
  const Status status = stream ? driver_status(driver.cuStreamIsCapturing(stream, &state)) : APE_STATUS_SUCCESS;
  *answer = state;
  return status;
}

int relax_capture(void) {
  int mode = CAPTURE_MODE_RELAXED;
  driver.cuThreadExchangeStreamCaptureMode(&mode);
  return mode;
}

void restore_capture(int mode) { driver.cuThreadExchangeStreamCaptureMode(&mode); }

// The CUDA driver, loaded at run time. These declarations follow its binary interface, so no header of CUDA's is needed.
#pragma once

#include "status.h"

typedef apeStream_t Stream;
typedef i64 Address;  // on the device

enum { CUDA_OUT_OF_MEMORY = 2, CUDA_NOT_INITIALIZED = 3, CUDA_DEINITIALIZED = 4 };
enum { NON_BLOCKING = 1 };  // of a stream
enum { LAUNCH_CLUSTER_DIMENSION = 4, LAUNCH_MAY_START_EARLY = 6 };

typedef struct {
  int id;
  _Alignas(8) unsigned value[16];
} LaunchAttribute;

typedef struct {
  unsigned grid[3], block[3], shared_bytes;
  Stream stream;
  LaunchAttribute *attributes;
  unsigned attribute_count;
} LaunchConfig;

typedef struct {
  int allocation_type, handle_types, location_type, device;
  char reserved[72];
} PoolProperties;

#define DRIVER_FUNCTIONS(X)                                                                                          \
  X(cuInit, (unsigned flags))                                                                                        \
  X(cuDriverGetVersion, (int *version))                                                                              \
  X(cuGetErrorName, (int result, const char **name))                                                                 \
  X(cuDeviceGet, (int *device, int ordinal))                                                                         \
  X(cuDeviceTotalMem_v2, (size_t *bytes, int device))                                                                \
  X(cuDeviceGetName, (char *name, int size, int device))                                                             \
  X(cuDeviceGetAttribute, (int *value, int attribute, int device))                                                   \
  X(cuDevicePrimaryCtxRetain, (void **context, int device))                                                          \
  X(cuCtxGetCurrent, (void **context))                                                                               \
  X(cuCtxSetCurrent, (void *context))                                                                                \
  X(cuCtxGetId, (void *context, unsigned long long *id))                                                             \
  X(cuCtxGetDevice, (int *device))                                                                                   \
  X(cuThreadExchangeStreamCaptureMode, (int *mode))                                                                  \
  X(cuStreamIsCapturing, (Stream stream, int *status))                                                               \
  X(cuStreamGetCaptureInfo_v2, (Stream stream, int *status, uint64_t *id, void **graph, void *nodes, size_t *count)) \
  X(cuStreamGetCtx, (Stream stream, void **context))                                                                 \
  X(cuStreamCreate, (Stream * stream, unsigned flags))                                                               \
  X(cuStreamDestroy_v2, (Stream stream))                                                                             \
  X(cuCtxPushCurrent_v2, (void *context))                                                                            \
  X(cuCtxPopCurrent_v2, (void **context))                                                                            \
  X(cuUserObjectCreate, (void **object, void *data, void (*destroy)(void *), unsigned references, unsigned flags))   \
  X(cuGraphRetainUserObject, (void *graph, void *object, unsigned references, unsigned flags))                       \
  X(cuUserObjectRelease, (void *object, unsigned references))                                                        \
  X(cuMemAlloc_v2, (Address * address, size_t bytes))                                                                \
  X(cuMemHostAlloc, (void **address, size_t bytes, unsigned flags))                                                  \
  X(cuStreamQuery, (Stream stream))                                                                                  \
  X(cuStreamSynchronize, (Stream stream))                                                                            \
  X(cuModuleLoadData, (void **module, const void *image))                                                            \
  X(cuModuleUnload, (void *module))                                                                                  \
  X(cuModuleGetFunction, (void **function, void *module, const char *name))                                          \
  X(cuFuncSetAttribute, (void *function, int attribute, int value))                                                  \
  X(cuOccupancyMaxActiveClusters, (int *count, void *function, const LaunchConfig *config))                          \
  X(cuLaunchKernelEx, (const LaunchConfig *config, void *function, const void **arguments, void **extra))            \
  X(cuMemsetD32Async, (Address target, unsigned word, size_t count, Stream stream))                                  \
  X(cuMemcpyDtoDAsync_v2, (Address target, Address source, size_t bytes, Stream stream))                             \
  X(cuMemcpyDtoHAsync_v2, (void *target, Address source, size_t bytes, Stream stream))                               \
  X(cuMemPoolCreate, (void **pool, const PoolProperties *properties))                                                \
  X(cuMemPoolSetAttribute, (void *pool, int attribute, void *value))                                                 \
  X(cuMemPoolTrimTo, (void *pool, size_t bytes_to_keep))                                                             \
  X(cuMemAllocFromPoolAsync, (Address * address, size_t bytes, void *pool, Stream stream))                           \
  X(cuMemFreeAsync, (Address address, Stream stream))

#define AS_POINTER(name, parameters) int(*name) parameters;
#define AS_STRING(name, parameters) #name,

typedef struct {
  DRIVER_FUNCTIONS(AS_POINTER)
} Driver;

extern Driver driver;  // which `load_driver` fills

// Load and initialise the driver, unless that has been done. After a failure the next call tries again.
Status load_driver(void);

// Turn a result of the driver's into a status.
Status driver_status(int result);

// Fill a table of function pointers from a library, and return the first name that it lacks, or null.
const char *look_up(void *library, const char *const names[], size_t count, void *table);

Status is_capturing(Stream stream, bool *answer);

// Between these two the thread may load and allocate, even while a graph is being captured.
int relax_capture(void);
void restore_capture(int mode);

// The stub CUDA driver.
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "stub.h"

enum { INVALID_VALUE = 1, NO_DEVICE = 100, INVALID_DEVICE = 101, INVALID_IMAGE = 200, NOT_FOUND = 500 };
enum { NOT_READY = 600, DESTROYED = 709, LAUNCH_FAILED = 719, NOT_SUPPORTED = 801 };
enum { RELAXED = 2, PLAIN_SHARED_BYTES = 48 << 10, MOST_STREAMS = 4096, MOST_GRAPHS = 4096 };
enum { MOST_ALLOCATIONS = 4096, ALLOCATION_BITS = 40 };

typedef struct {
  _Atomic unsigned long long id;  // 0 until it is retained, and after a reset
} Context;

typedef struct UserObject {
  struct UserObject *next;
  void *data;
  void (*destroy)(void *);
} UserObject;

typedef struct {
  uint64_t capture;
  UserObject *objects;
} Graph;

struct CUstream_st {
  unsigned long long context;
  Context *owner;
  Graph *graph;
  atomic_bool is_capturing;
};

// A module has one function, so this is both.
typedef struct Module {
  struct Module *next;
  unsigned long long context;
  atomic_int shared_bytes;
  char image[];  // up to its first zero
} Module;

#define AS_FIRST(name, first) first,
#define AS_NAME(name, first) #name,

_Atomic i64 stub[STUB_VALUE_COUNT] = {STUB_VALUES(AS_FIRST)};
StubListener stub_listener;

static const char *const names[] = {STUB_VALUES(AS_NAME)};
static Context primaries[2];
static struct CUstream_st streams[MOST_STREAMS];
static _Atomic i64 allocations[MOST_ALLOCATIONS];  // the bytes of each, or 0
static atomic_bool is_kept[MOST_ALLOCATIONS];      // whether it is from cuMemAlloc
static Graph graphs[MOST_GRAPHS];
static Module *_Atomic modules;  // so that none is a leak
static atomic_uint context_count, stream_count, allocation_count, graph_count, captures;
static atomic_bool is_initialised, is_forked;
static _Thread_local Context *current, *covered;
static _Thread_local int capture_mode;

_Atomic i64 *stub_named(const char *name) {
  for (size_t i = 0; i < LENGTH(names); i++)
    if (!strcmp(name, names[i])) return &stub[i];
  return NULL;
}

int stub_fault(const char *what) {
  if (!stub[STUB_IS_QUIET]) fprintf(stderr, "stub: %s\n", what);
  stub[STUB_FAULTS]++;
  return INVALID_VALUE;
}

void stub_tell(const char *name, const i64 *words, size_t count) {
  if (stub_listener) stub_listener(name, words, count);
}

bool stub_fails_now(StubValue knob) { return stub[knob] > 0 && --stub[knob] == 0; }

bool stub_has_memory(Address address) { return stub[STUB_HAS_MEMORY] && address < STUB_NOWHERE; }

static int check_process(void) { return is_initialised && !is_forked ? 0 : CUDA_NOT_INITIALIZED; }

static int check_device(int device) {
  return check_process() ? check_process() : device >= 0 && device < stub[STUB_DEVICES] ? 0 : INVALID_DEVICE;
}

unsigned long long stub_context(void) { return current && !is_forked ? current->id : 0; }

static int check_context(void) {
  if (is_forked) return stub_fault("a context is used after a fork");
  return stub_context() ? 0 : stub_fault("no context is current");
}

int stub_check_set_up(void) {
  return captures && capture_mode != RELAXED ? stub_fault("a set-up call breaks a capture") : check_context();
}

static bool is_default(Stream stream) { return (uintptr_t)stream <= 2; }

int stub_check_stream(Stream stream) {
  if (check_context()) return INVALID_VALUE;
  const bool is_known = (uintptr_t)stream - (uintptr_t)streams < sizeof streams;
  return is_default(stream) || (is_known && stream->context == stub_context())
             ? 0
             : stub_fault("the stream is not of the current context");
}

int stub_check_memory(Address address, i64 bytes) {
  const uint64_t distance = (uint64_t)address - STUB_NOWHERE, index = distance >> ALLOCATION_BITS;
  if (!stub[STUB_HAS_MEMORY] || index >= MOST_ALLOCATIONS) return 0;
  const i64 offset = (i64)(distance - (index << ALLOCATION_BITS));
  return offset + bytes <= allocations[index] ? 0 : stub_fault("workspace is used past its end, or after it was freed");
}

static int check_function(const Module *function, unsigned shared_bytes) {
  if (check_context()) return INVALID_VALUE;
  if (function->context != stub_context()) return stub_fault("the function is of another context");
  return shared_bytes <= (unsigned)function->shared_bytes ? 0 : stub_fault("more shared memory than was allowed");
}

static bool is_hopper(void) { return stub[STUB_CAPABILITY] == 90; }

static int most_shared_bytes(void) { return (stub[STUB_CAPABILITY] >= 90 ? 227 : 163) << 10; }

int cuInit(unsigned flags) {
  if (is_forked) return CUDA_NOT_INITIALIZED;
  if (flags || !stub[STUB_DEVICES]) return flags ? INVALID_VALUE : NO_DEVICE;
  is_initialised = true;
  return 0;
}

int cuDriverGetVersion(int *version) {
  *version = (int)stub[STUB_DRIVER_VERSION];
  return 0;
}

int cuGetErrorName(int result, const char **name) {
  *name = result == INVALID_VALUE   ? "CUDA_ERROR_INVALID_VALUE"
          : result == NO_DEVICE     ? "CUDA_ERROR_NO_DEVICE"
          : result == INVALID_IMAGE ? "CUDA_ERROR_INVALID_IMAGE"
          : result == DESTROYED     ? "CUDA_ERROR_CONTEXT_IS_DESTROYED"
          : result == LAUNCH_FAILED ? "CUDA_ERROR_LAUNCH_FAILED"
                                    : NULL;
  return *name ? 0 : INVALID_VALUE;
}

int cuDeviceGet(int *device, int ordinal) {
  *device = ordinal;
  return check_device(ordinal);
}

int cuDeviceTotalMem_v2(size_t *bytes, int device) {
  *bytes = (size_t)80 << 30;
  return check_device(device);
}

int cuDeviceGetName(char *name, int size, int device) {
  snprintf(name, (size_t)size, "%s",
           is_hopper()                   ? "NVIDIA H100"
           : stub[STUB_CAPABILITY] == 80 ? "NVIDIA A100"
                                         : "Stub");
  return check_device(device);
}

int cuDeviceGetAttribute(int *value, int attribute, int device) {
  const i64 values[][2] = {{13, is_hopper() ? 1980000 : 1410000},
                           {16, is_hopper() ? 132 : 108},
                           {36, is_hopper() ? 2619000 : 1593000},
                           {37, 5120},
                           {75, stub[STUB_CAPABILITY] / 10},
                           {76, stub[STUB_CAPABILITY] % 10},
                           {97, most_shared_bytes()},
                           {115, stub[STUB_HAS_POOLS]}};
  for (size_t i = 0; i < LENGTH(values); i++) {
    if (values[i][0] != attribute) continue;
    *value = (int)values[i][1];
    return check_device(device);
  }
  return stub_fault("an unknown attribute of a device");
}

int cuDevicePrimaryCtxRetain(void **context, int device) {
  if (check_device(device)) return check_device(device);
  unsigned long long none = 0;
  atomic_compare_exchange_strong(&primaries[device].id, &none, ++context_count);
  *context = &primaries[device];
  return 0;
}

int cuDevicePrimaryCtxReset_v2(int device) {
  if (!check_device(device)) primaries[device].id = 0;
  return check_device(device);
}

int cuCtxGetCurrent(void **context) {
  *context = current;
  return check_process();
}

int cuCtxSetCurrent(void *context) {
  current = context;
  return check_process();
}

int cuCtxPushCurrent_v2(void *context) {
  covered = current;
  return cuCtxSetCurrent(context);
}

int cuCtxPopCurrent_v2(void **context) {
  *context = current;
  return cuCtxSetCurrent(covered);
}

int cuCtxGetId(void *context, unsigned long long *id) {
  const Context *own = context ? context : current;
  if (check_process() || !own) return own ? check_process() : INVALID_VALUE;
  return (*id = own->id) ? 0 : DESTROYED;
}

int cuCtxGetDevice(int *device) {
  *device = current == &primaries[1];
  return check_context();
}

int cuThreadExchangeStreamCaptureMode(int *mode) {
  const int before = capture_mode;
  capture_mode = *mode;
  *mode = before;
  return 0;
}

int cuStreamCreate(Stream *stream, unsigned flags) {
  (void)flags;
  *stream = &streams[stream_count++ % MOST_STREAMS];
  (*stream)->context = stub_context();
  (*stream)->owner = current;
  return check_context();
}

int cuStreamDestroy_v2(Stream stream) {
  const int result = stub_check_stream(stream);
  stream->context = 0;
  return result;
}

int cuStreamGetCtx(Stream stream, void **context) {
  *context = is_default(stream) ? current : stream->owner;
  return check_context();
}

int cuStreamBeginCapture_v2(Stream stream, int mode) {
  (void)mode;
  const unsigned number = ++graph_count;
  stream->graph = &graphs[number % MOST_GRAPHS];
  *stream->graph = (Graph){number, NULL};
  stream->is_capturing = true;
  captures++;
  return stub_check_stream(stream);
}

int cuStreamEndCapture(Stream stream, void **graph) {
  *graph = stream->graph;
  stream->is_capturing = false;
  captures--;
  return capture_mode ? stub_fault("the thread's capture mode was not restored") : stub_check_stream(stream);
}

int cuStreamIsCapturing(Stream stream, int *status) {
  const int result = is_default(stream) || stream->context ? check_context() : stub_check_stream(stream);
  *status = !result && !is_default(stream) && stream->is_capturing;
  return result;
}

int cuStreamGetCaptureInfo_v2(Stream stream, int *status, uint64_t *id, void **graph, void *nodes, size_t *count) {
  const int result = nodes || count ? INVALID_VALUE : cuStreamIsCapturing(stream, status);
  if (result || !*status) return result;
  *id = stream->graph->capture;
  *graph = stream->graph;
  return 0;
}

int cuUserObjectCreate(void **object, void *data, void (*destroy)(void *), unsigned references, unsigned flags) {
  if (references != 1 || flags != 1) return stub_fault("bad arguments for a user object");
  if (!(*object = malloc(sizeof(UserObject)))) return CUDA_OUT_OF_MEMORY;
  *(UserObject *)*object = (UserObject){NULL, data, destroy};
  return 0;
}

int cuUserObjectRelease(void *object, unsigned references) {
  const UserObject own = *(UserObject *)object;
  free(object);
  own.destroy(own.data);
  return references == 1 ? 0 : stub_fault("a user object has one reference");
}

int cuGraphRetainUserObject(void *graph, void *object, unsigned references, unsigned flags) {
  if (!graph || references != 1 || flags != 1) return stub_fault("a graph must take over the one reference");
  ((UserObject *)object)->next = ((Graph *)graph)->objects;
  ((Graph *)graph)->objects = object;
  return 0;
}

int cuGraphDestroy(void *graph) {
  for (UserObject **first = &((Graph *)graph)->objects, *x; (x = *first); cuUserObjectRelease(x, 1)) *first = x->next;
  return 0;
}

int cuStreamQuery(Stream stream) {
  if (stub_check_stream(stream) || stub_check_set_up()) return INVALID_VALUE;
  if (!is_default(stream) && stream->is_capturing) return stub_fault("a query of a stream that is being captured");
  return stub[STUB_IS_BUSY] && stub[STUB_IS_BUSY]-- ? NOT_READY : 0;
}

int cuMemHostAlloc(void **address, size_t bytes, unsigned flags) {
  if (flags || stub_check_set_up()) return INVALID_VALUE;
  return (*address = malloc(bytes)) ? 0 : CUDA_OUT_OF_MEMORY;
}

int cuStreamSynchronize(Stream stream) {
  if (stub_check_stream(stream) || stub_check_set_up()) return INVALID_VALUE;
  if (!is_default(stream) && stream->is_capturing) return stub_fault("a wait for a stream that is being captured");
  stub[STUB_WAITS]++;
  stub_tell("wait", (i64[]){(i64)stream}, 1);
  return 0;
}

int cuModuleLoadData(void **module, const void *image) {
  if (stub_check_set_up()) return INVALID_VALUE;
  if (stub_fails_now(STUB_FAILING_LOAD)) return INVALID_IMAGE;
  Module *loaded = calloc(1, sizeof *loaded + strlen(image) + 1);
  if (!loaded) return CUDA_OUT_OF_MEMORY;
  strcpy(loaded->image, image);
  loaded->context = stub_context();
  loaded->shared_bytes = PLAIN_SHARED_BYTES;
  loaded->next = atomic_exchange(&modules, loaded);
  stub[STUB_MODULES]++;
  *module = loaded;
  return 0;
}

int cuModuleUnload(void *module) {
  const int result = check_function(module, 0);
  ((Module *)module)->context = 0;
  stub[STUB_MODULES]--;
  return result;
}

// An image is a real cubin, or else a text whose first line is the function's name.
int cuModuleGetFunction(void **function, void *module, const char *name) {
  const char *image = ((Module *)module)->image;
  const bool has_it = *image == 0x7F || (strlen(name) == strcspn(image, "\n") && !strncmp(image, name, strlen(name)));
  *function = module;
  return has_it ? check_function(module, 0) : NOT_FOUND;
}

int cuFuncSetAttribute(void *function, int attribute, int value) {
  if (stub_check_set_up() || check_function(function, 0)) return INVALID_VALUE;
  if (attribute != 8 || value > most_shared_bytes()) return stub_fault("a bad attribute of a function");
  ((Module *)function)->shared_bytes = value;
  return 0;
}

static unsigned attribute_of(const LaunchConfig *config, int id, unsigned otherwise) {
  for (unsigned i = 0; i < config->attribute_count; i++)
    if (config->attributes[i].id == id) return config->attributes[i].value[0];
  return otherwise;
}

static int check_launch(const LaunchConfig *x, const Module *function) {
  const unsigned cluster = attribute_of(x, LAUNCH_CLUSTER_DIMENSION, 1);
  if (stub_check_stream(x->stream) || check_function(function, x->shared_bytes)) return INVALID_VALUE;
  if (x->attribute_count && stub[STUB_CAPABILITY] < 90) return stub_fault("a launch's attributes need a later card");
  if (!cluster || cluster > 8 || x->grid[0] % cluster) return stub_fault("the grid is not of whole clusters");
  const bool fits = x->grid[0] && x->grid[1] && x->grid[1] <= 65535 && x->block[0] && x->block[0] <= 1024;
  return fits && x->grid[2] == 1 && x->block[1] == 1 && x->block[2] == 1 ? 0 : stub_fault("a bad grid or block");
}

int cuOccupancyMaxActiveClusters(int *count, void *function, const LaunchConfig *config) {
  static const int of_each_size[] = {132, 66, 39, 32, 22, 17, 15, 15};
  if (check_launch(config, function)) return INVALID_VALUE;
  *count = of_each_size[attribute_of(config, LAUNCH_CLUSTER_DIMENSION, 1) - 1];
  return 0;
}

int cuLaunchKernelEx(const LaunchConfig *config, void *function, const void **arguments, void **extra) {
  if (extra || check_launch(config, function)) return INVALID_VALUE;
  if (stub_fails_now(STUB_FAILING_LAUNCH)) return LAUNCH_FAILED;
  const i64 words[] = {(i64)((Module *)function)->image,
                       (i64)arguments[0],
                       (i64)arguments[1],
                       config->grid[0],
                       config->grid[1],
                       config->block[0],
                       config->shared_bytes,
                       attribute_of(config, LAUNCH_CLUSTER_DIMENSION, 1),
                       attribute_of(config, LAUNCH_MAY_START_EARLY, 0),
                       (i64)config->stream};
  stub[STUB_LAUNCHES]++;
  stub_tell("launch", words, LENGTH(words));
  return 0;
}

int cuMemsetD32Async(Address target, unsigned word, size_t count, Stream stream) {
  if (stub_check_stream(stream) || stub_check_memory(target, (i64)(4 * count))) return INVALID_VALUE;
  for (size_t i = 0; stub_has_memory(target) && i < count; i++) ((unsigned *)target)[i] = word;
  stub_tell("set", (i64[]){target, word, (i64)count, (i64)stream}, 4);
  return 0;
}

int cuMemcpyDtoDAsync_v2(Address target, Address source, size_t bytes, Stream stream) {
  if (stub_check_stream(stream) || stub_check_memory(target, (i64)bytes) || stub_check_memory(source, (i64)bytes))
    return INVALID_VALUE;
  if (stub_has_memory(target) && stub_has_memory(source)) memcpy((void *)target, (void *)source, bytes);
  stub_tell("copy", (i64[]){target, source, (i64)bytes, (i64)stream}, 4);
  return 0;
}

// The listener may write other words to the target.
int cuMemcpyDtoHAsync_v2(void *target, Address source, size_t bytes, Stream stream) {
  if (stub_check_stream(stream) || stub_check_memory(source, (i64)bytes)) return INVALID_VALUE;
  for (size_t i = 0; i < bytes / 4; i++) ((unsigned *)target)[i] = (unsigned)stub[STUB_DOWNLOADED_WORD];
  if (stub_has_memory(source)) memcpy(target, (void *)source, bytes);
  stub_tell("download", (i64[]){(i64)target, source, (i64)bytes, (i64)stream}, 4);
  return 0;
}

// A pool belongs to a device, for whose primary context it stands here.
int cuMemPoolCreate(void **pool, const PoolProperties *x) {
  static const char zeros[sizeof x->reserved];
  if (stub_check_set_up()) return INVALID_VALUE;
  if (!stub[STUB_HAS_POOLS]) return NOT_SUPPORTED;
  if (x->allocation_type != 1 || x->handle_types || x->location_type != 1 || check_device(x->device) ||
      memcmp(x->reserved, zeros, sizeof zeros))
    return stub_fault("bad properties of a pool");
  *pool = &primaries[x->device];
  return 0;
}

static int check_pool(const void *pool) { return pool == current ? 0 : stub_fault("the pool is of another device"); }

int cuMemPoolSetAttribute(void *pool, int attribute, void *value) {
  if (attribute != 4 || !value) return stub_fault("a bad attribute of a pool");
  return stub_check_set_up() || check_pool(pool);
}

int cuMemPoolTrimTo(void *pool, size_t bytes_to_keep) {
  stub[STUB_TRIMS] += !bytes_to_keep;
  return stub_check_set_up() || check_pool(pool);
}

// The real driver allows it in a capture, but the graph can then not be cloned or nested.
static int check_allocating(Stream stream) {
  if (stub_check_stream(stream) || stub_check_set_up()) return INVALID_VALUE;
  return !is_default(stream) && stream->is_capturing ? stub_fault("a graph gets a node that allocates or frees") : 0;
}

static int allocate(Address *address, size_t bytes, StubValue account) {
  if (!bytes) return stub_fault("an empty allocation");
  stub[account] += (i64)bytes;
  if (stub[STUB_WORKSPACE_BYTES] + stub[STUB_KEPT_BYTES] > stub[STUB_FREE_BYTES]) {
    stub[account] -= (i64)bytes;
    stub[STUB_REFUSALS]++;
    return CUDA_OUT_OF_MEMORY;
  }
  for (;;) {
    i64 index = allocation_count++ % MOST_ALLOCATIONS, none = 0;
    if (!atomic_compare_exchange_strong(&allocations[index], &none, (i64)bytes)) continue;
    *address = STUB_NOWHERE + (index << ALLOCATION_BITS);
    is_kept[index] = account == STUB_KEPT_BYTES;
    return 0;
  }
}

int cuMemAlloc_v2(Address *address, size_t bytes) {
  return stub_check_set_up() ? INVALID_VALUE : allocate(address, bytes, STUB_KEPT_BYTES);
}

int cuMemAllocFromPoolAsync(Address *address, size_t bytes, void *pool, Stream stream) {
  if (check_allocating(stream) || check_pool(pool)) return INVALID_VALUE;
  const int result = allocate(address, bytes, STUB_WORKSPACE_BYTES);
  if (!result) stub_tell("allocate", (i64[]){*address, (i64)bytes, (i64)stream}, 3);
  return result;
}

int cuMemFreeAsync(Address address, Stream stream) {
  const uint64_t distance = (uint64_t)address - STUB_NOWHERE, index = distance >> ALLOCATION_BITS;
  if (check_allocating(stream)) return INVALID_VALUE;
  const bool is_start = index < MOST_ALLOCATIONS && distance == index << ALLOCATION_BITS;
  const StubValue account = is_start && is_kept[index] ? STUB_KEPT_BYTES : STUB_WORKSPACE_BYTES;
  const i64 bytes = is_start ? atomic_exchange(&allocations[index], 0) : 0;
  if (!bytes) return stub_fault("a free of what is not allocated");
  stub[account] -= bytes;
  stub_tell("free", (i64[]){address, (i64)stream}, 2);
  return 0;
}

static void after_fork(void) { is_forked = is_initialised; }

__attribute__((constructor)) static void set_up(void) {
  for (size_t i = 0; i < LENGTH(names); i++) {
    char variable[64];
    snprintf(variable, sizeof variable, "STUB_%s", names[i]);
    if (getenv(variable)) stub[i] = atoll(getenv(variable));
  }
  pthread_atfork(NULL, NULL, after_fork);
}

__attribute__((destructor)) static void check_for_leaks(void) {
  if (stub[STUB_WORKSPACE_BYTES] && !is_forked) stub_fault("workspace was never freed");
}

// A CUDA driver and a cuBLAS that need no GPU. Device memory is host memory, and a launch does nothing.
//
// They refuse what the real ones would, and what those would leave undefined. Each such misuse is a fault, which is
// printed and counted. They take no lock, which would hide their callers' races from the thread sanitizer.
#pragma once

#include "driver.h"

#pragma GCC visibility push(default)

// An address from here on has no memory behind it, so an array of any size can lie there. Workspace always does.
#define STUB_NOWHERE ((Address)1 << 59)

// The knobs and then the counters, each with its first value. The environment can set another, as in STUB_DEVICES=0.
#define STUB_VALUES(X)                                                   \
  X(DEVICES, 1)                /* at most 2 */                           \
  X(CAPABILITY, 90)            /* 90 is an H100, and 80 an A100 */       \
  X(DRIVER_VERSION, 13000)     /* which decides the release of cuBLAS */ \
  X(HAS_POOLS, 1)              /* of memory */                           \
  X(HAS_MEMORY, 1)             /* with 0, every address is nowhere */    \
  X(FREE_BYTES, (i64)80 << 30) /* before any workspace is taken */       \
  X(IS_BUSY, 0)                /* for these many more queries */         \
  X(DOWNLOADED_WORD, 0)        /* that a copy from nowhere brings */     \
  X(FAILING_LAUNCH, 0)         /* the nth from now fails */              \
  X(FAILING_LOAD, 0)           /* the same, of a module */               \
  X(FAILING_HANDLE, 0)         /* the same, of a new handle of cuBLAS */ \
  X(FAILING_GEMM, 0)           /* the same, of a product */              \
  X(IS_QUIET, 0)               /* about faults */                        \
  X(FAULTS, 0)                 /* misuses */                             \
  X(LAUNCHES, 0)               /* that succeeded */                      \
  X(GEMMS, 0)                  /* that succeeded */                      \
  X(MODULES, 0)                /* that are loaded */                     \
  X(HANDLES, 0)                /* that were created */                   \
  X(WAITS, 0)                  /* for a stream */                        \
  X(TRIMS, 0)                  /* of a pool */                           \
  X(REFUSALS, 0)               /* of an allocation */                    \
  X(KEPT_BYTES, 0)             /* from cuMemAlloc, in use */             \
  X(WORKSPACE_BYTES, 0)        /* in use. At exit, any is a fault. */

#define AS_VALUE(name, first) STUB_##name,
typedef enum { STUB_VALUES(AS_VALUE) STUB_VALUE_COUNT } StubValue;

extern _Atomic i64 stub[STUB_VALUE_COUNT];

// Return the value with a name such as "DEVICES".
_Atomic i64 *stub_named(const char *name);

// It hears of all work that is queued, with the words that each caller of `stub_tell` lists.
typedef void (*StubListener)(const char *name, const i64 *words, size_t count);
extern StubListener stub_listener;

#define AS_DECLARATION(name, parameters) int name parameters;
DRIVER_FUNCTIONS(AS_DECLARATION)

// What a host calls, and the library does not.
int cuDevicePrimaryCtxReset_v2(int device);
int cuStreamBeginCapture_v2(Stream stream, int mode);  // always in the global mode, which is the strictest
int cuStreamEndCapture(Stream stream, void **graph);
int cuGraphDestroy(void *graph);

// The rest is what the stub cuBLAS needs of the driver. Each check returns 0, or a result of the driver's.
int stub_fault(const char *what);
void stub_tell(const char *name, const i64 *words, size_t count);
bool stub_fails_now(StubValue knob);
bool stub_has_memory(Address address);
unsigned long long stub_context(void);  // the identity of the current one, or 0
int stub_check_set_up(void);            // of a call that a capture forbids
int stub_check_stream(Stream stream);
int stub_check_memory(Address address, i64 bytes);

#pragma GCC visibility pop

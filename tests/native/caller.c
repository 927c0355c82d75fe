// A library that calls cuBLAS in each way that one can. Every function returns the status of one product of n by n.
#include <dlfcn.h>

#include "vendor_stub.h"

#define TEXT(x) #x
#define CUBLAS_OF(release) "libcublas.so." TEXT(release)

typedef int Sgemm(VendorHandle *, int, int, int, int, int, const float *, Address, int, Address, int, const float *,
                  Address, int);

#pragma GCC visibility push(default)

Sgemm cublasSgemm_v2;

#define CALL(function)                                                                                         \
  function(&(VendorHandle){.release = RELEASE, .status = 77}, 0, 0, n, n, n, &(float){1}, 2 * STUB_NOWHERE, n, \
           3 * STUB_NOWHERE, n, &(float){0}, 4 * STUB_NOWHERE, n)

int linked(int n) { return CALL(cublasSgemm_v2); }

int fetched_each_time(int n) {
  Sgemm *function = (Sgemm *)(uintptr_t)dlsym(dlopen(CUBLAS_OF(RELEASE), RTLD_LAZY), "cublasSgemm_v2");
  return CALL(function);
}

int fetched_once(int n) {
  static Sgemm *function;
  if (!function) function = (Sgemm *)(uintptr_t)dlsym(dlopen(CUBLAS_OF(RELEASE), RTLD_LAZY), "cublasSgemm_v2");
  return CALL(function);
}

// Return the number of the first rule of dlsym's that does not hold for this library, or 0. It must be a local one.
int broken_rule(void) {
  if (dlsym(RTLD_DEFAULT, "broken_rule") != (void *)(uintptr_t)broken_rule || dlerror()) return 1;
  if (dlsym(RTLD_NEXT, "broken_rule") || !dlerror() || dlerror()) return 2;
  if (!dlsym(RTLD_NEXT, "cublasGetProperty") || !dlsym(RTLD_NEXT, "cublasSgemm_v2") || dlerror()) return 3;
  if (!dlsym(RTLD_DEFAULT, "cublasSgemm_v2") || dlerror()) return 4;
  void *cublas = dlopen(CUBLAS_OF(RELEASE), RTLD_LAZY);
  if (!dlsym(cublas, "cublasDgemm_v2") || dlerror() || !dlsym(cublas, "cublasGetProperty") || dlerror()) return 5;
  return dlsym(cublas, "cusolverDnSgesvd") || !dlerror() || dlsym(cublas, "cublasNothing") || !dlerror() ? 6 : 0;
}

// cuBLAS, cuBLASLt and cuSOLVER as the interposer meets them. Each build defines RELEASE, and the PARTS that it holds.
#include "vendor_stub.h"

#include "../interposer/interposer.h"

enum { NOT_INITIALIZED = 1, INVALID_VALUE = 7 };

#define AS_ARGUMENT(i) word##i

#pragma GCC visibility push(default)

#define AS_PROTOTYPE(name, ...) int name(EACH_WORD(AS_PARAMETER));
ENTRIES(AS_PROTOTYPE)

// cublas.c, for the handles that libape creates.
__attribute__((weak)) int computed_GemmEx(EACH_WORD(AS_PARAMETER));
__attribute__((weak)) int computed_GemmStridedBatchedEx(EACH_WORD(AS_PARAMETER));

static bool is_a_callers(const VendorHandle *handle) { return handle->release == 12 || handle->release == 13; }

static int check(const VendorHandle *handle) {
  return !handle ? NOT_INITIALIZED : handle->release == RELEASE ? 0 : stub_fault("the handle is of another release");
}

// As the real ones do, cuBLAS calls cuBLASLt and cuSOLVER calls cuBLAS, each through its imports.
static int noted(const char *name, Library library, const i64 words[]) {
  VendorHandle *handle = (VendorHandle *)words[0], inner = {.release = RELEASE};
  const Function computed = strcmp(name, "cublasGemmEx") ? computed_GemmStridedBatchedEx : computed_GemmEx;
  if (handle && !is_a_callers(handle)) return computed(EACH_WORD(AS_WORD));
  if (check(handle)) return check(handle);
  handle->calls++;
  handle->function = name;
  memcpy(handle->words, words, sizeof handle->words);
  words = (const i64[24]){(i64)&inner};
  if (library != CUBLASLT) (library == CUBLAS ? cublasLtMatmul : cublasSgemm_v2)(EACH_WORD(AS_WORD));
  return (int)handle->status;
}

#define DEFINITION(name, library) \
  int name(EACH_WORD(AS_PARAMETER)) { return noted(#name, library, (const i64[]){EACH_WORD(AS_ARGUMENT)}); }
#define AS_DEFINITION(name, library, ...) IF_##library(DEFINITION(name, library))

#if PARTS & 1
#define IF_CUBLAS(x) x

int cublasGetProperty(void) { return RELEASE; }

int cublasGetStream_v2(const VendorHandle *handle, Stream *stream) {
  if (handle) *stream = handle->stream;
  return check(handle);
}

int cublasGetPointerMode_v2(const VendorHandle *handle, int *mode) {
  if (handle) *mode = (int)handle->pointer_mode;
  return check(handle);
}

int cublasGetMathMode(const VendorHandle *handle, int *mode) {
  if (handle) *mode = (int)handle->math_mode;
  return check(handle);
}
#else
#define IF_CUBLAS(x)
#endif

#if PARTS & 2
#define IF_CUBLASLT(x) x

int cublasLtGetProperty(void) { return RELEASE; }

static int get(const Attribute *attribute, void *value, size_t bytes, size_t *written) {
  if (!attribute->bytes) return INVALID_VALUE;
  if (attribute->bytes != (i64)bytes) return stub_fault("an attribute has another size");
  memcpy(value, &attribute->value, *written = bytes);
  return 0;
}

int cublasLtMatmulDescGetAttribute(const Attribute *all, int number, void *value, size_t bytes, size_t *written) {
  return get(all + number, value, bytes, written);
}

int cublasLtMatrixLayoutGetAttribute(const Attribute *all, int number, void *value, size_t bytes, size_t *written) {
  return get(all + number, value, bytes, written);
}
#else
#define IF_CUBLASLT(x)
#endif

#if PARTS & 4
#define IF_CUSOLVER(x) x

int cusolverGetProperty(void) { return RELEASE; }
#else
#define IF_CUSOLVER(x)
#endif

ENTRIES(AS_DEFINITION)

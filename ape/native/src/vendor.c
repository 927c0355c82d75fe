#include "vendor.h"

#include <dlfcn.h>
#include <stdlib.h>

#include "locks.h"
#include "planner.h"

#ifndef CUBLAS_LIBRARY
#define CUBLAS_LIBRARY "libcublas.so"
#endif

enum { ALLOC_FAILED = 3, PEDANTIC = 2, DISALLOW_REDUCED_PRECISION_REDUCTION = 16, DEFAULT_ALGO = -1 };

#define CUBLAS_FUNCTIONS(X)                                                                                        \
  X(cublasCreate_v2, (void **handle))                                                                              \
  X(cublasSetMathMode, (void *handle, int mode))                                                                   \
  X(cublasSetStream_v2, (void *handle, Stream stream))                                                             \
  X(cublasSetWorkspace_v2, (void *handle, Address workspace, size_t bytes))                                        \
  X(cublasGemmEx,                                                                                                  \
    (void *handle, int transa, int transb, int m, int n, int k, const void *alpha, Address a, int a_type, int lda, \
     Address b, int b_type, int ldb, const void *beta, Address c, int c_type, int ldc, int compute, int algo))     \
  X(cublasGemmStridedBatchedEx,                                                                                    \
    (void *handle, int transa, int transb, int m, int n, int k, const void *alpha, Address a, int a_type, int lda, \
     i64 stride_a, Address b, int b_type, int ldb, i64 stride_b, const void *beta, Address c, int c_type, int ldc, \
     i64 stride_c, int batch, int compute, int algo))

typedef struct {
  CUBLAS_FUNCTIONS(AS_POINTER)
  const char *(*cublasGetStatusName)(int result);
  void *library;
} Cublas;

struct Handle {
  Handle *next;
  void *raw;
  Stream stream;
  Address scratch;
  i64 scratch_bytes;  // -1 if the three are unknown
};

static Cublas cublas;
static atomic_bool is_loaded;

// A release of cuBLAS needs a driver that is as new as its major version.
static void *open_by_name(int flags) {
  int version = 0;
  driver.cuDriverGetVersion(&version);
  void *library = version >= 13000 ? dlopen(CUBLAS_LIBRARY ".13", RTLD_LAZY | flags) : NULL;
  return library ? library : dlopen(CUBLAS_LIBRARY ".12", RTLD_LAZY | flags);
}

static Status open_the_packages(void **library) {
  Message question = {0};
  write_word(&question, ASK_FOR_CUBLAS);
  Answer answer;
  Status status = ask(&question, &answer);
  const Text path = read_text(&answer.reader);
  if (!status && !path.size) status = damaged_answer();
  if (!status && !(*library = dlopen(path.bytes, RTLD_LAZY)))
    status = fail(APE_STATUS_UNAVAILABLE, "cuBLAS cannot be loaded: %s.", dlerror());
  free(answer.message.words);
  return status;
}

// Inside Python the system's cuBLAS must not come first, since a framework that is imported later would get it too.
static Status load_cublas(void) {
  if (is_loaded) return APE_STATUS_SUCCESS;
  static const char *const names[] = {CUBLAS_FUNCTIONS(AS_STRING) "cublasGetStatusName"};
  void *library = open_by_name(RTLD_NOLOAD);
  if (!library && !is_inside_python()) library = open_by_name(0);
  const Status status = library ? APE_STATUS_SUCCESS : open_the_packages(&library);
  if (status) return status;
  Cublas found = {.library = library};
  const char *missing = look_up(library, names, LENGTH(names), &found);
  if (missing) return fail(APE_STATUS_UNAVAILABLE, "cuBLAS lacks %s. Install release 12 or 13.", missing);
  lock(LIBRARIES_LOCK);
  if (!is_loaded) cublas = found;
  is_loaded = true;
  unlock(LIBRARIES_LOCK);
  return APE_STATUS_SUCCESS;
}

static Status cublas_status(int result) {
  if (!result) return APE_STATUS_SUCCESS;
  const Status status = result == ALLOC_FAILED ? APE_STATUS_OUT_OF_MEMORY : APE_STATUS_DEVICE_ERROR;
  return fail(status, "cuBLAS reported %s.", cublas.cublasGetStatusName(result));
}

static Status create(Handle **handle) {
  const Status status = load_cublas();
  if (status) return status;
  Handle *created = calloc(1, sizeof *created);
  if (!created) return out_of_host_memory();
  const int mode = relax_capture();
  int result = cublas.cublasCreate_v2(&created->raw);
  if (!result) result = cublas.cublasSetMathMode(created->raw, DISALLOW_REDUCED_PRECISION_REDUCTION);
  restore_capture(mode);
  if (result)
    free(created);
  else
    *handle = created;
  return cublas_status(result);
}

Status borrow_handle(Context *context, Handle **handle) {
  lock(HANDLES_LOCK);
  *handle = context->idle_handles;
  if (*handle) context->idle_handles = (*handle)->next;
  unlock(HANDLES_LOCK);
  return *handle ? APE_STATUS_SUCCESS : create(handle);
}

void give_back_handle(Context *context, Handle *handle) {
  if (!handle) return;
  lock(HANDLES_LOCK);
  handle->next = context->idle_handles;
  context->idle_handles = handle;
  unlock(HANDLES_LOCK);
}

Status aim_handle(Handle *handle, Stream stream, Address scratch, i64 scratch_bytes) {
  if (handle->stream == stream && handle->scratch == scratch && handle->scratch_bytes == scratch_bytes)
    return APE_STATUS_SUCCESS;
  int result = cublas.cublasSetStream_v2(handle->raw, stream);  // first, as it discards the workspace
  if (!result && scratch_bytes) result = cublas.cublasSetWorkspace_v2(handle->raw, scratch, (size_t)scratch_bytes);
  handle->stream = stream;
  handle->scratch = scratch;
  handle->scratch_bytes = result ? -1 : scratch_bytes;
  return cublas_status(result);
}

int *ape_depth(void) {
  static _Thread_local int depth;
  return &depth;
}

static Status call_gemm(Handle *handle, const Gemm *gemm, const void *alpha, Address a, Address b, const void *beta,
                        Address c) {
  const Shape *x = &gemm->shape;
  const int inputs = gemm->input_type, result = gemm->result_type;
  if (x->batch == 1)
    return cublas_status(cublas.cublasGemmEx(handle->raw, x->transa, x->transb, x->m, x->n, x->k, alpha, a, inputs,
                                             x->lda, b, inputs, x->ldb, beta, c, result, x->ldc, gemm->compute,
                                             DEFAULT_ALGO));
  return cublas_status(cublas.cublasGemmStridedBatchedEx(
      handle->raw, x->transa, x->transb, x->m, x->n, x->k, alpha, a, inputs, x->lda, x->stride_a, b, inputs, x->ldb,
      x->stride_b, beta, c, result, x->ldc, x->stride_c, x->batch, gemm->compute, DEFAULT_ALGO));
}

Status queue_gemm(Handle *handle, const Gemm *gemm, const void *alpha, Address a, Address b, const void *beta,
                  Address c) {
  ++*ape_depth();
  const Status status = call_gemm(handle, gemm, alpha, a, b, beta, c);
  --*ape_depth();
  return status;
}

Status find_routine(const char *name, Function *function) {
  const Status status = load_cublas();
  if (status || !look_up(cublas.library, &name, 1, function)) return status;
  return fail(APE_STATUS_UNAVAILABLE, "cuBLAS lacks %s. Install release 12 or 13.", name);
}

Status queue_routine(Handle *handle, Function function, i64 words[WORD_COUNT], bool is_pedantic) {
  words[0] = (intptr_t)handle->raw;
  ++*ape_depth();
  int result = is_pedantic ? cublas.cublasSetMathMode(handle->raw, PEDANTIC) : 0;
  if (!result) result = function(EACH_WORD(AS_WORD));
  if (is_pedantic) cublas.cublasSetMathMode(handle->raw, DISALLOW_REDUCED_PRECISION_REDUCTION);
  --*ape_depth();
  return cublas_status(result);
}

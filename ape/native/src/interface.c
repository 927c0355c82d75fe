// The functions of ape.h.
#include <stdlib.h>

#include "product.h"

struct apeContext {
  Stream stream;
  apeAlgo_t algo;
};

static atomic_long handle_count;

static Status null_handle(void) { return fail(APE_STATUS_INVALID_VALUE, "`handle` is null. Make one with apeCreate."); }

apeStatus_t apeCreate(apeHandle_t *handle) {
  if (!handle) return fail(APE_STATUS_INVALID_VALUE, "`handle` is a null pointer.");
  *handle = NULL;
  const Status status = load_driver();
  if (status) return status;
  if (!(*handle = malloc(sizeof **handle))) return out_of_host_memory();
  **handle = (struct apeContext){NULL, APE_ALGO_AUTO};
  handle_count++;
  return APE_STATUS_SUCCESS;
}

apeStatus_t apeDestroy(apeHandle_t handle) {
  if (!handle) return null_handle();
  free(handle);
  if (!--handle_count) ape_release_workspace();
  return APE_STATUS_SUCCESS;
}

apeStatus_t apeSetStream(apeHandle_t handle, apeStream_t stream) {
  if (!handle) return null_handle();
  handle->stream = stream;
  return APE_STATUS_SUCCESS;
}

apeStatus_t apeSetAlgo(apeHandle_t handle, apeAlgo_t algo) {
  if (!handle) return null_handle();
  if (algo < APE_ALGO_AUTO || algo > APE_ALGO_FP64R)
    return fail(APE_STATUS_INVALID_VALUE, "`algo` must be one of the APE_ALGO values, not %d.", (int)algo);
  handle->algo = algo;
  return APE_STATUS_SUCCESS;
}

static Status gemm(apeHandle_t handle, Product product) {
  if (!handle) return null_handle();
  product = in_place(product);
  const Status status = check_product(&product, handle->algo);
  return status ? status : multiply(&product, handle->algo, handle->stream);
}

#define GEMM(name, type, Scalar, Input, Result)                                                               \
  apeStatus_t name(apeHandle_t handle, apeOperation_t transa, apeOperation_t transb, i64 m, i64 n, i64 k,     \
                   const Scalar *alpha, const Input *A, i64 lda, const Input *B, i64 ldb, const Scalar *beta, \
                   Result *C, i64 ldc) {                                                                      \
    const Shape shape = {(int)transa, (int)transb, m, n, k, lda, ldb, ldc, 0, 0, 0, 1};                       \
    return gemm(handle, (Product){type, shape, alpha, A, B, beta, .c = C});                                   \
  }

#define BATCH(name, type, T)                                                                                          \
  apeStatus_t name(apeHandle_t handle, apeOperation_t transa, apeOperation_t transb, i64 m, i64 n, i64 k,             \
                   const T *alpha, const T *A, i64 lda, i64 strideA, const T *B, i64 ldb, i64 strideB, const T *beta, \
                   T *C, i64 ldc, i64 strideC, i64 batchCount) {                                                      \
    const Shape shape = {(int)transa, (int)transb, m, n, k, lda, ldb, ldc, strideA, strideB, strideC, batchCount};    \
    return gemm(handle, (Product){type, shape, alpha, A, B, beta, .c = C});                                           \
  }

GEMM(apeSgemm, R_32F, float, float, float)
GEMM(apeDgemm, R_64F, double, double, double)
GEMM(apeCgemm, C_32F, void, void, void)
GEMM(apeZgemm, C_64F, void, void, void)
GEMM(apeGemmInt16, R_16I, int32_t, int16_t, int32_t)
BATCH(apeSgemmStridedBatched, R_32F, float)
BATCH(apeDgemmStridedBatched, R_64F, double)
BATCH(apeCgemmStridedBatched, C_32F, void)
BATCH(apeZgemmStridedBatched, C_64F, void)

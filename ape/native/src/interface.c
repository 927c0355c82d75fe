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

static Status queue(apeHandle_t handle, Product product) {
  if (!handle) return null_handle();
  product = completed(product);
  const Status status = check_product(&product, handle->algo);
  return status ? status : multiply(&product, handle->algo, handle->stream);
}

#define PLAIN(name, type, Scalar, Input, Result)                                                              \
  apeStatus_t name(apeHandle_t handle, apeOperation_t transa, apeOperation_t transb, i64 m, i64 n, i64 k,     \
                   const Scalar *alpha, const Input *A, i64 lda, const Input *B, i64 ldb, const Scalar *beta, \
                   Result *C, i64 ldc) {                                                                      \
    const Shape shape = {(int)transa, (int)transb, m, n, k, lda, ldb, ldc, 0, 0, 0, 1};                       \
    return queue(handle, (Product){type, shape, alpha, A, B, beta, .c = C});                                  \
  }

#define BATCH(name, type, T)                                                                                          \
  apeStatus_t name(apeHandle_t handle, apeOperation_t transa, apeOperation_t transb, i64 m, i64 n, i64 k,             \
                   const T *alpha, const T *A, i64 lda, i64 strideA, const T *B, i64 ldb, i64 strideB, const T *beta, \
                   T *C, i64 ldc, i64 strideC, i64 batchCount) {                                                      \
    const Shape shape = {(int)transa, (int)transb, m, n, k, lda, ldb, ldc, strideA, strideB, strideC, batchCount};    \
    return queue(handle, (Product){type, shape, alpha, A, B, beta, .c = C});                                          \
  }

PLAIN(apeSgemm, R_32F, float, float, float)
PLAIN(apeDgemm, R_64F, double, double, double)
PLAIN(apeCgemm, C_32F, void, void, void)
PLAIN(apeZgemm, C_64F, void, void, void)
PLAIN(apeGemmInt16, R_16I, int32_t, int16_t, int32_t)
BATCH(apeSgemmStridedBatched, R_32F, float)
BATCH(apeDgemmStridedBatched, R_64F, double)
BATCH(apeCgemmStridedBatched, C_32F, void)
BATCH(apeZgemmStridedBatched, C_64F, void)

#define SYMMETRIC(name, routine, type, T)                                                                           \
  apeStatus_t name(apeHandle_t handle, apeSideMode_t side, apeFillMode_t uplo, i64 m, i64 n, const T *alpha,        \
                   const T *A, i64 lda, const T *B, i64 ldb, const T *beta, T *C, i64 ldc) {                        \
    const Shape shape = {.m = m, n, .lda = lda, ldb, ldc, .batch = 1};                                              \
    return queue(handle, (Product){type, shape, alpha, A, B, beta, C, .form = {routine, (int)side, (int)uplo, 0}}); \
  }

#define RANK_K(name, routine, type, T, Scalar)                                                                      \
  apeStatus_t name(apeHandle_t handle, apeFillMode_t uplo, apeOperation_t trans, i64 n, i64 k, const Scalar *alpha, \
                   const T *A, i64 lda, const Scalar *beta, T *C, i64 ldc) {                                        \
    const Shape shape = {(int)trans, .n = n, k, lda, .ldc = ldc, .batch = 1};                                       \
    return queue(handle, (Product){type, shape, alpha, A, A, beta, C, .form = {routine, 0, (int)uplo, 0}});         \
  }

#define RANK_2K(name, routine, type, T, Beta)                                                                  \
  apeStatus_t name(apeHandle_t handle, apeFillMode_t uplo, apeOperation_t trans, i64 n, i64 k, const T *alpha, \
                   const T *A, i64 lda, const T *B, i64 ldb, const Beta *beta, T *C, i64 ldc) {                \
    const Shape shape = {(int)trans, .n = n, k, lda, ldb, ldc, .batch = 1};                                    \
    return queue(handle, (Product){type, shape, alpha, A, B, beta, C, .form = {routine, 0, (int)uplo, 0}});    \
  }

#define TRIANGULAR(letter, type, T)                                                                                \
  apeStatus_t ape##letter##trmm(apeHandle_t handle, apeSideMode_t side, apeFillMode_t uplo, apeOperation_t trans,  \
                                apeDiagType_t diag, i64 m, i64 n, const T *alpha, const T *A, i64 lda, const T *B, \
                                i64 ldb, T *C, i64 ldc) {                                                          \
    const Shape shape = {(int)trans, .m = m, n, .lda = lda, ldb, ldc, .batch = 1};                                 \
    const Form form = {TRMM, (int)side, (int)uplo, (int)diag};                                                     \
    return queue(handle, (Product){type, shape, alpha, A, B, .c = C, .form = form});                               \
  }                                                                                                                \
  apeStatus_t ape##letter##trsm(apeHandle_t handle, apeSideMode_t side, apeFillMode_t uplo, apeOperation_t trans,  \
                                apeDiagType_t diag, i64 m, i64 n, const T *alpha, const T *A, i64 lda, T *B,       \
                                i64 ldb) {                                                                         \
    const Shape shape = {(int)trans, .m = m, n, .lda = lda, ldb, .batch = 1};                                      \
    const Form form = {TRSM, (int)side, (int)uplo, (int)diag};                                                     \
    return queue(handle, (Product){type, shape, alpha, A, B, .form = form});                                       \
  }

#define OF_EVERY_TYPE(letter, type, T)           \
  SYMMETRIC(ape##letter##symm, SYMM, type, T)    \
  RANK_K(ape##letter##syrk, SYRK, type, T, T)    \
  RANK_2K(ape##letter##syr2k, SYR2K, type, T, T) \
  TRIANGULAR(letter, type, T)

#define HERMITIAN(letter, type, Real)               \
  SYMMETRIC(ape##letter##hemm, HEMM, type, void)    \
  RANK_K(ape##letter##herk, HERK, type, void, Real) \
  RANK_2K(ape##letter##her2k, HER2K, type, void, Real)

OF_EVERY_TYPE(S, R_32F, float)
OF_EVERY_TYPE(D, R_64F, double)
OF_EVERY_TYPE(C, C_32F, void)
OF_EVERY_TYPE(Z, C_64F, void)
HERMITIAN(C, C_32F, float)
HERMITIAN(Z, C_64F, double)

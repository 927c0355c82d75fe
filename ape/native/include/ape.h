/* ape: full-precision matrix products on tensor cores.
 *
 * The functions take cuBLAS's arguments in its order, with 64-bit sizes. Matrices are column-major and on the current
 * device, and scalars are on the host. A call queues its work on the handle's stream, and returns without waiting,
 * but for the cases that docs/c.md names. This header is C99 and C++11, and needs none of CUDA's.
 */
#ifndef APE_H
#define APE_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
  APE_STATUS_SUCCESS = 0,
  APE_STATUS_INVALID_VALUE = 1, /* an argument is wrong */
  APE_STATUS_UNAVAILABLE = 2,   /* the GPU, its driver, cuBLAS, NVRTC or ape's Python package is missing */
  APE_STATUS_OUT_OF_MEMORY = 3, /* on the GPU or on the host */
  APE_STATUS_OVERFLOW = 4,      /* an entry of an integer product does not fit */
  APE_STATUS_DEVICE_ERROR = 5,  /* the driver, NVRTC or cuBLAS reported a failure */
  APE_STATUS_PLANNER_FAILED = 6 /* the planner ended or did not answer; the next call starts another */
} apeStatus_t;

/* The values of these four are those of cuBLAS's types of the same names. */
typedef enum { APE_OP_N = 0, APE_OP_T = 1, APE_OP_C = 2 } apeOperation_t;
typedef enum { APE_SIDE_LEFT = 0, APE_SIDE_RIGHT = 1 } apeSideMode_t;
typedef enum { APE_FILL_MODE_LOWER = 0, APE_FILL_MODE_UPPER = 1 } apeFillMode_t;
typedef enum { APE_DIAG_NON_UNIT = 0, APE_DIAG_UNIT = 1 } apeDiagType_t;

typedef enum {
  APE_ALGO_AUTO = 1,
  APE_ALGO_AUTO_STRICT = 2,
  APE_ALGO_CUBLAS = 3, /* "native" in Python */
  APE_ALGO_FP32F = 4,
  APE_ALGO_FP32B = 5,
  APE_ALGO_FP32T = 6,
  APE_ALGO_INT16 = 7,
  APE_ALGO_FP64R = 8
} apeAlgo_t;

/* A handle holds a stream and an algo. Threads may share one while none of them changes it. */
typedef struct apeContext *apeHandle_t;

/* This is cudaStream_t, and CUstream. */
typedef struct CUstream_st *apeStream_t;

/* A new handle has the default stream and APE_ALGO_AUTO. */
apeStatus_t apeCreate(apeHandle_t *handle);
apeStatus_t apeDestroy(apeHandle_t handle);
apeStatus_t apeSetStream(apeHandle_t handle, apeStream_t stream);
apeStatus_t apeSetAlgo(apeHandle_t handle, apeAlgo_t algo);

/* Why this thread's last failed call failed. The text lasts until its next failure. */
const char *apeGetLastError(void);

/* C = alpha * op(A) * op(B) + beta * C, where op(A) is m by k and op(B) is k by n. C must not overlap A or B.
 * As in CBLAS, a complex number is any pair of floats or doubles: cuComplex, float _Complex or std::complex<float>. */
apeStatus_t apeSgemm(apeHandle_t handle, apeOperation_t transa, apeOperation_t transb, int64_t m, int64_t n, int64_t k,
                     const float *alpha, const float *A, int64_t lda, const float *B, int64_t ldb, const float *beta,
                     float *C, int64_t ldc);
apeStatus_t apeDgemm(apeHandle_t handle, apeOperation_t transa, apeOperation_t transb, int64_t m, int64_t n, int64_t k,
                     const double *alpha, const double *A, int64_t lda, const double *B, int64_t ldb,
                     const double *beta, double *C, int64_t ldc);
apeStatus_t apeCgemm(apeHandle_t handle, apeOperation_t transa, apeOperation_t transb, int64_t m, int64_t n, int64_t k,
                     const void *alpha, const void *A, int64_t lda, const void *B, int64_t ldb, const void *beta,
                     void *C, int64_t ldc);
apeStatus_t apeZgemm(apeHandle_t handle, apeOperation_t transa, apeOperation_t transb, int64_t m, int64_t n, int64_t k,
                     const void *alpha, const void *A, int64_t lda, const void *B, int64_t ldb, const void *beta,
                     void *C, int64_t ldc);

/* The same for batchCount products, whose matrices lie strideA, strideB and strideC elements apart. */
apeStatus_t apeSgemmStridedBatched(apeHandle_t handle, apeOperation_t transa, apeOperation_t transb, int64_t m,
                                   int64_t n, int64_t k, const float *alpha, const float *A, int64_t lda,
                                   int64_t strideA, const float *B, int64_t ldb, int64_t strideB, const float *beta,
                                   float *C, int64_t ldc, int64_t strideC, int64_t batchCount);
apeStatus_t apeDgemmStridedBatched(apeHandle_t handle, apeOperation_t transa, apeOperation_t transb, int64_t m,
                                   int64_t n, int64_t k, const double *alpha, const double *A, int64_t lda,
                                   int64_t strideA, const double *B, int64_t ldb, int64_t strideB, const double *beta,
                                   double *C, int64_t ldc, int64_t strideC, int64_t batchCount);
apeStatus_t apeCgemmStridedBatched(apeHandle_t handle, apeOperation_t transa, apeOperation_t transb, int64_t m,
                                   int64_t n, int64_t k, const void *alpha, const void *A, int64_t lda, int64_t strideA,
                                   const void *B, int64_t ldb, int64_t strideB, const void *beta, void *C, int64_t ldc,
                                   int64_t strideC, int64_t batchCount);
apeStatus_t apeZgemmStridedBatched(apeHandle_t handle, apeOperation_t transa, apeOperation_t transb, int64_t m,
                                   int64_t n, int64_t k, const void *alpha, const void *A, int64_t lda, int64_t strideA,
                                   const void *B, int64_t ldb, int64_t strideB, const void *beta, void *C, int64_t ldc,
                                   int64_t strideC, int64_t batchCount);

/* The rest of level 3. Only the triangle that `uplo` names is read or written. The diagonal of a Hermitian matrix counts as
 * real, and in a result it is made so. */

/* C = alpha * A * B + beta * C, or with A on the right, where C is m by n and A is symmetric or Hermitian. */
apeStatus_t apeSsymm(apeHandle_t handle, apeSideMode_t side, apeFillMode_t uplo, int64_t m, int64_t n,
                     const float *alpha, const float *A, int64_t lda, const float *B, int64_t ldb, const float *beta,
                     float *C, int64_t ldc);
apeStatus_t apeDsymm(apeHandle_t handle, apeSideMode_t side, apeFillMode_t uplo, int64_t m, int64_t n,
                     const double *alpha, const double *A, int64_t lda, const double *B, int64_t ldb,
                     const double *beta, double *C, int64_t ldc);
apeStatus_t apeCsymm(apeHandle_t handle, apeSideMode_t side, apeFillMode_t uplo, int64_t m, int64_t n,
                     const void *alpha, const void *A, int64_t lda, const void *B, int64_t ldb, const void *beta,
                     void *C, int64_t ldc);
apeStatus_t apeZsymm(apeHandle_t handle, apeSideMode_t side, apeFillMode_t uplo, int64_t m, int64_t n,
                     const void *alpha, const void *A, int64_t lda, const void *B, int64_t ldb, const void *beta,
                     void *C, int64_t ldc);
apeStatus_t apeChemm(apeHandle_t handle, apeSideMode_t side, apeFillMode_t uplo, int64_t m, int64_t n,
                     const void *alpha, const void *A, int64_t lda, const void *B, int64_t ldb, const void *beta,
                     void *C, int64_t ldc);
apeStatus_t apeZhemm(apeHandle_t handle, apeSideMode_t side, apeFillMode_t uplo, int64_t m, int64_t n,
                     const void *alpha, const void *A, int64_t lda, const void *B, int64_t ldb, const void *beta,
                     void *C, int64_t ldc);

/* C = alpha * op(A) * op(A)^T + beta * C, or with ^H, where op(A) is n by k. */
apeStatus_t apeSsyrk(apeHandle_t handle, apeFillMode_t uplo, apeOperation_t trans, int64_t n, int64_t k,
                     const float *alpha, const float *A, int64_t lda, const float *beta, float *C, int64_t ldc);
apeStatus_t apeDsyrk(apeHandle_t handle, apeFillMode_t uplo, apeOperation_t trans, int64_t n, int64_t k,
                     const double *alpha, const double *A, int64_t lda, const double *beta, double *C, int64_t ldc);
apeStatus_t apeCsyrk(apeHandle_t handle, apeFillMode_t uplo, apeOperation_t trans, int64_t n, int64_t k,
                     const void *alpha, const void *A, int64_t lda, const void *beta, void *C, int64_t ldc);
apeStatus_t apeZsyrk(apeHandle_t handle, apeFillMode_t uplo, apeOperation_t trans, int64_t n, int64_t k,
                     const void *alpha, const void *A, int64_t lda, const void *beta, void *C, int64_t ldc);
apeStatus_t apeCherk(apeHandle_t handle, apeFillMode_t uplo, apeOperation_t trans, int64_t n, int64_t k,
                     const float *alpha, const void *A, int64_t lda, const float *beta, void *C, int64_t ldc);
apeStatus_t apeZherk(apeHandle_t handle, apeFillMode_t uplo, apeOperation_t trans, int64_t n, int64_t k,
                     const double *alpha, const void *A, int64_t lda, const double *beta, void *C, int64_t ldc);

/* C = X + X^T + beta * C, where X = alpha * op(A) * op(B)^T; or with ^H in both places. */
apeStatus_t apeSsyr2k(apeHandle_t handle, apeFillMode_t uplo, apeOperation_t trans, int64_t n, int64_t k,
                      const float *alpha, const float *A, int64_t lda, const float *B, int64_t ldb, const float *beta,
                      float *C, int64_t ldc);
apeStatus_t apeDsyr2k(apeHandle_t handle, apeFillMode_t uplo, apeOperation_t trans, int64_t n, int64_t k,
                      const double *alpha, const double *A, int64_t lda, const double *B, int64_t ldb,
                      const double *beta, double *C, int64_t ldc);
apeStatus_t apeCsyr2k(apeHandle_t handle, apeFillMode_t uplo, apeOperation_t trans, int64_t n, int64_t k,
                      const void *alpha, const void *A, int64_t lda, const void *B, int64_t ldb, const void *beta,
                      void *C, int64_t ldc);
apeStatus_t apeZsyr2k(apeHandle_t handle, apeFillMode_t uplo, apeOperation_t trans, int64_t n, int64_t k,
                      const void *alpha, const void *A, int64_t lda, const void *B, int64_t ldb, const void *beta,
                      void *C, int64_t ldc);
apeStatus_t apeCher2k(apeHandle_t handle, apeFillMode_t uplo, apeOperation_t trans, int64_t n, int64_t k,
                      const void *alpha, const void *A, int64_t lda, const void *B, int64_t ldb, const float *beta,
                      void *C, int64_t ldc);
apeStatus_t apeZher2k(apeHandle_t handle, apeFillMode_t uplo, apeOperation_t trans, int64_t n, int64_t k,
                      const void *alpha, const void *A, int64_t lda, const void *B, int64_t ldb, const double *beta,
                      void *C, int64_t ldc);

/* C = alpha * op(A) * B, or with op(A) on the right, where C is m by n and A is triangular. C may be B. */
apeStatus_t apeStrmm(apeHandle_t handle, apeSideMode_t side, apeFillMode_t uplo, apeOperation_t trans,
                     apeDiagType_t diag, int64_t m, int64_t n, const float *alpha, const float *A, int64_t lda,
                     const float *B, int64_t ldb, float *C, int64_t ldc);
apeStatus_t apeDtrmm(apeHandle_t handle, apeSideMode_t side, apeFillMode_t uplo, apeOperation_t trans,
                     apeDiagType_t diag, int64_t m, int64_t n, const double *alpha, const double *A, int64_t lda,
                     const double *B, int64_t ldb, double *C, int64_t ldc);
apeStatus_t apeCtrmm(apeHandle_t handle, apeSideMode_t side, apeFillMode_t uplo, apeOperation_t trans,
                     apeDiagType_t diag, int64_t m, int64_t n, const void *alpha, const void *A, int64_t lda,
                     const void *B, int64_t ldb, void *C, int64_t ldc);
apeStatus_t apeZtrmm(apeHandle_t handle, apeSideMode_t side, apeFillMode_t uplo, apeOperation_t trans,
                     apeDiagType_t diag, int64_t m, int64_t n, const void *alpha, const void *A, int64_t lda,
                     const void *B, int64_t ldb, void *C, int64_t ldc);

/* Overwrite B, which is m by n, with the X of op(A) * X = alpha * B, or of X * op(A) = alpha * B. */
apeStatus_t apeStrsm(apeHandle_t handle, apeSideMode_t side, apeFillMode_t uplo, apeOperation_t trans,
                     apeDiagType_t diag, int64_t m, int64_t n, const float *alpha, const float *A, int64_t lda,
                     float *B, int64_t ldb);
apeStatus_t apeDtrsm(apeHandle_t handle, apeSideMode_t side, apeFillMode_t uplo, apeOperation_t trans,
                     apeDiagType_t diag, int64_t m, int64_t n, const double *alpha, const double *A, int64_t lda,
                     double *B, int64_t ldb);
apeStatus_t apeCtrsm(apeHandle_t handle, apeSideMode_t side, apeFillMode_t uplo, apeOperation_t trans,
                     apeDiagType_t diag, int64_t m, int64_t n, const void *alpha, const void *A, int64_t lda, void *B,
                     int64_t ldb);
apeStatus_t apeZtrsm(apeHandle_t handle, apeSideMode_t side, apeFillMode_t uplo, apeOperation_t trans,
                     apeDiagType_t diag, int64_t m, int64_t n, const void *alpha, const void *A, int64_t lda, void *B,
                     int64_t ldb);

/* The exact product of int16 matrices. Under APE_ALGO_AUTO and APE_ALGO_AUTO_STRICT the call waits for the GPU, and if
 * an entry does not fit it returns APE_STATUS_OVERFLOW with C unchanged. APE_ALGO_INT16 wraps, and does not wait. */
apeStatus_t apeGemmInt16(apeHandle_t handle, apeOperation_t transa, apeOperation_t transb, int64_t m, int64_t n,
                         int64_t k, const int32_t *alpha, const int16_t *A, int64_t lda, const int16_t *B, int64_t ldb,
                         const int32_t *beta, int32_t *C, int64_t ldc);

#ifdef __cplusplus
}

#include "ape.hpp"
#endif

#endif

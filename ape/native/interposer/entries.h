// The one table of the functions that the interposer stands in for.
//
// A signature has a letter for each argument after the handle, as far as they matter:
//   T U  transa, transb     m n k  sizes       z  batch count      s  side       t  compute type     .  any other
//   a b c  matrices         A B C  their types     p q r  their leading dimensions     P Q R  their strides
//   x y  alpha, beta     u  uplo     d  diag     g  the count of groups, each of which has its own sizes in arrays
// FLOPs are `factor` * m * n * k * z, and four times that in a complex type. A missing m is n. A missing k is the side
// of the square operand if there is an `s`, and otherwise the lesser of m and n.
#pragma once

#define PLAIN "TUmnkxapbqycr"
#define STRIDED "TUmnkxapPbqQycrRz"
#define PLAIN_EX "TUmnkxaApbBqycCr"
#define STRIDED_EX "TUmnkxaApPbBqQycCrRzt"

// X(name, library, kind, operation, type, integer bits, signature, factor)
#define BOTH_WIDTHS(X, name, kind, operation, type, signature, factor) \
  X(name, CUBLAS, kind, operation, type, 32, signature, factor)        \
  X(name##_64, CUBLAS, kind, operation, type, 64, signature, factor)

#define GEMMS(X, letter, type)                                            \
  BOTH_WIDTHS(X, cublas##letter##gemm_v2, ROUTED, "gemm", type, PLAIN, 2) \
  BOTH_WIDTHS(X, cublas##letter##gemmStridedBatched, ROUTED, "gemm", type, STRIDED, 2)

#define SYMMETRIC(X, letter, prefix, type) \
  BOTH_WIDTHS(X, cublas##letter##prefix##mm_v2, ROUTED, #prefix "mm", type, "sumnxapbqycr", 2)

#define UPDATES(X, letter, prefix, type)                                                    \
  BOTH_WIDTHS(X, cublas##letter##prefix##k_v2, ROUTED, #prefix "k", type, "uTnkxapycr", 1)  \
  BOTH_WIDTHS(X, cublas##letter##prefix##kx, ROUTED, #prefix "kx", type, "uTnkxapbqycr", 1) \
  BOTH_WIDTHS(X, cublas##letter##prefix##2k_v2, ROUTED, #prefix "2k", type, "uTnkxapbqycr", 2)

#define LEVEL_3(X, letter, type)                                                    \
  SYMMETRIC(X, letter, sy, type)                                                    \
  UPDATES(X, letter, syr, type)                                                     \
  BOTH_WIDTHS(X, cublas##letter##trmm_v2, ROUTED, "trmm", type, "suTdmnxapbqcr", 1) \
  BOTH_WIDTHS(X, cublas##letter##trsm_v2, ROUTED, "trsm", type, "suTdmnxapbq", 1)

#define ROUTED_ENTRIES(X)                                                                     \
  X(cublasLtMatmul, CUBLASLT, ROUTED, "gemm", ANY_TYPE, 64, "", 2)                            \
  GEMMS(X, S, R_32F)                                                                          \
  GEMMS(X, D, R_64F)                                                                          \
  GEMMS(X, C, C_32F)                                                                          \
  GEMMS(X, Z, C_64F)                                                                          \
  BOTH_WIDTHS(X, cublasSgemmEx, ROUTED, "gemm", R_32F, PLAIN_EX, 2)                           \
  BOTH_WIDTHS(X, cublasCgemmEx, ROUTED, "gemm", C_32F, PLAIN_EX, 2)                           \
  BOTH_WIDTHS(X, cublasGemmEx, ROUTED, "gemm", ANY_TYPE, PLAIN_EX "t", 2)                     \
  BOTH_WIDTHS(X, cublasGemmStridedBatchedEx, ROUTED, "gemm", ANY_TYPE, STRIDED_EX, 2)         \
  BOTH_WIDTHS(X, cublasCgemm3m, ROUTED, "gemm3m", C_32F, PLAIN, 2)                            \
  BOTH_WIDTHS(X, cublasZgemm3m, ROUTED, "gemm3m", C_64F, PLAIN, 2)                            \
  BOTH_WIDTHS(X, cublasCgemm3mEx, ROUTED, "gemm3m", C_32F, PLAIN_EX, 2)                       \
  BOTH_WIDTHS(X, cublasCgemm3mStridedBatched, ROUTED, "gemm3m", C_32F, STRIDED, 2)            \
  BOTH_WIDTHS(X, cublasCgemm3mBatched, BY_POINTERS, "gemm3m", C_32F, PLAIN "z", 2)            \
  BOTH_WIDTHS(X, cublasSgemmBatched, BY_POINTERS, "gemmBatched", R_32F, PLAIN "z", 2)         \
  BOTH_WIDTHS(X, cublasDgemmBatched, BY_POINTERS, "gemmBatched", R_64F, PLAIN "z", 2)         \
  BOTH_WIDTHS(X, cublasCgemmBatched, BY_POINTERS, "gemmBatched", C_32F, PLAIN "z", 2)         \
  BOTH_WIDTHS(X, cublasZgemmBatched, BY_POINTERS, "gemmBatched", C_64F, PLAIN "z", 2)         \
  BOTH_WIDTHS(X, cublasGemmBatchedEx, BY_POINTERS, "gemmBatched", ANY_TYPE, PLAIN_EX "zt", 2) \
  LEVEL_3(X, S, R_32F)                                                                        \
  LEVEL_3(X, D, R_64F)                                                                        \
  LEVEL_3(X, C, C_32F)                                                                        \
  LEVEL_3(X, Z, C_64F)                                                                        \
  SYMMETRIC(X, C, he, C_32F)                                                                  \
  SYMMETRIC(X, Z, he, C_64F)                                                                  \
  UPDATES(X, C, her, C_32F)                                                                   \
  UPDATES(X, Z, her, C_64F)

#define OF_EVERY_TYPE(X, letter, type)                                                         \
  BOTH_WIDTHS(X, cublas##letter##trsmBatched, COUNTED, "trsmBatched", type, "s...mn.....z", 1) \
  X(cusolverDn##letter##gesvd, CUSOLVER, COUNTED, "svd", type, 32, "..mn", 14)                 \
  X(cusolverDn##letter##gesvdj, CUSOLVER, COUNTED, "svd", type, 32, "..mn", 14)                \
  X(cusolverDn##letter##gesvdjBatched, CUSOLVER, COUNTED, "svd", type, 32, ".mn...........z", 14)

#define EIGENSOLVERS(X, prefix, type)                                       \
  X(cusolverDn##prefix##evd, CUSOLVER, COUNTED, "eigh", type, 32, "..n", 4) \
  X(cusolverDn##prefix##evj, CUSOLVER, COUNTED, "eigh", type, 32, "..n", 4) \
  X(cusolverDn##prefix##evjBatched, CUSOLVER, COUNTED, "eigh", type, 32, "..n.......z", 4)

#define ENTRIES(X)                                                                                      \
  ROUTED_ENTRIES(X)                                                                                     \
  OF_EVERY_TYPE(X, S, R_32F)                                                                            \
  OF_EVERY_TYPE(X, D, R_64F)                                                                            \
  OF_EVERY_TYPE(X, C, C_32F)                                                                            \
  OF_EVERY_TYPE(X, Z, C_64F)                                                                            \
  EIGENSOLVERS(X, Ssy, R_32F)                                                                           \
  EIGENSOLVERS(X, Dsy, R_64F)                                                                           \
  EIGENSOLVERS(X, Che, C_32F)                                                                           \
  EIGENSOLVERS(X, Zhe, C_64F)                                                                           \
  BOTH_WIDTHS(X, cublasHgemm, COUNTED, "gemm", R_16F, "..mnk", 2)                                       \
  BOTH_WIDTHS(X, cublasHgemmStridedBatched, COUNTED, "gemm", R_16F, "..mnk...........z", 2)             \
  BOTH_WIDTHS(X, cublasHgemmBatched, COUNTED, "gemm", R_16F, "..mnk........z", 2)                       \
  BOTH_WIDTHS(X, cublasSgemmGroupedBatched, GROUPED, "gemmGrouped", R_32F, "..mnk........gz", 2)        \
  BOTH_WIDTHS(X, cublasDgemmGroupedBatched, GROUPED, "gemmGrouped", R_64F, "..mnk........gz", 2)        \
  BOTH_WIDTHS(X, cublasGemmGroupedBatchedEx, GROUPED, "gemmGrouped", ANY_TYPE, "..mnk..A........gz", 2) \
  X(cusolverDnXsyevd, CUSOLVER, COUNTED, "eigh", ANY_TYPE, 64, "...nA", 4)                              \
  X(cusolverDnXsyevBatched, CUSOLVER, COUNTED, "eigh", ANY_TYPE, 64, "...nA..........z", 4)             \
  X(cusolverDnXgeev, CUSOLVER, COUNTED, "eig", ANY_TYPE, 64, "...nA", 25)                               \
  X(cusolverDnXgesvd, CUSOLVER, COUNTED, "svd", ANY_TYPE, 64, "...mnA", 14)                             \
  X(cusolverDnXgesvdp, CUSOLVER, COUNTED, "svd", ANY_TYPE, 64, "...mnA", 14)

// The functions that the interposer only calls.
#define QUERIES(X)                            \
  X(cublasGetStream_v2, CUBLAS)               \
  X(cublasGetPointerMode_v2, CUBLAS)          \
  X(cublasGetMathMode, CUBLAS)                \
  X(cublasLtMatmulDescGetAttribute, CUBLASLT) \
  X(cublasLtMatrixLayoutGetAttribute, CUBLASLT)

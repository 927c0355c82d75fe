"""The original APE library's arguments: flat, column-major buffers with leading dimensions, updated in place."""

import numpy as np

import ape

m, n, k = 3, 2, 4
lda, ldb, ldc = m, n, 5  # C's columns start 5 apart, so 2 elements after each are not part of it

A = np.arange(lda * k, dtype=np.float32)  # m by k
B = np.arange(ldb * k, dtype=np.float32)  # n by k, to be transposed
C = np.full(ldc * n, -1, dtype=np.float32)

handle = ape.APEHandler()
ape.apeGemmFP32(handle, ape.APE_TRANS_N, ape.APE_TRANS_T, m, n, k, 1.0, A, lda, B, ldb, 0.0, C, ldc, ape.APE_ALGO_FP32F)
print("The buffer:", C)

expected = A.reshape((m, k), order="F") @ B.reshape((n, k), order="F").T
print("Agrees with NumPy:", np.array_equal(C.reshape((ldc, n), order="F")[:m], expected))

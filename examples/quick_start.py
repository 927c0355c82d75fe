"""Multiply two float32 matrices with each algorithm, and compare with FP64.

CuPy arrays and PyTorch tensors work the same way, and the result stays on their device.
"""

import numpy as np

import ape

rng = np.random.default_rng(0)
a = rng.standard_normal((256, 1024), dtype=np.float32)
b = rng.standard_normal((1024, 128), dtype=np.float32)
exact = a.astype(np.float64) @ b.astype(np.float64)

for algo in ("auto", "fp32f", "fp32b", "fp32t", "native"):
    product = ape.gemm_fp32(a, b, algo=algo)
    print(f"{algo:<7} relative error {np.linalg.norm(product - exact) / np.linalg.norm(exact):.1e}")

# The whole of BLAS's product, in place: c = 2 * a @ a.T - c.
c = np.ones((256, 256), np.float32)
ape.gemm_fp32(a, a, c, alpha=2, beta=-1, trans_b=True, out=c)
print("In place, agrees with NumPy:", np.allclose(c, 2 * a @ a.T - 1, atol=1e-3))

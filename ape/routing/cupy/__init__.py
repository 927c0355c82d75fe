"""The adapter for CuPy, which has no hook: it replaces the Python objects that its products and solvers go through.

replacing    putting them in place, and back
products     `@`, `dot`, and the two functions beneath `matmul`, `einsum`, `tensordot` and `inner`
solvers      `cholesky` and `solve`
triangular   `solve_triangular`, which is adapted only once its own module has been imported
"""

import cupy

from ape.routing.cupy import products, solvers
from ape.routing.cupy.replacing import Replacements

_REPLACEMENTS = Replacements(
    (cupy.ndarray, "__matmul__", products.matmul),
    (cupy.ndarray, "dot", products.dot),
    (getattr(cupy, "_core", None), "matmul", products.matmul),
    (getattr(cupy, "_core", None), "tensordot_core", products.tensordot_core),
    (cupy.linalg, "cholesky", solvers.cholesky),
    (cupy.linalg, "solve", solvers.solve),
)
install, remove = _REPLACEMENTS.install, _REPLACEMENTS.remove

"""The adapter for CuPy's solvers, which replaces their functions. The interposer takes its products.

replacing    putting them in place, and back
solvers      `cholesky` and `solve`
triangular   `solve_triangular`, which is adapted only once its own module has been imported
"""

import cupy

from ape.routing.cupy import solvers
from ape.routing.cupy.replacing import Replacements

_REPLACEMENTS = Replacements(
    (cupy.linalg, "cholesky", solvers.cholesky),
    (cupy.linalg, "solve", solvers.solve),
)
install, remove = _REPLACEMENTS.install, _REPLACEMENTS.remove

"""The adapter for CuPy's solvers, which replaces their functions. The interposer takes all else.

replacing    putting them in place, and back
solvers      `cholesky`, and `solve` in float64
"""

import cupy

from ape.routing.cupy import solvers
from ape.routing.cupy.replacing import Replacements

_REPLACEMENTS = Replacements(
    (cupy.linalg, "cholesky", solvers.cholesky),
    (cupy.linalg, "solve", solvers.solve),
)
install, remove = _REPLACEMENTS.install, _REPLACEMENTS.remove

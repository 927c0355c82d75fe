"""The adapter for CuPy's solvers, which replaces their functions. The interposer takes all else.

replacing        putting them in place, and back
solvers          `cholesky`, and `solve` in float64
decompositions   `svd`, which `lstsq` calls, `pinv` and `qr`
"""

import cupy

from ape.routing.cupy import decompositions, solvers
from ape.routing.cupy.replacing import Replacements

_REPLACEMENTS = Replacements(
    (cupy.linalg, "cholesky", solvers.cholesky),
    (cupy.linalg, "solve", solvers.solve),
    (cupy.linalg, "svd", decompositions.svd),
    (cupy.linalg, "pinv", decompositions.pinv),
    (cupy.linalg, "qr", decompositions.qr),
)
install, remove = _REPLACEMENTS.install, _REPLACEMENTS.remove

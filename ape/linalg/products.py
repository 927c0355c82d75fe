"""The products that the solvers and the decompositions are made of, and the checks of their results."""

import math
from dataclasses import dataclass
from typing import Any

from ape import blas
from ape.algos import AUTOMATIC, Algo
from ape.dispatch.checks.level3 import ADJOINT
from ape.linalg.routines import Routines

TOLERANCE = 56  # in units of eps. In single precision, a QR's errors and then an SVD's together stay under 1e-5.


@dataclass(frozen=True)
class Products:
    """A framework's routines, and ape's level 3 with one call's options. They take single matrices."""

    routines: Routines
    device: int
    algo: Algo
    engine: str | None = None

    @property
    def options(self) -> dict[str, Any]:
        return {"algo": self.algo, "engine": self.engine}

    @property
    def is_free(self) -> bool:
        """Whether the call leaves the choice of a method to ape."""
        return self.algo in AUTOMATIC and not self.engine

    def eps(self, x: Any) -> float:
        return float(self.routines.library.finfo(x.dtype).eps)

    def norm(self, x: Any) -> float:
        return float(self.routines.library.linalg.norm(x))

    def times(self, x: Any, y: Any, added: Any = None, alpha: float = 1) -> Any:
        return blas.gemm(alpha, x, y, 0 if added is None else 1, added, **self.options)

    def adjoint_times(self, x: Any, y: Any) -> Any:
        return blas.gemm(1, x, y, trans_a=ADJOINT, **self.options)

    def gram(self, x: Any) -> Any:
        """Return the lower triangle of x.mH @ x."""
        return blas.herk(1, x, trans=ADJOINT, lower=True, **self.options)

    def from_identity(self, triangle: Any) -> float:
        """Return a close upper bound on the Frobenius distance of a Hermitian matrix from the identity."""
        return math.sqrt(2) * self.norm(triangle - self.routines.eye(triangle))

    def is_orthonormal(self, x: Any) -> bool:
        return self.from_identity(self.gram(x)) <= TOLERANCE * self.eps(x) * math.sqrt(x.shape[1])

    def reproduces(self, a: Any, left: Any, right: Any) -> bool:
        return self.norm(self.times(left, right, a, -1)) <= TOLERANCE * self.eps(a) * self.norm(a)

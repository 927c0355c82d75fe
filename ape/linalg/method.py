"""Whether a call is blocked, refined, made of products, or left to the framework."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

from ape.algos import AUTOMATIC, FLOAT64_ALGOS, Algo
from ape.api.matmul import matmul
from ape.arrays import HOST, Geometry
from ape.costs import decompositions, solvers
from ape.cuda.runtime import device
from ape.dispatch import gain
from ape.errors import ApeMemoryError, DeviceError, UnavailableError
from ape.formats import DOUBLES, FLOAT64
from ape.linalg import by_cholesky, by_iteration
from ape.linalg.blocked import Blocked
from ape.linalg.products import Products
from ape.linalg.refinement import refined
from ape.linalg.routines import Routines
from ape.linalg.widening import Widening, without_tf32


def refines(matrix: Geometry, algo: Algo | None) -> bool:
    """Whether a solve starts from factors in float32."""
    return matrix.dtype == FLOAT64 and algo is not Algo.FP64R


class Method:
    """How one call runs, on a matrix or a batch of this geometry."""

    def __init__(self, routines: Routines, matrix: Geometry, algo: Algo, engine: str | None = None) -> None:
        self.routines = without_tf32(routines, matrix.device)
        self.matrix, self.algo, self.engine = matrix, algo, engine

    def blocked(self, operation: str, columns: int = 0, algo: Algo | None = None) -> Blocked | None:
        """Return the blocked solvers if they pay, or if the call names an engine or a scheme."""
        algo = algo or self.algo
        if len(self.matrix.shape) > 2 or algo is Algo.NATIVE:
            return None
        is_free = algo in AUTOMATIC and not (self.engine or (columns > 1 and self._would_widen()))
        if is_free and not self._pays(partial(gain.of_solver, operation, self.matrix, columns)):
            return None
        return Blocked(self.routines, self.matrix.device, algo, self.engine)

    def _pays(self, weigh: Callable[[], gain.Gain]) -> bool:
        try:
            return self.matrix.device != HOST and weigh().saves > 0
        except (ApeMemoryError, DeviceError, UnavailableError):
            return False

    def substituting(self) -> Blocked | Routines:
        """Return what solves with a triangle. On a GPU, `trsm` itself leaves to cuBLAS what would not pay."""
        stays_on_the_host = self.matrix.device == HOST and self.products.is_free
        if len(self.matrix.shape) > 2 or self.algo is Algo.NATIVE or stays_on_the_host:
            return self.routines
        return Blocked(self.routines, self.matrix.device, self.algo, self.engine)

    def _would_widen(self) -> bool:
        """Whether the framework would substitute in float64, which ape's own `trsm` has no need of."""
        return self.matrix.dtype not in DOUBLES and isinstance(self.routines, Widening)

    def for_each(self, columns: int) -> "Method | None":
        """Return the method for one matrix of a batch, if solving them in turn is faster than widening them all."""
        shape, strides, _, ordinal = self.matrix
        if not (self._would_widen() and solvers.is_slow_in_float64(device.card(ordinal).rates, shape[-1], columns)):
            return None
        one = copy.copy(self)
        one.matrix = self.matrix._replace(shape=shape[-2:], strides=strides[-2:])
        return one

    def solve(self, a: Any, b: Any, is_positive: bool) -> Any:
        method, columns, algo = "cholesky" if is_positive else "lu", b.shape[-1], self.algo
        if refines(self.matrix, algo):
            blocked = self.blocked(f"refined {method}", columns)
            if blocked and (x := refined(blocked, a, b, is_positive)) is not None:
                return x
            algo = algo if algo in FLOAT64_ALGOS else Algo.AUTO
        if blocked := self.blocked(method, columns, algo):
            return blocked.solver(a, is_positive)(b)
        return (self.routines.solve_positive if is_positive else self.routines.solve)(a, b)

    @property
    def products(self) -> Products:
        return Products(self.routines, self.matrix.device, self.algo, self.engine)

    def _takes(self, operation: str) -> bool:
        """Whether to decompose by products: if that pays, or if the call names an engine or a scheme."""
        if len(self.matrix.shape) > 2 or not self.matrix.size or self.algo is Algo.NATIVE:
            return False
        return not self.products.is_free or self._pays(partial(gain.of_decomposition, operation, self.matrix))

    def qr(self, a: Any, mode: str) -> Any:
        suits = mode != "complete" and decompositions.is_tall(*a.shape[-2:])
        if suits and self._takes("qr") and (found := by_cholesky.qr(self.products, a)):
            return found[1] if mode == "r" else found
        return by_cholesky.householder(self.products, a, mode)

    def singular_values(self, a: Any) -> Any:
        found = by_iteration.singular_values(self.products, a) if self._takes("singular values") else None
        return self.routines.singular_values(a) if found is None else found

    def svd(self, a: Any, is_full: bool) -> Any:
        return (self._takes("svd") and by_iteration.svd(self.products, a, is_full)) or self.routines.svd(a, is_full)

    def polar(self, a: Any) -> Any:
        """Return the factor with orthonormal columns or rows."""
        if self._takes("svd") and (found := by_iteration.polar(self.products, a)) is not None:
            return found
        u, _, vh = self.routines.svd(a, is_full=False)
        return matmul(u, vh, **self.products.options)

"""Factorisations and substitution for one matrix, with nearly all their work in large products.

The framework factorises the diagonal blocks and the panels. No block is ever inverted, so these are LAPACK's algorithms
with the sums in another order, and have its error bounds.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ape.algos import Algo
from ape.api.gemm import gemm_fp32, gemm_fp64, syrk
from ape.arrays import round_up, view_of
from ape.costs.solvers import Leaves
from ape.linalg import diagonal
from ape.linalg.routines import Routines

Solver = Callable[[Any], Any]  # from b to a new x


def _half(n: int, leaf: int) -> int:
    """Return about half of n, rounded up to whole tiles of a product where the leaves are that large."""
    return round_up(n // 2, min(leaf // 2, 256))


def _exchanges(pivots: list[int]) -> dict[int, int]:
    """Map each row that LAPACK's exchanges touch to the row that ends up there."""
    sources: dict[int, int] = {}
    for row, other in enumerate(pivots):
        sources[row], sources[other] = sources.get(other, other), sources.get(row, row)
    return sources


@dataclass(frozen=True)
class Blocked:
    routines: Routines
    leaves: Leaves
    algo: Algo
    engine: str | None

    def cholesky(self, a: Any) -> Any:
        factor = self.routines.empty(a)
        self.factorise(a, factor)
        return factor

    def solve_triangular(self, a: Any, b: Any, lower: bool, unit: bool, by_columns: bool = False) -> Any:
        x = self.routines.copy(b, by_columns=by_columns)
        self._substitute(a, x, lower, unit)
        return x

    def solve_with_cholesky(self, factor: Any, b: Any, by_columns: bool = False) -> Any:
        x = self.solve_triangular(factor, b, True, False, by_columns)
        self._substitute(factor.T, x, False, False)
        return x

    def lu(self, a: Any) -> list[int]:
        """Overwrite a row-major matrix with its factors, and return LAPACK's pivots, counted from 0."""
        width, pivots = self.leaves.lu, []
        for start in range(0, len(a), width):
            rows, end = a[start:], start + width
            factors, own = self.routines.lu(rows[:, start:end])
            sources = _exchanges(own)
            to, of = self.routines.indices([*sources, *sources.values()], a).reshape(2, -1)
            rows[to] = rows[of]
            rows[:, start:end] = factors
            pivots += [start + row for row in own]
            if end < len(a):
                self._substitute(rows[:width, start:end], rows[:width, end:], True, True)
                self._subtract(rows[width:, end:], rows[width:, start:end], rows[:width, end:])
        return pivots

    def solver(self, a: Any, is_positive: bool, may_overwrite: bool = False) -> Solver:
        if is_positive:
            factor = self.cholesky(a)
            return lambda b: self.solve_with_cholesky(factor, b)
        factors = a if may_overwrite else self.routines.copy(a)
        sources = _exchanges(self.lu(factors))
        order = self.routines.indices([sources[row] for row in range(len(a))], a)

        def solve(b: Any) -> Any:
            x = self.solve_triangular(factors, b[order], True, True)
            self._substitute(factors, x, False, False)
            return x

        return solve

    def factorise(self, a: Any, factor: Any) -> None:
        """Write Cholesky's lower factor, and zeros above it. The recursion skips this, so an override runs once."""
        self._factorise(a, factor)

    def _factorise(self, a: Any, factor: Any) -> None:
        if len(a) <= self.leaves.cholesky:
            factor[...] = self.routines.cholesky(a)
            return
        half = _half(len(a), self.leaves.cholesky)
        corner, below = factor[:half, :half], factor[half:, :half]
        self._factorise(a[:half, :half], corner)
        factor[:half, half:], below[...] = 0, a[half:, :half]
        self._substitute(corner, below.T, True, False)
        rest = syrk(below, a[half:, half:], alpha=-1, algo=self.algo, engine=self.engine)
        self._factorise(rest, factor[half:, half:])

    def _substitute(self, a: Any, x: Any, lower: bool, unit: bool) -> None:
        """Overwrite the right-hand sides with the solution."""
        if x.shape[1] == 1:  # one column only reads the matrix, so products gain nothing
            x[...] = self.routines.solve_triangular(a, x, lower, unit)
        elif len(a) > self.leaves.triangular:
            half = _half(len(a), self.leaves.triangular)
            top, bottom = slice(half), slice(half, None)
            first, second = (top, bottom) if lower else (bottom, top)
            self._substitute(a[first, first], x[first], lower, unit)
            self._subtract(x[second], a[second, first], x[first])
            self._substitute(a[second, second], x[second], lower, unit)
        elif diagonal.takes((sides := view_of(x, "x")).geometry):
            diagonal.substitute(view_of(a, "a"), sides, lower, unit)
        else:
            x[...] = self.routines.solve_triangular(a, x, lower, unit)

    def _subtract(self, c: Any, a: Any, b: Any) -> None:
        """Do c -= a @ b, transposed if need be, since a product writes fastest along the rows of c."""
        if view_of(c, "c").geometry.is_column_major:
            c, a, b = c.T, b.T, a.T
        gemm = gemm_fp32 if c.itemsize == 4 else gemm_fp64
        gemm(a, b, c, alpha=-1, out=c, algo=self.algo, engine=self.engine)

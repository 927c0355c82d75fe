"""Factorisations and substitution for one matrix, with nearly all their work in ape's level 3.

The framework factorises the diagonal blocks of Cholesky, and runs LU with its products taken by the interposer. No
block is ever inverted, so these are LAPACK's algorithms with the sums in another order, and have its error bounds.
"""

import contextlib
from collections.abc import Callable
from typing import Any

from ape import blas
from ape.arrays import HOST, round_up
from ape.costs import solvers
from ape.dispatch import interposition
from ape.dispatch.checks.level3 import ADJOINT
from ape.linalg.products import Products

Solver = Callable[[Any], Any]  # from b to a new x


def _order(pivots: list[int]) -> list[int]:
    """Return the row that ends up in each place after LAPACK's exchanges."""
    rows = list(range(len(pivots)))
    for row, other in enumerate(pivots):
        rows[row], rows[other] = rows[other], rows[row]
    return rows


class Blocked(Products):
    """Adds the solvers, under the names that `Routines` has for them."""

    @property
    def leaf(self) -> int:
        """The most rows of a block that the framework's Cholesky gets."""
        return solvers.LEAF_ON_THE_HOST if self.device == HOST else solvers.LEAF_ON_A_GPU

    def cholesky(self, a: Any) -> Any:
        factor = self.routines.empty(a)
        self.factorise(a, factor)
        return factor

    def solve_triangular(self, a: Any, b: Any, lower: bool, unit: bool, **flags: Any) -> Any:
        return blas.trsm(1, a, b, lower=lower, diag=unit, **flags, **self.options)

    def solver(self, a: Any, is_positive: bool) -> Solver:
        if is_positive:
            factors, order = self.cholesky(a), slice(None)
        else:
            with contextlib.nullcontext() if self.device == HOST else interposition.taking(self.algo):
                factors, pivots = self.routines.lu(a)
            order = self.routines.indices(_order(pivots), a)

        def solve(b: Any) -> Any:
            y = self.solve_triangular(factors, b[order], True, not is_positive)
            return self.solve_triangular(
                factors, y, is_positive, False, trans_a=ADJOINT * is_positive, overwrite_b=True
            )

        return solve

    def factorise(self, a: Any, factor: Any, may_overwrite: bool = False) -> None:
        """Write Cholesky's lower factor, and zeros above it."""
        if len(a) <= self.leaf:
            factor[...] = self.routines.cholesky(a)
            return
        half = round_up(len(a) // 2, min(self.leaf // 2, 256))  # whole tiles of a product
        corner, below = factor[:half, :half], factor[half:, :half]
        self.factorise(a[:half, :half], corner, may_overwrite)
        factor[:half, half:], below[...] = 0, a[half:, :half]
        self.solve_triangular(corner, below, True, False, side=1, trans_a=ADJOINT, overwrite_b=True)
        rest = blas.herk(-1, below, 1, a[half:, half:], lower=True, overwrite_c=may_overwrite, **self.options)
        self.factorise(rest, factor[half:, half:], may_overwrite=True)

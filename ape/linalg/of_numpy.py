"""LAPACK, through NumPy and SciPy."""

from typing import Any

import numpy as np
import scipy.linalg

from ape.linalg.routines import Routines, indefinite, singular


class NumPy(Routines):
    library = np

    def cholesky(self, a: Any) -> Any:
        try:
            return np.linalg.cholesky(a)
        except np.linalg.LinAlgError:
            raise indefinite() from None

    def solve_triangular(self, a: Any, b: Any, lower: bool, unit: bool) -> Any:
        x = np.empty_like(b)
        for at in np.ndindex(b.shape[:-2]):
            x[at] = scipy.linalg.solve_triangular(a[at], b[at], lower=lower, unit_diagonal=unit, check_finite=False)
        return x

    def lu(self, a: Any) -> tuple[Any, list[int]]:
        factors, pivots, info = scipy.linalg.get_lapack_funcs("getrf", [a])(a)
        if info:
            raise singular()
        return factors, pivots.tolist()

    def solve(self, a: Any, b: Any) -> Any:
        try:
            return np.linalg.solve(a, b)
        except np.linalg.LinAlgError:
            raise singular() from None


ROUTINES = NumPy()

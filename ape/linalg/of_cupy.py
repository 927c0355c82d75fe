"""cuSOLVER and cuBLAS, through CuPy."""

import contextlib
import threading
import warnings
from collections.abc import Iterator
from typing import Any

import cupy
import cupyx
import cupyx.scipy.linalg
import numpy as np

from ape.errors import ApeLinAlgError
from ape.linalg.routines import Routines, indefinite, singular

_lock = threading.Lock()  # the filters of warnings are the whole process's


@contextlib.contextmanager
def _raising(error: ApeLinAlgError) -> Iterator[None]:
    """Raise `error` if a routine fails in this block. By default CuPy does not wait to find out."""
    try:
        with cupyx.errstate(linalg="raise"):
            yield
    except np.linalg.LinAlgError:
        raise error from None


class CuPy(Routines):
    library = cupy

    def eigvalsh(self, a: Any) -> Any:
        with cupyx.errstate(linalg="raise"):  # no residual checks these
            return cupy.linalg.eigvalsh(a)

    def cholesky(self, a: Any) -> Any:
        with _raising(indefinite()):
            return cupy.linalg.cholesky(a)

    def solve_triangular(self, a: Any, b: Any, lower: bool, unit: bool) -> Any:
        flips = a.ndim == 2 and abs(a.strides[0]) > abs(a.strides[1])  # or CuPy would transpose a copy
        return cupyx.scipy.linalg.solve_triangular(a.T if flips else a, b, int(flips), lower != flips, unit)

    def lu(self, a: Any) -> tuple[Any, list[int]]:
        with _lock, warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # of a zero pivot
            factors, pivots = cupyx.scipy.linalg.lu_factor(a, check_finite=False)
        if not factors.diagonal().all():
            raise singular()
        return factors, pivots.tolist()

    def solve(self, a: Any, b: Any) -> Any:
        with _raising(singular()):
            return cupy.linalg.solve(a, b)


ROUTINES = CuPy()

"""CuPy's solvers. Each function takes the arguments of CuPy's, and returns None to leave the call to it."""

from typing import Any

import cupy

from ape.arrays import View, view_of
from ape.linalg.blocked import Blocked
from ape.routing import solver_calls
from ape.routing.solver_calls import SolverCall


def are_plain(a: Any, b: Any) -> bool:
    """Whether both are plain arrays of one dtype, on the current device, where CuPy puts its result."""
    is_plain = type(a) is type(b) is cupy.ndarray and a.dtype == b.dtype
    return is_plain and a.data.device_id == b.data.device_id == cupy.cuda.runtime.getDevice()


def _matrix_of(a: Any, b: Any) -> View | None:
    """Return the matrix, or None if the call is ape's own, wrong or unusual."""
    if not (solver_calls.is_on() and are_plain(a, b) and a.ndim >= 2 and a.shape[-1] == a.shape[-2] and b.size):
        return None
    return view_of(a, "a") if a.shape[:-1] in (b.shape, b.shape[:-1]) else None


def cholesky(a: Any = None, *others: Any, **options: Any) -> Any:
    def run(blocked: Blocked) -> Any:
        solver_calls.factorise(blocked, a, factor := blocked.routines.empty(a))
        return factor

    if others or options or not (solver_calls.is_on() and type(a) is cupy.ndarray):
        return None
    matrix = None if solver_calls.is_left_by_its_shape("cholesky", a.shape) else _matrix_of(a, a)
    return matrix and solver_calls.attempt(SolverCall("cholesky", "cholesky", matrix.geometry), matrix, run)


def solve(a: Any = None, b: Any = None, *others: Any, **options: Any) -> Any:
    return (matrix := None if others or options else _matrix_of(a, b)) and solver_calls.attempt_solve(matrix, b)

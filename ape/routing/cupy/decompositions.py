"""CuPy's decompositions. Each function takes the arguments of CuPy's, and returns None to leave the call to it."""

from numbers import Real
from typing import Any

from ape.arrays import View, view_of
from ape.routing import decomposition_calls as calls
from ape.routing import solver_calls
from ape.routing.cupy.solvers import are_plain


def _matrix_of(name: str, a: Any) -> View | None:
    """Return the matrix, or None if the call is ape's own, small, wrong or unusual."""
    is_offered = solver_calls.is_on() and are_plain(a, a) and a.dtype.char in "fFdD"
    return view_of(a, "a") if is_offered and not calls.is_left_by_its_shape(name, a.shape) else None


def svd(a: Any = None, full_matrices: Any = True, compute_uv: Any = True, *others: Any, **options: Any) -> Any:
    if others or options or not (matrix := _matrix_of("svd", a)):
        return None
    if not compute_uv:
        return calls.singular_values(matrix)
    is_tall = a.shape[0] > a.shape[1]
    return calls.svd(matrix, bool(full_matrices), by_columns=(is_tall, is_tall))


def pinv(a: Any = None, rcond: Any = 1e-15, *others: Any, **options: Any) -> Any:
    is_usual = isinstance(rcond, Real) and float(rcond) >= 0 and not (others or options)
    return (matrix := _matrix_of("pinv", a) if is_usual else None) and calls.pinv(matrix, float(rcond))


def qr(a: Any = None, mode: Any = "reduced", *others: Any, **options: Any) -> Any:
    matrix = None if others or options or mode not in ("reduced", "r") else _matrix_of("qr", a)
    return matrix and (calls.qr if mode == "reduced" else calls.r_factor)(matrix)

"""A framework's SVD, QR, `pinv` or least squares. Each function returns None to leave the call to it."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from ape import blas
from ape.algos import AUTOMATIC, ROUGH, Algo
from ape.arrays import View
from ape.costs import decompositions as costs
from ape.dispatch import gain
from ape.dispatch.gain import Gain
from ape.errors import ApeLinAlgError
from ape.formats import COMPLEX64, DOUBLES, FLOAT32
from ape.linalg import by_cholesky, by_iteration, scaling
from ape.linalg.products import Products
from ape.problem import Shape
from ape.routing import solver_calls, switch, tally, verdict
from ape.routing.router import LeftError
from ape.routing.solver_calls import SolverCall

_WIDEST_GRADING = 1000  # between the norms of columns. The smallest singular values then keep about four digits.


class _Decomposition(SolverCall):
    """Its `method` is one of `decompositions.OPERATIONS`."""

    dtypes = FLOAT32, COMPLEX64, *DOUBLES

    def work(self) -> int:
        return costs.flops(self.method, *self.matrix.shape)

    def algos(self) -> Sequence[Algo]:
        return [x for x in super().algos() if x not in ROUGH]  # whose iterations would not converge

    def is_large_enough(self) -> bool:
        return costs.is_large_enough(self.method, self.matrix.dtype, *self.matrix.shape)

    def gain(self, algo: Algo) -> Gain:
        return gain.of_decomposition(self.method, self.matrix)


def is_left_by_its_shape(name: str, shape: Shape) -> bool:
    """If so, count it. As for the other solvers, this comes before all else."""
    if len(shape) != 2:
        reason = verdict.BATCHED if shape[2:] else verdict.ODD_ARGUMENTS
    elif (min(shape) < costs.LEAST_SIDE and switch.algo in AUTOMATIC) or (
        name in ("qr", "lstsq") and not costs.is_tall(*shape)
    ):
        reason = verdict.NO_GAIN
    else:
        return False
    tally.count(name, reason, 0)
    return True


def _attempt(
    operation: str,
    method: str,
    a: View,
    decompose: Callable[[Products, Any], Any],
    degrees: Sequence[int],
    by_columns: Sequence[bool],
) -> Any:
    """The results grow with these powers of the matrix's scale, and are dense in these orders."""

    def run(by: Products) -> Any:
        routines = by.routines
        try:
            found = scaling.at_any_scale(routines.library, a.array, partial(decompose, by), degrees)
        except ApeLinAlgError:
            raise LeftError(verdict.NOT_FINITE) from None
        return found and tuple(routines.copy(x, None, order) for x, order in zip(found, by_columns, strict=True))

    return solver_calls.attempt(_Decomposition(operation, method, a.geometry), a, run)


def _ungraded(by: Products, a: Any) -> Any:
    """Return `a`, unless too few of its columns or rows are large for all its singular values to be.

    The framework may get the small singular values of such a matrix right to many digits, and ape's would be rounding.
    """
    for axis in 0, 1:
        norms = by.routines.library.linalg.norm(a, None, axis)
        if (norms * _WIDEST_GRADING >= norms.max()).sum() < min(a.shape):
            raise LeftError(verdict.GRADED)
    return a


def svd(a: View, is_full: bool, by_columns: tuple[bool, bool]) -> Any:
    """Return U, S and Vh. `by_columns` gives the orders of the two matrices."""
    orders = by_columns[0], False, by_columns[1]
    return _attempt("svd", "svd", a, lambda by, x: by_iteration.svd(by, _ungraded(by, x), is_full), (0, 1, 0), orders)


def singular_values(a: View) -> Any:
    def decompose(by: Products, x: Any) -> Any:
        return None if (values := by_iteration.singular_values(by, _ungraded(by, x))) is None else (values,)

    return (found := _attempt("svd", "singular values", a, decompose, (1,), (False,))) and found[0]


def pinv(a: View, share: float) -> Any:
    """Return the row-major pseudo-inverse, without the singular values of at most this share of the largest."""

    def decompose(by: Products, x: Any) -> Any:
        found = by_iteration.svd(by, _ungraded(by, x), is_full=False)
        return found and (by_iteration.inverse(by, found, share),)

    return (found := _attempt("pinv", "svd", a, decompose, (-1,), (False,))) and found[0]


def _factors(by: Products, a: Any) -> Any:
    """A column of zeros stops Cholesky QR at once, which says nothing about the program's next matrix."""
    if not (found := by_cholesky.qr(by, a)) and not by.routines.library.linalg.norm(a, None, 0).all():
        raise LeftError(verdict.GRADED)
    return found


def qr(a: View) -> Any:
    """Return Q and R, column-major."""
    return _attempt("qr", "qr", a, _factors, (0, 1), (True, True))


def r_factor(a: View) -> Any:
    def decompose(by: Products, x: Any) -> Any:
        return (both := _factors(by, x)) and both[1:]

    return (found := _attempt("qr", "qr", a, decompose, (1,), (True,))) and found[0]


def least_squares(a: View, b: Any) -> Any:
    """Return the solution for a matrix `b`, and the squared norm of each column of its residual."""

    def solve(by: Products, x: Any) -> Any:
        if not (found := _factors(by, x)):
            return None
        q, r = found
        along = by.adjoint_times(q, b)
        return blas.trsm(1, r, along, **by.options), (abs(by.times(q, along, b, -1)) ** 2).sum(0)

    return _attempt("lstsq", "qr", a, solve, (-1, 0), (True, False))

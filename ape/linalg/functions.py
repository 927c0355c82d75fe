"""The public solvers."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ape.algos import Algo
from ape.dispatch import checks
from ape.dispatch.uncompiled import uncompiled
from ape.errors import ApeLinAlgError
from ape.linalg import values
from ape.linalg.checking import checked
from ape.linalg.method import Method

_Solver = Callable[[Method, Any, Any], Any]


@uncompiled
def cholesky(a: Any, *, upper: bool = False, algo: Algo | str = "auto", engine: str | None = None) -> Any:
    """Return the lower triangular L with a = L @ L.conj().T, or with `upper` that conjugate transpose.

    Args:
        a: A float32, float64 or complex matrix, or a batch. Only the triangle that is returned is used.
        algo, engine: As for `matmul`. Under "auto" with no engine, the framework takes what would not be faster.

    Raises:
        numpy.linalg.LinAlgError: If `a` is not finite and positive definite. The call waits for the GPU to find out.
    """
    upper = checks.flag(upper, "upper")
    with checked("cholesky", algo, engine, a=a) as (method, (a,)):
        if 0 in a.shape:
            return method.routines.empty(a)
        values.require_finite(method.routines.library, a, lower=not upper)
        factor = (method.blocked("cholesky") or method.routines).cholesky(a.swapaxes(-1, -2) if upper else a)
        return factor.swapaxes(-1, -2) if upper else factor


@uncompiled
def solve_triangular(
    a: Any,
    b: Any,
    *,
    lower: bool = False,
    trans: bool = False,
    unit_diagonal: bool = False,
    algo: Algo | str = "auto",
    engine: str | None = None,
) -> Any:
    """Return the x with a @ x = b, or with `trans` a.T @ x = b, using only the upper or the `lower` triangle of `a`.

    With `unit_diagonal`, the diagonal counts as ones. Otherwise a zero there is a `numpy.linalg.LinAlgError`. The
    other arguments are those of `solve`.
    """
    lower, trans = checks.flag(lower, "lower"), checks.flag(trans, "trans")
    unit = checks.flag(unit_diagonal, "unit_diagonal")

    def substitute(method: Method, a: Any, b: Any) -> Any:
        solver = method.substituting()
        return solver.solve_triangular(a.swapaxes(-1, -2) if trans else a, b, lower != trans, unit)

    with checked("solve_triangular", algo, engine, a=a, b=b) as (method, (a, b)):
        if values.is_plainly_regular(a):
            return _on_matrices(substitute, method, a, b)
        if not unit and not a.diagonal(0, -2, -1).all():
            raise ApeLinAlgError("`a` is singular: its diagonal has a zero.")
        return _on_matrices(partial(_where_finite, substitute, lower=lower, unit=unit), method, a, b)


@uncompiled
def solve(a: Any, b: Any, *, assume_a: str = "gen", algo: Algo | str = "auto", engine: str | None = None) -> Any:
    """Return the x with a @ x = b.

    A large float64 matrix is factorised in float32, and the solution refined to float64's accuracy. If that does not
    converge, it is factorised again in float64.

    Args:
        a, b: Of one dtype that `cholesky` takes, with the shapes that `numpy.linalg.solve` takes.
        assume_a: "gen" for LU with partial pivoting, or "pos" for Cholesky, if `a` is Hermitian positive definite.
            Its lower triangle is then used, and the upper one must agree with that in half its digits.
        algo, engine: As for `cholesky`. For float64, a scheme for float32 names that of the first factorisation.

    Returns:
        A new array. Under "gen", it is all NaNs for a matrix that holds a NaN or an infinity.

    Raises:
        numpy.linalg.LinAlgError: If a pivot is exactly zero, or under "pos" if `a` is not finite, symmetric and
            positive definite.
    """
    checks.one_of(assume_a, "assume_a", ("gen", "pos"))
    with checked("solve", algo, engine, a=a, b=b) as (method, (a, b)):
        if assume_a == "gen":
            return _on_matrices(partial(_where_finite, partial(Method.solve, is_positive=False)), method, a, b)
        if 0 not in a.shape:
            values.require_finite(method.routines.library, a)
            values.require_symmetric(method.routines.library, a)
        return _on_matrices(partial(Method.solve, is_positive=True), method, a, b)


def _where_finite(
    function: _Solver, method: Method, a: Any, b: Any, lower: bool | None = None, unit: bool = False
) -> Any:
    """Solve the systems whose matrix, or the triangle that `lower` names, is finite. The others get NaNs."""
    library = method.routines.library
    if values.is_finite(library, a, lower, unit):
        return function(method, a, b)
    x, finite = method.routines.empty(b), values.finite_matrices(library, a, lower, unit)
    x[...] = math.nan
    if finite.any():
        x[finite] = function(method, a[finite], b[finite])
    return x


def _on_a_batch(function: _Solver, method: Method, a: Any, b: Any) -> Any:
    if not (one := method.for_each(b.shape[-1])):
        return function(method, a, b)
    x = method.routines.empty(b)
    for at in np.ndindex(*b.shape[:-2]):
        x[at] = function(one, a[at], b[at])
    return x


def _on_matrices(function: _Solver, method: Method, a: Any, b: Any) -> Any:
    """Give the function matrices with equal batch axes. One matrix solves for a whole batch of `b` at once."""
    library = method.routines.library
    if b.ndim == 1:
        return _on_matrices(function, method, a, b[:, None])[..., 0]
    if a.ndim != 2 or b.ndim != 2:
        batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        b = library.broadcast_to(b, (*batch, *b.shape[-2:]))
    if 0 in b.shape:
        return method.routines.empty(b)
    if a.ndim > 2:
        return _on_a_batch(function, method, library.broadcast_to(a, (*b.shape[:-1], a.shape[-1])), b)
    if b.ndim == 2:
        return function(method, a, b)
    sides = library.moveaxis(b, -2, 0)
    return library.moveaxis(function(method, a, sides.reshape(len(a), -1)).reshape(sides.shape), 0, -2)

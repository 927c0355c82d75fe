"""The public solvers, and their checks."""

import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from ape.algos import FLOAT32_ALGOS, FLOAT64_ALGOS, Algo
from ape.api import checks
from ape.api.execute import framework_context
from ape.api.uncompiled import uncompiled
from ape.arrays import Geometry, View, view_of
from ape.errors import ApeLinAlgError, ApeTypeError, ApeValueError
from ape.formats import FLOAT32, FLOAT64
from ape.linalg.choice import Choice
from ape.linalg.routines import routines_of, unrouted


@uncompiled
def cholesky(a: Any, *, upper: bool = False, algo: Algo | str = "auto", engine: str | None = None) -> Any:
    """Return the lower triangular L with a = L @ L.T, or with `upper` its transpose.

    Args:
        a: A float32 or float64 matrix, or a batch. Only the triangle that is returned is used.
        algo, engine: As for `matmul`. Under "auto" with no engine, the framework takes what would not be faster.

    Raises:
        numpy.linalg.LinAlgError: If `a` is not positive definite. To find that out, the call waits for the GPU.
    """
    upper = checks.flag(upper, "upper")
    with _checked("cholesky", algo, engine, a=a) as (choice, (a,)):
        if 0 in a.shape:
            return choice.routines.empty(a)
        factor = (choice.blocked("cholesky") or choice.routines).cholesky(a.swapaxes(-1, -2) if upper else a)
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

    def substitute(choice: Choice, a: Any, b: Any) -> Any:
        solver = choice.blocked("triangular", b.shape[-1]) or choice.routines
        return solver.solve_triangular(a.swapaxes(-1, -2) if trans else a, b, lower != trans, unit)

    with _checked("solve_triangular", algo, engine, a=a, b=b) as (choice, (a, b)):
        if not unit and not a.diagonal(0, -2, -1).all():
            raise ApeLinAlgError("`a` is singular: its diagonal has a zero.")
        return _on_matrices(substitute, choice, a, b)


@uncompiled
def solve(a: Any, b: Any, *, assume_a: str = "gen", algo: Algo | str = "auto", engine: str | None = None) -> Any:
    """Return the x with a @ x = b.

    A large float64 matrix is factorised in float32, and the solution refined to float64's accuracy. If that does not
    converge, it is factorised again in float64.

    Args:
        a, b: Both float32 or both float64, with the shapes that `numpy.linalg.solve` takes.
        assume_a: "gen" for LU with partial pivoting, or "pos" for Cholesky, if `a` is symmetric positive definite.
            Both its triangles must then be filled in.
        algo, engine: As for `cholesky`. For float64, a scheme for float32 names that of the first factorisation.

    Raises:
        numpy.linalg.LinAlgError: If a pivot is exactly zero, or under "pos" if `a` is not positive definite.
    """
    if not (isinstance(assume_a, str) and assume_a in ("gen", "pos")):
        raise ApeValueError(f"Unknown `assume_a` {assume_a!r}. Choose from gen, pos.")
    with _checked("solve", algo, engine, a=a, b=b) as (choice, (a, b)):
        return _on_matrices(partial(Choice.solve, is_positive=assume_a == "pos"), choice, a, b)


@contextlib.contextmanager
def _checked(function: str, algo: Any, engine: Any, **arrays: Any) -> Iterator[tuple[Choice, list[Any]]]:
    algo, engine = checks.algo_option(algo), checks.engine_option(engine)
    a, *others = views = [view_of(x, name) for name, x in arrays.items()]
    _check_matrix(function, a.geometry, algo)
    for b in others:
        _check_sides(a, b)
    library = a.framework.library
    with framework_context(a.framework, a) as joined, joined(views, None), unrouted():
        plain = [np.asarray(x.array) if library is np else x.array for x in views]
        yield Choice(routines_of(library.__name__), a.geometry, algo, engine), plain


def _check_matrix(function: str, a: Geometry, algo: Algo) -> None:
    if a.dtype not in (FLOAT32, FLOAT64):
        way_out = "Use its framework's own solver." if a.dtype.kind == "c" else "Cast it to one of those."
        raise ApeTypeError(f"{function} takes float32 and float64, but `a` is {a.dtype}. {way_out}")
    if len(a.shape) < 2 or a.shape[-1] != a.shape[-2]:
        raise ApeValueError(f"`a` must be a square matrix, or a batch of them, but has shape {a.shape}.")
    choices = FLOAT32_ALGOS if a.dtype == FLOAT32 else FLOAT64_ALGOS + FLOAT32_ALGOS * (function == "solve")
    if algo not in choices:
        raise ApeValueError(f"`algo` '{algo}' is not for {a.dtype}. Choose from {', '.join(dict.fromkeys(choices))}.")


def _check_sides(a: View, b: View) -> None:
    matrix, sides = a.geometry, b.geometry
    checks.on_one_device(a=matrix, b=sides)
    if b.framework is not a.framework:
        kinds = [x.framework.library.__name__ for x in (a, b)]
        raise ApeTypeError("`a` is read as an array of {}, and `b` of {}. Convert one of them.".format(*kinds))
    if sides.dtype != matrix.dtype:
        raise ApeTypeError(f"`a` is {matrix.dtype}, but `b` is {sides.dtype}. Cast one of them.")
    if sides.shape[-2:][:1] != matrix.shape[-1:]:
        raise ApeValueError(
            f"`a` has shape {matrix.shape}, so `b` needs {matrix.shape[-1]} rows, not shape {sides.shape}."
        )
    try:
        np.broadcast_shapes(matrix.shape[:-2], sides.shape[:-2])
    except ValueError:
        raise ApeValueError(
            f"The batch axes do not broadcast: `a` has shape {matrix.shape}, and `b` {sides.shape}."
        ) from None


def _on_matrices(function: Callable[[Choice, Any, Any], Any], choice: Choice, a: Any, b: Any) -> Any:
    """Give the function matrices with equal batch axes. One matrix solves for a whole batch of `b` at once."""
    library = choice.routines.library
    if b.ndim == 1:
        return _on_matrices(function, choice, a, b[:, None])[..., 0]
    if a.ndim != 2 or b.ndim != 2:
        batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        b = library.broadcast_to(b, (*batch, *b.shape[-2:]))
    if 0 in b.shape:
        return choice.routines.empty(b)
    if a.ndim > 2:
        return function(choice, library.broadcast_to(a, (*b.shape[:-1], a.shape[-1])), b)
    if b.ndim == 2:
        return function(choice, a, b)
    sides = library.moveaxis(b, -2, 0)
    return library.moveaxis(function(choice, a, sides.reshape(len(a), -1)).reshape(sides.shape), 0, -2)

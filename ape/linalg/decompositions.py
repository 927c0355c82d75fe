"""The public decompositions."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ape.algos import Algo
from ape.api.matmul import matmul
from ape.dispatch import checks
from ape.dispatch.uncompiled import uncompiled
from ape.errors import ApeTypeError, ApeValueError
from ape.linalg import by_iteration, scaling, values
from ape.linalg.checking import checked
from ape.linalg.method import Method
from ape.linalg.routines import not_finite


class SVDResult(NamedTuple):
    U: Any
    S: Any
    Vh: Any


class QRResult(NamedTuple):
    Q: Any
    R: Any


@uncompiled
def svd(
    a: Any,
    full_matrices: bool = True,
    compute_uv: bool = True,
    hermitian: bool = False,
    *,
    algo: Algo | str = "auto",
    engine: str | None = None,
) -> Any:
    """Return U, S and Vh with a = (U * S) @ Vh, as `numpy.linalg.svd` does, or without `compute_uv` only S.

    Args:
        a: A float32, float64 or complex matrix, or a batch.
        full_matrices: Whether U and Vh are square. For a matrix that is far from square, False is much faster.
        hermitian: Whether `a` is Hermitian. Only its lower triangle is then used.
        algo, engine: As for `cholesky`.

    Raises:
        numpy.linalg.LinAlgError: If `a` holds a NaN or an infinity. The call waits for the GPU.
    """
    is_full, has_vectors = checks.flag(full_matrices, "full_matrices"), checks.flag(compute_uv, "compute_uv")
    hermitian = checks.flag(hermitian, "hermitian")
    with checked("svd", algo, engine, is_square=hermitian, a=a) as (method, (a,)):
        a = _mirrored(method, a) if hermitian else a
        if not has_vectors:
            return _at_any_scale(method, a, lambda one, x: (one.singular_values(x),), (1,))[0]
        return SVDResult(*_at_any_scale(method, a, partial(Method.svd, is_full=is_full), (0, 1, 0)))


@uncompiled
def qr(a: Any, mode: str = "reduced", *, algo: Algo | str = "auto", engine: str | None = None) -> Any:
    """Return Q and R with a = Q @ R, as `numpy.linalg.qr` does.

    `mode` is "reduced", "complete", "r" for R alone, or "raw" for Householder's reflectors. The other arguments and the
    errors are those of `svd`.
    """
    checks.one_of(mode, "mode", ("reduced", "complete", "r", "raw"))
    with checked("qr", algo, engine, is_square=False, a=a) as (method, (a,)):
        if mode == "raw":
            _require_finite(method, a)
            return method.routines.qr(a, mode)
        if mode == "r":
            return _at_any_scale(method, a, lambda one, x: (one.qr(x, mode),), (1,))[0]
        return QRResult(*_at_any_scale(method, a, partial(Method.qr, mode=mode), (0, 1)))


@uncompiled
def polar(a: Any, side: str = "right", *, algo: Algo | str = "auto", engine: str | None = None) -> tuple[Any, Any]:
    """Return u and p with a = u @ p, or on the "left" a = p @ u, as `scipy.linalg.polar` does.

    u has orthonormal columns or rows, and p is Hermitian positive semidefinite. The other arguments and the errors are
    those of `svd`.
    """
    checks.one_of(side, "side", ("right", "left"))

    def both(method: Method, a: Any) -> tuple[Any, Any]:
        u, adjoint = method.polar(a), method.routines.adjoint
        p = matmul(*((adjoint(u), a) if side == "right" else (a, adjoint(u))), **method.products.options)
        return u, (p + adjoint(p)) / 2

    with checked("polar", algo, engine, is_square=False, a=a) as (method, (a,)):
        u, p = _at_any_scale(method, a, both, (0, 1))
        return u, p


@uncompiled
def pinv(
    a: Any,
    rcond: Any = None,
    hermitian: bool = False,
    *,
    rtol: Any = ...,
    algo: Algo | str = "auto",
    engine: str | None = None,
) -> Any:
    """Return the Moore-Penrose inverse, as `numpy.linalg.pinv` does.

    Singular values of at most `rcond`, or `rtol`, times the largest count as zeros. Either may have a value for each
    matrix of a batch. The default is 1e-15, and `rtol=None` means max(m, n) times the dtype's eps. The other arguments
    and the errors are those of `svd`.
    """
    if rcond is not None and rtol is not ...:
        raise ApeValueError("Pass `rcond` or `rtol`, and not both.")
    hermitian = checks.flag(hermitian, "hermitian")
    with checked("pinv", algo, engine, is_square=hermitian, a=a) as (method, (a,)):
        eps = method.routines.library.finfo(a.dtype).eps
        given = rtol if rtol is not ... else 1e-15 if rcond is None else rcond
        shares = _tolerances(max(a.shape[-2:]) * eps if given is None else given, a.shape[:-2])
        if 0 in a.shape:
            return method.routines.empty(a.swapaxes(-1, -2))

        def inverse(method: Method, a: Any, shares: Any) -> tuple[Any]:
            return (by_iteration.inverse(method.products, method.svd(a, is_full=False), shares),)

        return _at_any_scale(method, _mirrored(method, a) if hermitian else a, inverse, (-1,), shares)[0]


def _tolerances(given: Any, batch: tuple[int, ...]) -> Any:
    try:
        shares = np.broadcast_to(np.array(given.tolist() if hasattr(given, "tolist") else given, float), batch)
    except (TypeError, ValueError):
        raise ApeTypeError(f"`rcond` or `rtol` must be a real number, or one for each matrix, not {given!r}.") from None
    if np.isnan(shares).any():
        raise ApeValueError("`rcond` or `rtol` is NaN.")
    return shares.clip(0)


def _mirrored(method: Method, a: Any) -> Any:
    """Return the Hermitian matrices that have these lower triangles."""
    routines = method.routines
    below = routines.library.tril(a, -1)
    return below + routines.adjoint(below) + routines.library.tril(routines.library.triu(a.real))


def _require_finite(method: Method, a: Any) -> None:
    if 0 not in a.shape and not values.is_finite(method.routines.library, a):
        raise not_finite()


def _at_any_scale(method: Method, a: Any, function: Callable[..., Any], degrees: tuple[int, ...], *each: Any) -> Any:
    """As `scaling.at_any_scale`, for a batch too. The function also gets these arrays, with a value for each matrix."""
    library = method.routines.library
    if 0 in a.shape or (a.ndim > 2 and scaling.is_moderate(scaling.peaks(library, a)).all()):
        return function(method, a, *each)
    if a.ndim == 2:
        return scaling.at_any_scale(library, a, lambda x: function(method, x, *each), degrees)
    parts = (_at_any_scale(method, x, function, degrees, *rest) for x, *rest in zip(a, *each, strict=True))
    return [*map(library.stack, zip(*parts, strict=True))]

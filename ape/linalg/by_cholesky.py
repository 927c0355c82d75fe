"""Cholesky QR of a tall matrix of moderate scale, and what takes over where that fails."""

import math
from typing import Any

from ape import blas
from ape.dispatch.checks.level3 import ADJOINT
from ape.errors import ApeLinAlgError
from ape.linalg import values
from ape.linalg.products import TOLERANCE, Products

_MOST_PASSES, _MOST_SHIFTS = 6, 4
# Of a column's norm in a pass. Beyond it a pivot was tiny by chance, and would spoil the residual.
_LARGEST_GROWTH = 16
_NEAR = 0.7  # a Gram matrix this near to the identity needs just one more pass


def qr(by: Products, a: Any) -> tuple[Any, Any] | None:
    """Repeat passes until the columns are orthonormal, or return None.

    Each pass is a substitution, so q @ r stays within rounding of each column of `a`, whatever the shifts.
    """
    library, eps, q, r = by.routines.library, by.eps(a), a, None
    underflow = float(library.finfo(a.dtype).tiny) / eps
    for _ in range(_MOST_PASSES):
        gram = by.gram(q)
        norms = library.sqrt(gram.diagonal().real - underflow)  # a NaN for a column of zeros, or of nearly that
        unit = gram / norms / norms[:, None]
        if not math.isfinite(distance := by.from_identity(unit)):
            return None
        if r is not None and distance <= TOLERANCE * eps * math.sqrt(len(r)) and _is_identity(by, gram):
            return q, r
        if (r is not None and norms.max() > _LARGEST_GROWTH) or (factor := _shifted_cholesky(by, unit)) is None:
            return None
        factor, flags = factor * norms[:, None], {"lower": True, "trans_a": ADJOINT, **by.options}
        q = blas.trsm(1, factor, q, side=True, overwrite_b=q is not a, **flags)
        r = by.routines.adjoint(factor) if r is None else blas.trmm(1, factor, r, **flags)
        if distance < _NEAR:
            return q, r
    return None


def _is_identity(by: Products, triangle: Any) -> bool:
    """Whether that holds in every direction: the fourth powers of the error's eigenvalues bound the largest."""
    error = (triangle - by.routines.eye(triangle)) / by.eps(triangle)
    error += by.routines.adjoint(by.routines.library.tril(error, -1))
    return math.sqrt(2) * by.norm(by.gram(error)) <= TOLERANCE**2


def _shifted_cholesky(by: Products, gram: Any) -> Any:
    """Factorise a Gram matrix with a unit diagonal, plus the least shift with which that succeeds."""
    shift = 0.0
    for _ in range(_MOST_SHIFTS + 1):
        try:
            return by.routines.cholesky(gram + shift * by.routines.eye(gram) if shift else gram)
        except ApeLinAlgError:
            shift = 8 * shift or 3 * by.eps(gram) * by.norm(gram)
    return None


def householder(by: Products, a: Any, mode: str = "reduced") -> Any:
    """Return the framework's Q and R, or in mode "r" only R.

    Equal rows can spoil those: their long sums round badly, and what is left of the last columns underflows to NaNs.
    """
    routines, library, k = by.routines, by.routines.library, min(a.shape[-2:])
    if 0 in a.shape:
        return routines.qr(a, mode)
    if a.ndim == 2 and a.real.itemsize == 4 and mode != "r":
        q, r = routines.qr(a, mode)
        if by.is_orthonormal(q[:, :k]) and by.reproduces(a, q[:, :k], r[:k]):
            return q, r
    found = routines.qr(wide := routines.widened(a), mode)
    if not values.is_finite(library, found if mode == "r" else found[0]):
        wide, diagonal = routines.copy(wide), routines.indices(range(k), a)
        wide[..., diagonal, diagonal] += by.eps(wide) * library.amax(abs(wide), -2)[..., :k]
        found = routines.qr(wide, mode)
    return routines.cast(found, a.dtype) if mode == "r" else tuple(routines.cast(x, a.dtype) for x in found)

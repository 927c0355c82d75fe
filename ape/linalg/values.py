"""Checks of a matrix's values. A vendor's solver may turn a NaN into a finite answer, and never looks for symmetry.

They take batches, and work on strips of rows, so that their temporaries stay small.
"""

import cmath
import math
from collections.abc import Iterator
from typing import Any

from ape.errors import ApeLinAlgError
from ape.linalg.routines import indefinite

_STRIP_ENTRIES = 1 << 25


def _strips(a: Any) -> Iterator[tuple[int, int]]:
    n = a.shape[-1]
    height = max(_STRIP_ENTRIES // math.prod(a.shape[:-1]), 1)
    return ((start, min(start + height, n)) for start in range(0, n, height))


def _all(x: Any) -> Any:
    """Reduce each matrix to one flag, by rows first, which gives a GPU many reductions to share out."""
    return x.all(-1).all(-1)


def finite_matrices(library: Any, a: Any, lower: bool | None = None, unit: bool = False) -> Any:
    """Return a flag for each matrix, without waiting for the GPU. Given `lower`, only that triangle counts."""
    a, flags = a.swapaxes(-1, -2) if lower is False else a, []
    for start, end in _strips(a):
        part = a[..., start:end, :] if lower is None else library.tril(a[..., start:end, :end], start - unit)
        flags.append(_all(library.isfinite(part)))
    return library.stack(flags).all(0)


def is_finite(library: Any, a: Any, lower: bool | None = None, unit: bool = False) -> bool:
    """Return whether all the matrices are finite. A finite sum proves that in one pass."""
    return cmath.isfinite(a.sum(-1).sum().item()) or bool(finite_matrices(library, a, lower, unit).all())


def is_plainly_regular(a: Any) -> bool:
    """Return whether one pass, and one wait for the GPU, prove that `a` is finite and has no zero on its diagonal."""
    return cmath.isfinite((a.sum(-1) / a.diagonal(0, -2, -1)).sum().item())


def require_finite(library: Any, a: Any, lower: bool | None = None) -> None:
    if not is_finite(library, a, lower):
        raise ApeLinAlgError("`a` is not positive definite: it holds a NaN or an infinity.")


def require_symmetric(library: Any, a: Any) -> None:
    """Raise unless each a[i, j] is within rounding of a[j, i]'s conjugate, for a finite `a` that should be definite.

    The unit is sqrt(a[i, i] a[j, j]). It bounds the terms of such an entry, and scales as its row and its column do.
    Half the digits must agree, since `a` may be a difference of far larger terms, as a posterior covariance is.
    """
    tolerance = math.sqrt(library.finfo(a.dtype).eps)
    diagonal = a.diagonal(0, -2, -1).real
    for start, end in _strips(a):
        rows, mirrored = a[..., start:end, :end], a[..., :end, start:end].swapaxes(-1, -2).conj()
        if _all(rows == mirrored).all():
            continue
        if not (diagonal > 0).all():
            raise indefinite()
        gaps, roots = abs(rows - mirrored), library.sqrt(diagonal)
        gaps /= roots[..., None, :end]
        if (gap := float((library.amax(gaps, -1) / roots[..., start:end]).max())) > tolerance:
            raise ApeLinAlgError(
                f"`a` is not symmetric, or Hermitian: some a[i, j] and conj(a[j, i]) differ by {gap:.2g} of "
                f"sqrt(a[i, i] a[j, j]), and rounding explains {tolerance:.2g}. Use assume_a='gen', or pass the mean "
                "of `a` and its conjugate transpose."
            )

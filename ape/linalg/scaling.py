"""Bringing a matrix to a scale at which its Gram matrix, and the norm of that, neither overflow nor underflow."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from ape import blas
from ape.linalg.routines import not_finite

_MODERATE = 12  # the exponent of the largest value may be this far from 0
_LONGEST_STEP = 100


def _times_two_to(x: Any, exponent: int) -> Any:
    """Scale a matrix or a vector. CuPy's own arithmetic would flush subnormal values."""
    if x.ndim == 1:
        return _times_two_to(x[None], exponent)[0]
    while exponent:
        step = min(max(exponent, -_LONGEST_STEP), _LONGEST_STEP)
        x, exponent = blas.gemm(0, x[:, :0], x[:0], 2.0**step, x), exponent - step
    return x


def peaks(library: Any, a: Any) -> Any:
    """Return the largest magnitude among each matrix's parts."""
    parts = (a.real, a.imag) if a.dtype != a.real.dtype else (a,)
    found = [library.amax(library.amax(abs(part), -1), -1) for part in parts]
    return library.maximum(found[0], found[-1])


def is_moderate(peak: Any) -> Any:
    return (peak >= 2.0**-_MODERATE) & (peak <= 2.0**_MODERATE)


def _moderated(library: Any, a: Any) -> tuple[Any, int]:
    """Return a matrix of moderate scale, or of zeros, and the power of two that turns it into `a`."""
    peak, exponent = float(peaks(library, a)), 0
    if not math.isfinite(peak):
        raise not_finite()
    if is_moderate(peak):
        return a, 0
    if peak == 0:  # or subnormal, and flushed
        a, exponent = _times_two_to(a, _LONGEST_STEP), -_LONGEST_STEP
        peak = float(peaks(library, a))
    shift = math.frexp(peak)[1]
    return _times_two_to(a, -shift), exponent + shift


def at_any_scale(library: Any, a: Any, function: Callable[[Any], Any], degrees: Sequence[int]) -> Any:
    """Apply a function whose results grow with these powers of a matrix's scale. It may return None instead."""
    a, exponent = _moderated(library, a)
    found = function(a)
    return found and [_times_two_to(x, exponent * degree) for x, degree in zip(found, degrees, strict=True)]

"""The error of a product against FP64 or exact integers, on the device that holds it, in NumPy, CuPy or PyTorch."""

import math
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ape.algos.certificate import U
from ape.measure.dtypes import float_limits

_ZERO, _LEAST = np.float64(0), np.float64(2.0**-149)


@dataclass(frozen=True)
class Error:
    """A result's error. For floats it is infinite unless the result has FP64's infinities and NaNs, and no others."""

    frobenius: float  # relative
    worst: float  # the largest of any entry, in units of u times that entry of |A||B|


def relative_error(result: Any, exact: Any) -> float:
    """Return the relative error in the Frobenius norm, for two real or complex arrays of any shape."""
    exact = _widened(exact)
    return _frobenius(_distance(result, exact), exact)


class Reference:
    """a @ b in FP64. With `allows_underflow`, `worst` ignores errors within the contract's allowance for underflow."""

    def __init__(self, a: Any, b: Any, result: DTypeLike = np.float32, *, allows_underflow: bool = True) -> None:
        xp, limits = _library(a), float_limits(result)
        underflow = max((a.shape[-1] + 2) * _LEAST, np.float64(limits.smallest_subnormal))
        self._allowance = underflow if allows_underflow else _ZERO
        with np.errstate(all="ignore"):
            a, b = _widened(a), _widened(b)
            self._exact, self._scale = a @ b, abs(a) @ abs(b)
            if limits.bits < 32:  # a sum past the range of a narrow result rightly rounds to an infinity
                beyond = np.float64(2.0 ** int(limits.maxexp) * (1 - float(limits.eps) / 4))
                self._exact = xp.where(abs(self._exact) >= beyond, self._exact * np.float64(np.inf), self._exact)

    @np.errstate(all="ignore")
    def error(self, result: Any) -> Error:
        distance = _distance(result, self._exact)
        worst = _library(distance).where(distance <= self._allowance, _ZERO, distance / self._scale).max().item()
        return Error(_frobenius(distance, self._exact), math.inf if math.isnan(worst) else worst / U)


class DoubleReference:
    """a @ b for float64 or complex128, in two terms. `worst` is in units of 2^-53.

    The leading bits of each row multiply without rounding, so for rows of one scale it is far better than FP64.
    """

    @np.errstate(all="ignore")
    def __init__(self, a: Any, b: Any, result: DTypeLike | None = None) -> None:
        xp, bits = _library(a), (51 - a.shape[-1].bit_length()) // 2

        def leading(x: Any, axis: int) -> Any:
            unit = xp.ldexp(1.0, xp.frexp(abs(x).max(axis, keepdims=True))[1] - bits)
            return xp.rint(x / unit) * unit

        left, right, plain = leading(a, -1), leading(b, -2), a @ b
        head, tail = left @ right, left @ (b - right) + (a - left) @ b
        is_sound = xp.isfinite(head + tail)
        self._head, self._tail = xp.where(is_sound, head, plain), xp.where(is_sound, tail, 0)
        self._scale, self._allowance = abs(a) @ abs(b), (a.shape[-1] + 2) * 2.0**-1074

    @np.errstate(all="ignore")
    def error(self, result: Any) -> Error:
        xp = _library(result)
        distance = xp.where(
            xp.isfinite(self._head), abs(result - self._head - self._tail), _distance(result, self._head)
        )
        worst = xp.where(distance <= self._allowance, _ZERO, distance / self._scale).max().item()
        return Error(_frobenius(distance, self._head + self._tail), math.inf if math.isnan(worst) else worst * 2**53)


class IntegerReference:
    """a @ b in NumPy or CuPy, wrapped to the result's type. An error is the share of entries that are wrong."""

    def __init__(self, a: Any, b: Any, result: DTypeLike) -> None:
        fits_fp64 = a.shape[1] << 8 * (a.itemsize + b.itemsize) <= 2**53
        wide = np.float64 if fits_fp64 else np.int64
        self._exact = (a.astype(wide) @ b.astype(wide)).astype(np.int64).astype(result)

    def error(self, result: Any) -> Error:
        wrong = (result != self._exact).sum().item()
        return Error(wrong / result.size, math.inf if wrong else 0)


@np.errstate(all="ignore")
def _distance(result: Any, exact: Any) -> Any:
    """Return each entry's absolute error, which is zero between equal infinities, and between NaNs."""
    xp, result = _library(exact), _widened(result)
    return xp.where((result == exact) | (xp.isnan(result) & xp.isnan(exact)), _ZERO, abs(result - exact))


def _frobenius(distance: Any, exact: Any) -> float:
    xp = _library(exact)
    finite = xp.where(xp.isfinite(exact), abs(exact), _ZERO)
    squares, norm = ((x * x).sum().item() for x in (distance, finite))
    if squares == 0:
        return 0.0
    return math.sqrt(squares / norm) if norm and math.isfinite(squares) else math.inf


def _widened(x: Any) -> Any:
    """Convert to float64 or complex128. CuPy's cast flushes subnormals, so those are rebuilt from their bits."""
    xp = _library(x)
    if xp.__name__ == "torch":
        return x.to(xp.promote_types(x.dtype, xp.float64))
    if x.itemsize > 4 or x.dtype.kind in "iu":
        return x.astype(np.promote_types(x.dtype, np.float64), copy=False)
    x = xp.ascontiguousarray(x.astype(np.float32, copy=False))
    wide, magnitude = x.astype(np.float64), x.view(np.int32) & np.int32(0x7FFFFFFF)
    return xp.where(magnitude < np.int32(1 << 23), xp.copysign(magnitude * _LEAST, wide), wide)


def _library(x: Any) -> Any:
    return sys.modules[type(x).__module__.partition(".")[0]]

"""The error of a product against FP64 or exact integers, computed on the device that holds it."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ape.algos.certificate import U
from ape.measure.dtypes import float_limits

_LEAST = np.float64(2.0**-149)


@dataclass(frozen=True)
class Error:
    """For floats, both are infinite unless the result has FP64's infinities and NaNs, and no others."""

    frobenius: float  # relative
    worst: float  # the largest of any entry, in units of u times that entry of |A||B|


class Reference:
    """a @ b in FP64."""

    def __init__(self, a: Any, b: Any, xp: Any, result: Any = np.float32) -> None:
        self._xp, limits = xp, float_limits(result)
        self._underflow = (a.shape[1] + 2) * _LEAST  # what the contract allows every entry besides
        self._underflow = max(self._underflow, np.float64(limits.smallest_subnormal))
        with np.errstate(all="ignore"):
            a, b = _widened(a, xp), _widened(b, xp)
            self._exact, self._scale = a @ b, xp.abs(a) @ xp.abs(b)
            if limits.bits < 32:  # a sum past the range of a narrow result rightly rounds to an infinity
                beyond = np.float64(2.0 ** int(limits.maxexp) * (1 - float(limits.eps) / 4))
                self._exact = xp.where(xp.abs(self._exact) >= beyond, self._exact * np.float64(np.inf), self._exact)

    def error(self, result: Any) -> Error:
        xp, exact = self._xp, self._exact
        with np.errstate(all="ignore"):
            result = _widened(result, xp)
            same = (result == exact) | (xp.isnan(result) & xp.isnan(exact))
            distance = xp.where(same, np.float64(0), xp.abs(result - exact))
            squares = (distance * distance).sum().item()
            if not math.isfinite(squares):
                return Error(math.inf, math.inf)
            if squares == 0:
                return Error(0, 0)
            norm = xp.where(xp.isfinite(exact), exact * exact, np.float64(0)).sum().item()
            worst = xp.where(distance > self._underflow, distance / self._scale, np.float64(0)).max().item()
        return Error(math.sqrt(squares / norm) if norm else math.inf, worst / U)


class IntegerReference:
    """a @ b, wrapped to the result's type. An error is the share of entries that are wrong."""

    def __init__(self, a: Any, b: Any, xp: Any, result: Any) -> None:
        fits_fp64 = a.shape[1] << 8 * (a.itemsize + b.itemsize) <= 2**53
        wide = np.float64 if fits_fp64 else np.int64
        self._exact = (a.astype(wide) @ b.astype(wide)).astype(np.int64).astype(result)

    def error(self, result: Any) -> Error:
        wrong = (result != self._exact).sum().item()
        return Error(wrong / result.size, math.inf if wrong else 0)


def _widened(x: Any, xp: Any) -> Any:
    """A float to float64. CuPy's own conversion flushes subnormals, so those are rebuilt from their bits."""
    x = xp.ascontiguousarray(x.astype(np.float32, copy=False))
    wide, magnitude = x.astype(np.float64), x.view(np.int32) & np.int32(0x7FFFFFFF)
    return xp.where(magnitude < np.int32(1 << 23), xp.copysign(magnitude * _LEAST, wide), wide)

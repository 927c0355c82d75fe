"""The error of a float32 product against FP64, computed on the device that holds it."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

U = 2.0**-24
_LEAST = np.float64(2.0**-149)


@dataclass(frozen=True)
class Error:
    """Both are infinite unless the result has FP64's infinities and NaNs, and no others."""

    frobenius: float  # relative
    worst: float  # the largest of any entry, in units of u times that entry of |A||B|


class Reference:
    """a @ b in FP64."""

    def __init__(self, a: Any, b: Any, xp: Any) -> None:
        self._xp = xp
        self._underflow = (a.shape[1] + 2) * _LEAST  # what the contract allows every entry besides
        with np.errstate(all="ignore"):
            a, b = _widened(a, xp), _widened(b, xp)
            self._exact, self._scale = a @ b, xp.abs(a) @ xp.abs(b)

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
            norm = (exact * exact).sum().item()
            worst = xp.where(distance > self._underflow, distance / self._scale, np.float64(0)).max().item()
        return Error(math.sqrt(squares / norm) if norm else math.inf, worst / U)


def _widened(x: Any, xp: Any) -> Any:
    """float32 to float64. CuPy's own conversion flushes subnormals, so those are rebuilt from their bits."""
    x = xp.ascontiguousarray(x)
    wide, magnitude = x.astype(np.float64), x.view(np.int32) & np.int32(0x7FFFFFFF)
    return xp.where(magnitude < np.int32(1 << 23), xp.copysign(magnitude * _LEAST, wide), wide)

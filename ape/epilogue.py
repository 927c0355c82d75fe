"""What happens to a finished sum, in NumPy. `cuda/kernels/epilogue.cuh` is its twin."""

import math
import numbers
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ape.errors import ApeOverflowError, ApeTypeError, ApeValueError


def scalar(value: Any, name: str, dtype: np.dtype) -> float:
    """Check `alpha` or `beta` and round it to `dtype`, as BLAS's interface does."""
    if type(value) is float and value in (0.0, 1.0):
        return value
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value[()]
    if not isinstance(value, numbers.Real):
        raise ApeTypeError(f"`{name}` must be a real number, not {type(value).__name__}.")
    try:
        exact = float(value)
    except OverflowError:
        raise ApeOverflowError(f"`{name}` is too large for {dtype}.") from None
    limits = np.finfo(dtype)
    if math.isfinite(exact) and abs(exact) > float(limits.max):
        raise ApeOverflowError(f"`{name}` is {exact}, and {dtype} ends at {limits.max}.")
    rounded = float(dtype.type(exact))
    if abs(exact) < float(limits.smallest_normal) and rounded != exact:
        raise ApeValueError(f"`{name}` is {exact}, which underflows in {dtype}. Scale an operand instead.")
    return rounded


def apply(product: NDArray[Any], c: NDArray[Any] | None, out: NDArray[Any], alpha: float, beta: float) -> None:
    """Store alpha * product + beta * c, computed in FP64 and rounded once. `out` may be `c`."""
    if c is None:
        out[...] = product if alpha == 1 else alpha * product.astype(np.float64, copy=False)
    else:
        out[...] = alpha * product.astype(np.float64, copy=False) + beta * c.astype(np.float64, copy=False)

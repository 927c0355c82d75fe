"""What happens to a finished sum, in NumPy. Its twins are `epilogue.cuh` and `finish_integers.cu`."""

import math
import numbers
import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ape.errors import ApeOverflowError, ApeTypeError, ApeValueError


def scalar(value: Any, name: str, dtype: np.dtype) -> float:
    """Check `alpha` or `beta`. A float is rounded to `dtype`, as BLAS's interface does, and an integer never is."""
    if type(value) in (int, float) and value in (0, 1):
        return int(value)
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value[()]
    if not isinstance(value, numbers.Real):
        raise ApeTypeError(f"`{name}` must be a real number, not {type(value).__name__}.")
    return _integer_scalar(value, name) if dtype.kind == "i" else _float_scalar(value, name, dtype)


def _integer_scalar(value: Any, name: str) -> int:
    if value != value or value in (math.inf, -math.inf) or int(value) != value:
        raise ApeTypeError(f"`{name}` must be an integer for an integer product, not {value}.")
    if not -(2**63) <= int(value) < 2**63:
        raise ApeOverflowError(f"`{name}` is too large for int64.")
    return int(value)


def _float_scalar(value: Any, name: str, dtype: np.dtype) -> float:
    limits = np.finfo(dtype)
    try:
        rounded = struct.unpack(dtype.char, struct.pack(dtype.char, float(value)))[0]
    except OverflowError:
        rounded = math.inf
    if math.isinf(rounded) and value != rounded:
        raise ApeOverflowError(f"`{name}` is too large for {dtype}, which ends at {limits.max}.")
    if abs(rounded) < float(limits.smallest_normal) and value != rounded:
        raise ApeValueError(f"`{name}` is {value}, which underflows in {dtype}. Scale an operand instead.")
    return float(rounded)


def apply(product: NDArray[Any], c: NDArray[Any] | None, out: NDArray[Any], alpha: float, beta: float) -> None:
    """Store alpha * product + beta * c, computed in FP64 and rounded once. `out` may be `c`."""
    if c is None:
        out[...] = product if alpha == 1 else alpha * product.astype(np.float64, copy=False)
    else:
        out[...] = alpha * product.astype(np.float64, copy=False) + beta * c.astype(np.float64, copy=False)


def overflow_error(dtype: np.dtype) -> ApeOverflowError:
    ways = ["pass algo='int16' to let it wrap"]
    if dtype != np.int64:
        ways.insert(0, "ask gemm_int16 or matmul for an int64 result")
    return ApeOverflowError(
        f"An entry of the result does not fit {dtype}, so nothing was written: {', or '.join(ways)}."
    )


def apply_integers(
    product: NDArray[Any], c: NDArray[Any] | None, out: NDArray[Any], alpha: int, beta: int, checked: bool
) -> None:
    """Store alpha * product + beta * c. `product` holds Python's integers, or else int64's bits as uint64."""
    unbounded = product.dtype == object
    total = product * (alpha if unbounded else np.uint64(alpha % 2**64))
    if c is not None:
        total += c.astype(product.dtype) * (beta if unbounded else np.uint64(beta % 2**64))
    if not unbounded:
        total = total.view(np.int64)
    limits = np.iinfo(out.dtype)
    if checked and not limits.min <= int(total.min()) <= int(total.max()) <= limits.max:
        raise overflow_error(out.dtype)
    out[...] = total

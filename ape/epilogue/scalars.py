"""Checking `alpha` and `beta`."""

import math
import numbers
import struct
from typing import Any, SupportsFloat

import numpy as np

from ape.arrays.framework import refuse_own_arithmetic
from ape.errors import ApeOverflowError, ApeTypeError, ApeValueError
from ape.formats import BFLOAT16


def scalar(value: object, name: str, dtype: np.dtype) -> Any:
    """Check `alpha` or `beta`. A float is rounded to `dtype`, as BLAS's interface does, and an integer never is."""
    if type(value) in (int, float) and value in (0, 1):
        return int(value)
    if isinstance(value, np.ndarray) and value.ndim == 0:
        refuse_own_arithmetic(value, np.ndarray, name)
        value = value[()]
    if isinstance(value, BFLOAT16.type):
        value = float(value)
    if dtype.kind == "c":
        return _complex_scalar(value, name, np.finfo(dtype).dtype)
    if not isinstance(value, numbers.Real):
        raise ApeTypeError(f"`{name}` must be a real number, not {type(value).__name__}.")
    return _integer_scalar(value, name) if dtype.kind == "i" else _float_scalar(value, name, dtype)


def _complex_scalar(value: object, name: str, part: np.dtype) -> complex:
    """Round each part of the scalar. The result is a float unless it has an imaginary part."""
    if not isinstance(value, numbers.Complex):
        raise ApeTypeError(f"`{name}` must be a number, not {type(value).__name__}.")
    real, imaginary = (_float_scalar(x, name, part) for x in (value.real, value.imag))
    return complex(real, imaginary) if imaginary else real


def larger_part(x: complex) -> float:
    return max(abs(x.real), abs(x.imag))


def _integer_scalar(value: Any, name: str) -> int:
    if value != value or value in (math.inf, -math.inf) or int(value) != value:
        raise ApeTypeError(f"`{name}` must be an integer for an integer product, not {value}.")
    if not -(2**63) <= int(value) < 2**63:
        raise ApeOverflowError(f"`{name}` is too large for int64.")
    return int(value)


def _float_scalar(value: SupportsFloat, name: str, dtype: np.dtype) -> float:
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

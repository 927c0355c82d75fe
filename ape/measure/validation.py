"""How large an error each way of multiplying may make."""

import math

from ape.algos.certificate import U
from ape.measure.accuracy import Error
from ape.measure.data import RANDOM_KINDS, Size
from ape.measure.dtypes import FP32, Types, float_limits

FROBENIUS_LIMITS = {"hopper": 4e-7, "cublas": 3e-6}  # the contract allows this, or SGEMM's error if larger

_ENOUGH_ENTRIES = 64  # among fewer, one sum that cancels decides the relative error

# What the algorithms that keep fewer bits than FP32 add to the limits.
_BY_DESIGN = {"tf32": Error(1e-3, 2**14 + 2**5), "fp16x2": Error(2e-5, 2**10)}


def limits(types: Types, algo: str, size: Size, kind: str, threshold: float | None = None) -> Error:
    """Return the largest error that passes. Only well-behaved data has a limit on the relative error."""
    if threshold is not None:
        return Error(threshold, math.inf)
    if types.is_integer:
        return Error(0, 0)
    is_typical = kind in RANDOM_KINDS and size.m * size.n >= _ENOUGH_ENTRIES
    if types.is_double:
        terms = size.k * (2 if types.out.kind == "c" else 1)
        return Error(1e-14 * max(1, math.sqrt(terms / 4096)) if is_typical else math.inf, terms + 22)
    frobenius, worst = 4e-6 * max(1, math.sqrt(size.k / 4096)), size.k + 22.0
    if types.a == types.b != FP32.a:  # a vendor's 16-bit kernel may truncate all along k
        frobenius, worst = frobenius + size.k * U / 4, worst + size.k
    if extra := _BY_DESIGN.get(algo):
        frobenius, worst = frobenius + extra.frobenius, worst + extra.worst
    if types.out != FP32.out:
        rounding = float(float_limits(types.out).eps) / 2
        frobenius, worst = frobenius + rounding, worst + rounding / U
    return Error(frobenius if is_typical else math.inf, worst)


def contract(size: Size, sgemm: Error) -> Error:
    """The limits of the hopper engine on U(0,1) and N(0,1), where SGEMM makes this error."""
    return Error(max(sgemm.frobenius, FROBENIUS_LIMITS["hopper"]), size.k + 22)


def passes(error: Error, limit: Error) -> bool:
    return math.isfinite(error.frobenius) and error.frobenius <= limit.frobenius and error.worst <= limit.worst

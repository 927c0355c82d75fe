"""From which sizes the decompositions that are made of products beat the frameworks' own, as measured on an H200."""

from typing import NamedTuple

import numpy as np

from ape.costs.cards import Rates


class _Costs(NamedTuple):
    work: int  # the FLOPs of LAPACK's method, over those of long * short * short
    rate: float  # the frameworks', in those FLOPs a second
    speedup: float  # ours on a large matrix
    least_side: int
    least_aspect: float = 1
    least_volume: float = 0  # long * short * short


# "values" is an SVD without vectors, and "r" a QR for which the framework would form no Q.
OPERATIONS = {
    "svd": _Costs(14, 1e12, 6, 256),
    "values": _Costs(4, 1e12, 3, 256),
    "qr": _Costs(4, 15e12, 4, 64, 4, 1e9),
    "r": _Costs(2, 10e12, 3, 64, 4, 1e9),
}
LEAST_SIDE = min(x.least_side for x in OPERATIONS.values())
LEAST_FP64 = 0.25  # of an H200's rate, for double precision. The iteration does ten times LAPACK's arithmetic.


def is_tall(m: int, n: int) -> bool:
    """Whether Cholesky QR can be relied on, and makes an iteration that follows it cheaper."""
    return m > 1.5 * n


def is_large_enough(operation: str, dtype: np.dtype, m: int, n: int) -> bool:
    costs, (short, long) = OPERATIONS[operation], sorted((m, n))
    return short >= costs.least_side and long >= costs.least_aspect * short and long * short**2 >= costs.least_volume


def flops(operation: str, m: int, n: int) -> int:
    return OPERATIONS[operation].work * m * n * min(m, n)


def seconds(rates: Rates, operation: str, m: int, n: int) -> tuple[float, float]:
    """Return roughly our time, and the framework's."""
    costs = OPERATIONS[operation]
    theirs = flops(operation, m, n) / (costs.rate * rates.memory)
    return theirs / costs.speedup, theirs

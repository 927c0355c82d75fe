"""From which sizes the decompositions that are made of products beat the frameworks' own, on an H200."""

import numpy as np

from ape.costs.cards import Rates
from ape.formats import DOUBLES

# For each: LAPACK's FLOPs over long * short * short, the frameworks' rate in those, and roughly our speed-up.
OPERATIONS = {"svd": (14, 1e12, 6), "singular values": (4, 0.3e12, 6), "qr": (4, 15e12, 3)}

LEAST_SIDE = 64
LEAST_FP64 = 0.25  # of an H200's rate, for double precision. The iteration does ten times LAPACK's arithmetic.

# The least size in single and in double precision. These leave room for ill-conditioned matrices, and for CuPy's host.
_LEAST_SVD_SIDE, _LEAST_QR_SECONDS = (320, 640), (7e-3, 28e-3)


def is_tall(m: int, n: int) -> bool:
    """Whether Cholesky QR can be relied on, and makes an iteration that follows it cheaper."""
    return m > 1.5 * n


def _householders_panels(m: int, n: int) -> float:
    """Return a lower bound on cuSOLVER's seconds, which depend on the number of columns more than on the FLOPs."""
    return 1e-6 * n * min(m / 1000, 16 + m / 6500)


def is_large_enough(operation: str, dtype: np.dtype, m: int, n: int) -> bool:
    is_double = dtype in DOUBLES
    if operation != "qr":
        return min(m, n) >= _LEAST_SVD_SIDE[is_double]
    has_blocks = n >= (2048 if is_double else LEAST_SIDE)  # in double, enough for cuBLAS's `herk` to fill the card
    return is_tall(m, n) and has_blocks and _householders_panels(m, n) >= _LEAST_QR_SECONDS[is_double]


def flops(operation: str, m: int, n: int) -> int:
    return OPERATIONS[operation][0] * m * n * min(m, n)


def seconds(rates: Rates, operation: str, m: int, n: int) -> tuple[float, float]:
    """Return roughly our time, and the framework's."""
    if operation != "qr" and is_tall(long := max(m, n), short := min(m, n)):  # both begin with a QR
        first, then = seconds(rates, "qr", long, short), seconds(rates, operation, short, short)
        return first[0] + then[0], first[1] + then[1]
    _, rate, speedup = OPERATIONS[operation]
    theirs = flops(operation, m, n) / (rate * rates.memory)
    return theirs / speedup, theirs

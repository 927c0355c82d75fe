"""The sizes of the solvers' blocks, and from which size they beat the framework's own, as measured on an H200."""

from typing import NamedTuple

import numpy as np

from ape.costs.cards import Rates
from ape.formats import FLOAT32


class Leaves(NamedTuple):
    """The most rows, or for LU columns, that are solved without products."""

    cholesky: int
    triangular: int
    lu: int


ON_A_GPU, ON_THE_HOST = Leaves(4096, 512, 1024), Leaves(128, 64, 64)
PLANS = 16  # roughly how many products a solver must plan for a new size

# The least n, by operation. A "refined" solve is one in float64 from factors in float32. The others are in float32:
# in float64 the products gain too little on random matrices to make up for what they lose on graded ones.
OPERATIONS = {"cholesky": 8000, "triangular": 1024, "lu": 13000, "refined cholesky": 14000, "refined lu": 15000}
_LEAST_COLUMNS, _LEAST_ENTRIES = 4096, 6000**2  # the least right-hand sides that repay a triangular solve
_REFINED_SHARE = 256  # each step of refinement solves and multiplies again, so a column needs these many rows


def is_large_enough(operation: str, dtype: np.dtype, n: int, columns: int) -> bool:
    if n < OPERATIONS[operation]:
        return False
    if operation.startswith("refined"):
        return columns * _REFINED_SHARE <= n
    return dtype == FLOAT32 and (
        operation != "triangular" or (columns >= _LEAST_COLUMNS and n * columns >= _LEAST_ENTRIES)
    )


def is_slow_in_float64(rates: Rates, n: int, columns: int) -> bool:
    """Whether one system of a batch would take longer in float64 than queueing it by itself in float32 does."""
    return flops("lu", n, columns) / (57e12 * rates.fp64) > 2e-3


def flops(operation: str, n: int, columns: int) -> int:
    if operation == "triangular":
        return n * n * columns
    return (2 if operation.endswith("lu") else 1) * n**3 // 3 + 2 * n * n * columns

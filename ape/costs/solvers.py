"""The sizes of the solvers' blocks, and from which size they beat the framework's own, as measured on an H200."""

import numpy as np

from ape.costs.cards import Rates
from ape.costs.device import DGEMM_RATE
from ape.formats import DOUBLES

LEAF_ON_A_GPU, LEAF_ON_THE_HOST = 4096, 128  # the most rows for the framework's own Cholesky
PLANS = 16  # roughly how many products a solver must plan for a new size

# The least n, by operation. A "refined" solve is one in float64 from factors in float32. The others are single:
# in double the products gain too little on random matrices to make up for what they lose on graded ones.
OPERATIONS = {"cholesky": 8000, "lu": 8000, "refined cholesky": 14000, "refined lu": 15000}
_REFINED_SHARE = 256  # each step of refinement solves and multiplies again, so a column needs these many rows
_REFINED_FOR_SEVERAL = 22000  # the least n for more than one column, which makes substitution four times slower


def is_large_enough(operation: str, dtype: np.dtype, n: int, columns: int) -> bool:
    if n < OPERATIONS[operation]:
        return False
    if operation.startswith("refined"):
        return columns * _REFINED_SHARE <= n and (columns == 1 or n >= _REFINED_FOR_SEVERAL)
    return dtype not in DOUBLES


def is_slow_in_float64(rates: Rates, n: int, columns: int) -> bool:
    """Whether one system of a batch would take longer in float64 than queueing it by itself in float32 does."""
    return flops("lu", n, columns) / (DGEMM_RATE * rates.fp64) > 2e-3


def flops(operation: str, n: int, columns: int) -> int:
    return (2 if operation.endswith("lu") else 1) * n**3 // 3 + 2 * n * n * columns

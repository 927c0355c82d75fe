"""The sizes of the solvers' blocks, and from which size they beat the framework's own, as measured on an H200."""

from typing import NamedTuple

import numpy as np

from ape.formats import FLOAT32


class Leaves(NamedTuple):
    """The most rows, or for LU columns, that are solved without products."""

    cholesky: int
    triangular: int
    lu: int


ON_A_GPU, ON_THE_HOST = Leaves(4096, 512, 1024), Leaves(128, 64, 64)
PLANS = 16  # that a new size takes, roughly

# The least n, in float32 and in float64. A "refined" solve is one in float64 from factors in float32.
OPERATIONS = {
    "cholesky": (7000, 10**9),
    "triangular": (4096, 10**9),
    "lu": (8192, 10**9),
    "refined cholesky": (8192, 0),
    "refined lu": (8192, 0),
}
_LEAST_COLUMNS = 2048  # of a triangular solve
_REFINED_SHARE = 32  # each step of refinement multiplies in FP64, so there may be one column for these many rows


def is_large_enough(operation: str, dtype: np.dtype, n: int, columns: int) -> bool:
    if operation.startswith("refined") and columns * _REFINED_SHARE > n:
        return False
    return n >= OPERATIONS[operation][dtype != FLOAT32] and (operation != "triangular" or columns >= _LEAST_COLUMNS)


def flops(operation: str, n: int, columns: int) -> int:
    if operation == "triangular":
        return n * n * columns
    return (2 if operation.endswith("lu") else 1) * n**3 // 3 + 2 * n * n * columns

"""Complex and symmetric products, in terms of the real one."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ape.algos import Algo
from ape.epilogue import Finish
from ape.problem import Outcome
from ape.reference.views import converted, once

# Multiplies a by b, given what was prepared of b, and finishes the product.
Multiply = Callable[[NDArray[Any], NDArray[Any], Any, Finish], Outcome]


def multiply_complex(product: Multiply, a: NDArray[Any], b: NDArray[Any], prepared: object, finish: Finish) -> Outcome:
    """Multiply as one real product: with parts side by side, a row of `a` times the rows b and ib is a result row."""
    b = once(b)
    *batch, k, n = b.shape
    rows = np.empty((*batch, k, 2, n), np.complex64)
    rows[..., 0, :] = b
    rows[..., 1, :].real, rows[..., 1, :].imag = -rows[..., 0, :].imag, rows[..., 0, :].real
    result = np.empty(finish.out.shape, np.complex128)
    left, right = converted(a, np.complex64), rows.reshape(*batch, 2 * k, n)
    outcome = product(left.view(np.float32), right.view(np.float32), None, Finish(result.view(np.float64), 1, 0))
    finish.store(result)
    return outcome


def mirror(side: int, a: NDArray[Any], b: NDArray[Any], prepared: object, finish: Finish) -> Outcome:
    """Finish both triangles of `out` from its lower one, in blocks of this side, which transpose within the cache."""
    out = finish.out
    blocks = [slice(start, start + side) for start in range(0, len(out), side)]
    for i, rows in enumerate(blocks):
        for columns in blocks[: i + 1]:
            lower = out[rows, columns].copy()
            if rows == columns:
                lower = np.where(np.tri(len(lower), dtype=bool), lower, lower.T)
            for at, values in (((rows, columns), lower), ((columns, rows), lower.T)):
                replace(finish, out=out[at], c=None if finish.c is None else finish.c[at]).store(values)
    return Outcome(Algo.NATIVE, products=0)

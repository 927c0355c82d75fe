"""The host BLAS's own product, with the entries that FP32's range may have spoilt redone in FP64."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ape import epilogue
from ape.algos import Algo
from ape.arrays import Geometry
from ape.engines.numpy.floats import REPAIR_CHUNK, repair
from ape.problem import Operands, Outcome, Problem

_RESULT_BYTES = 48  # the most that temporaries take for each entry
_TINY = 2.0**-90  # above it, underflow inside the sum is far below one rounding


def _suits_blas(x: NDArray[Any] | Geometry, dtype: np.dtype) -> bool:
    """NumPy multiplies anything else with a slow loop of its own."""
    (inner, length), (outer, _) = sorted(zip(x.strides[-2:], x.shape[-2:], strict=True))
    dense = inner == dtype.itemsize and outer % inner == 0 and (outer >= length * inner or 1 in x.shape[-2:])
    return x.dtype == dtype and dense


def workspace(problem: Problem) -> int:
    m, n, k = problem.m, problem.n, problem.k
    copied = sum(rows * k for x, rows in ((problem.a, m), (problem.b, n)) if not _suits_blas(x, problem.dtype))
    for_each_matrix = copied * problem.dtype.itemsize + _RESULT_BYTES * m * n
    return problem.matrices * for_each_matrix + 12 * (m + n) * min(k, REPAIR_CHUNK)


def multiply(a: NDArray[Any], b: NDArray[Any], c: NDArray[Any] | None, out: NDArray[Any], call: Operands) -> Outcome:
    left, right = (x if _suits_blas(x, out.dtype) else np.ascontiguousarray(x, out.dtype) for x in (a, b))
    direct = c is None and call.alpha == 1 and out.flags.c_contiguous
    product, repaired = np.matmul(left, right, out=out if direct else None), 0
    if out.dtype == np.float32:
        failed = ~np.isfinite(product)
        if abs(call.alpha) > 1:
            failed |= np.abs(product) < _TINY
        if failed.any():
            product = product.astype(np.float64)
            repaired = repair(product, failed, a, b)
    if product is not out:
        epilogue.apply(product, c, out, call.alpha, call.beta)
    return Outcome(Algo.NATIVE, products=1, repaired=repaired)

"""The host BLAS's own product, with the entries that FP32's range may have spoilt redone in FP64."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ape.algos import Algo
from ape.arrays import Geometry
from ape.engines.numpy.floats import REPAIR_CHUNK, repair
from ape.epilogue import Finish
from ape.formats import DOUBLES, FLOAT32
from ape.problem import Outcome, Problem

_RESULT_BYTES = 48  # the most that temporaries take for each entry
_TINY = 2.0**-90  # above it, underflow inside the sum is far below one rounding


def _suits_blas(x: NDArray[Any] | Geometry, dtype: np.dtype) -> bool:
    """NumPy multiplies anything else with a slow loop of its own."""
    (inner, length), (outer, _) = sorted(zip(x.strides[-2:], x.shape[-2:], strict=True))
    dense = inner == dtype.itemsize and outer % inner == 0 and (outer >= length * inner or 1 in x.shape[-2:])
    return x.dtype == dtype and dense


def _working_type(result: np.dtype) -> np.dtype:
    return FLOAT32 if result.itemsize < 4 else result


def workspace(problem: Problem) -> int:
    m, n, k, dtype = problem.m, problem.n, problem.k, _working_type(problem.dtype)
    copied = sum(rows * k for x, rows in ((problem.a, m), (problem.b, n)) if not _suits_blas(x, dtype))
    parts = 1 + problem.is_complex
    for_each_matrix = copied * dtype.itemsize + parts * _RESULT_BYTES * m * n
    return problem.matrices * for_each_matrix + parts * 12 * (m + n) * min(k, REPAIR_CHUNK)


def multiply(a: NDArray[Any], b: NDArray[Any], prepared: Any, finish: Finish) -> Outcome:
    out, dtype = finish.out, _working_type(finish.out.dtype)
    left, right = (x if _suits_blas(x, dtype) else np.ascontiguousarray(x, dtype) for x in (a, b))
    direct = finish.is_a_copy and out.dtype == dtype and out.flags.c_contiguous
    product, repaired = np.matmul(left, right, out=out if direct else None), 0
    if dtype not in DOUBLES:
        failed = ~np.isfinite(product)
        if abs(finish.alpha) > 1:
            failed |= np.abs(product.real) < _TINY
            if dtype.kind == "c":
                failed |= np.abs(product.imag) < _TINY
        if failed.any():
            product = product.astype(np.promote_types(dtype, np.float64))
            repaired = repair(product, failed, a, b)
    if product is not out:
        finish.store(product)
    return Outcome(Algo.NATIVE, products=1, repaired=repaired)

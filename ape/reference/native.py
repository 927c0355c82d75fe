"""The host BLAS's own product, with the entries that FP32's range may have spoilt redone in FP64."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ape.algos import Algo
from ape.arrays import Geometry
from ape.epilogue import Finish, larger_part
from ape.formats import DOUBLES, FLOAT32
from ape.problem import Outcome, Problem
from ape.reference.floats import REPAIR_CHUNK, Mask, repair
from ape.reference.views import converted, once

_RESULT_BYTES = 48  # the most that temporaries take for each entry
_WIDENED = 1 << 16  # elements of thin operands that a repair takes at a time, unless memory is short
_TINY = 2.0**-90  # above it, underflow inside the sum is far below one rounding


def _suits_blas(x: NDArray[Any] | Geometry, dtype: np.dtype) -> bool:
    """Whether NumPy hands `x` to the BLAS. It multiplies anything else with a slow loop of its own."""
    (inner, length), (outer, _) = sorted(zip(x.strides[-2:], x.shape[-2:], strict=True))
    dense = inner == dtype.itemsize and outer % inner == 0 and (outer >= length * inner or 1 in x.shape[-2:])
    return x.dtype == dtype and dense


def _working_type(result: np.dtype) -> np.dtype:
    return FLOAT32 if result.itemsize < 4 else result


def _rows(problem: Problem) -> int:
    """Count the rows of A and of B's transpose, in the whole batch. A broadcast matrix counts once."""
    sides = (problem.a, problem.m), (problem.b, problem.n)
    return sum(rows * math.prod(x.distinct().shape[:-2]) for x, rows in sides)


def repair_chunk(problem: Problem) -> int:
    return min(problem.k, REPAIR_CHUNK if problem.low_workspace else max(REPAIR_CHUNK, _WIDENED // _rows(problem)))


def workspace(problem: Problem) -> int:
    m, n, k, dtype = problem.m, problem.n, problem.k, _working_type(problem.dtype)
    copied = sum(rows * k for x, rows in ((problem.a, m), (problem.b, n)) if not _suits_blas(x, dtype))
    parts = 1 + problem.is_complex
    for_each_matrix = copied * dtype.itemsize + parts * _RESULT_BYTES * m * n
    return problem.matrices * for_each_matrix + parts * 12 * _rows(problem) * repair_chunk(problem)


def _parts(x: NDArray[Any]) -> tuple[NDArray[Any], ...]:
    return (x.real, x.imag) if x.dtype.kind == "c" else (x,)


def _without_nan(rows: NDArray[Any]) -> Mask:
    """Mark the rows that hold no NaN. A sum of squares is NaN only if a value is, and takes no copy of the rows."""
    return ~np.isnan(sum(np.einsum("...k,...k", part, part) for part in _parts(rows)))  # type: ignore[no-any-return]


def _spoilt(product: NDArray[Any], a: NDArray[Any], b: NDArray[Any], amplifies: bool) -> Mask:
    """The entries that overflow or underflow may have changed."""
    failed: Mask = ~np.isfinite(product)
    if failed.any():  # an entry whose row or column holds a NaN is rightly NaN
        failed &= _without_nan(once(a))[..., :, None]
    if failed.any():
        failed &= _without_nan(once(b).mT)[..., None, :]
    if amplifies:
        tiny = np.logical_or.reduce([np.abs(part) < _TINY for part in _parts(product)])
        if tiny.any():  # and one whose row or column is all zeros is rightly zero
            failed |= tiny & once(a).any(axis=-1, keepdims=True) & once(b).any(axis=-2, keepdims=True)
    return failed


def multiply(chunk: int, a: NDArray[Any], b: NDArray[Any], prepared: object, finish: Finish) -> Outcome:
    """Multiply by the host BLAS, and repair. `chunk` is how much of k a repair widens at a time."""
    out, dtype = finish.out, _working_type(finish.out.dtype)
    a, b = (x if _suits_blas(x, dtype) else converted(x, dtype) for x in (a, b))
    direct = finish.is_a_copy and out.dtype == dtype and out.flags.c_contiguous
    product, repaired = np.matmul(a, b, out=out if direct else None), 0
    if dtype not in DOUBLES and (failed := _spoilt(product, a, b, larger_part(finish.alpha) > 1)).any():
        product = product.astype(np.promote_types(dtype, np.float64))
        repaired = repair(product, failed, a, b, chunk)
    if product is not out:
        finish.store(product)
    return Outcome(Algo.NATIVE, products=1, repaired=repaired)

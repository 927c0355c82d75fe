"""A float64 solution from float32 factors, by iterative refinement.

The test is Oettli and Prager's backward error, the largest |b - a x| / (|a||x| + |b|). No scaling of rows or columns
changes it, so a solution that passes is as good for its small entries as for its large ones.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from ape.api.gemm import gemm_fp32, gemm_fp64
from ape.errors import ApeLinAlgError
from ape.linalg.blocked import Blocked, Solver

_ROUNDOFF, _TINY = 2.0**-53, 2.0**-1022
_WORST_FACTOR = 0.25  # each step must cut the error to this share of the last
_SLOWDOWN_AT_ROUNDOFF = 100  # a factor this much worse than the last means that the residual's rounding dominates

Blocks = list[tuple[slice, slice, Any]]  # a matrix as blocks, each with its rows, its columns and its values


def _blocks(blocked: Blocked, a: Any, is_positive: bool) -> Blocks:
    """Return the matrix that is solved for. If it is positive definite, that is the lower triangle and its mirror."""
    if not is_positive:
        return [(slice(None), slice(None), a)]
    blocks, tril, side = [], blocked.routines.library.tril, blocked.leaf
    for start in range(0, len(a), side):
        rows, before = slice(start, start + side), slice(start)
        blocks.append((rows, rows, tril(a[rows, rows]) + tril(a[rows, rows], -1).T))
        if start:
            blocks += [(rows, before, a[rows, before]), (before, rows, a[rows, before].T)]
    return blocks


def _accumulated(gemm: Callable[..., Any], blocks: Blocks, x: Any, total: Any) -> Any:
    for rows, columns, block in blocks:
        gemm(block, x[columns], total[rows], out=total[rows])
    return total


def refined(blocked: Blocked, a: Any, b: Any, is_positive: bool) -> Any:
    """Return the solution, or None if float32 cannot hold or factorise the matrix well enough."""
    routines, library = blocked.routines, blocked.routines.library

    def in_float32(function: Solver, x: Any) -> Any:
        scales = library.amax(abs(x), 0) + _TINY
        return function(routines.copy(x / scales, library.float32)) * scales

    add, subtract = partial(gemm_fp32, engine=blocked.engine), partial(gemm_fp64, alpha=-1, engine=blocked.engine)
    single = routines.copy(a, library.float32)
    matrix, magnitudes = _blocks(blocked, a, is_positive), _blocks(blocked, abs(single), is_positive)
    try:
        solve = blocked.solver(single, is_positive)
    except ApeLinAlgError:
        return None
    x, errors, tolerance = in_float32(solve, b), [1.0], max(math.sqrt(len(a)), 4) * _ROUNDOFF
    while True:
        residual = _accumulated(subtract, matrix, x, routines.copy(b))
        bounds = in_float32(lambda y: _accumulated(add, magnitudes, y, library.zeros_like(y)), abs(x)) + abs(b)
        ratios = abs(residual) / (bounds + _TINY) + 0 * bounds  # NaN if they overflow
        if not library.isfinite(ratios).all():
            return None
        errors.append(error := float(ratios.max()))
        factor = error / errors[-2]
        is_stuck = factor > _WORST_FACTOR
        has_slowed = is_stuck or (len(errors) > 3 and factor > _SLOWDOWN_AT_ROUNDOFF * errors[-2] / errors[-3])
        if error <= (tolerance if has_slowed else _ROUNDOFF):
            return x
        if is_stuck:
            return None
        x += in_float32(solve, residual)

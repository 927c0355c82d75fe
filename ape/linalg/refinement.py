"""A float64 solution from float32 factors, by iterative refinement.

The test is Oettli and Prager's backward error, the largest |b - a x| / (|a||x| + |b|). No scaling of rows or columns
changes it, so a solution that passes is as good for its small entries as for its large ones.
"""

import math
from typing import Any

from ape.api.gemm import gemm_fp32, gemm_fp64
from ape.errors import ApeLinAlgError
from ape.linalg.blocked import Blocked, Solver

_ROUNDOFF, _TINY = 2.0**-53, 2.0**-1022
_WORST_FACTOR = 0.25  # by which each step must cut the error
_SLOWDOWN_AT_ROUNDOFF = 100  # a factor this much worse than the last means that the residual's rounding dominates


def refined(blocked: Blocked, a: Any, b: Any, is_positive: bool) -> Any:
    """Return the solution, or None if float32 cannot hold or factorise the matrix well enough."""
    routines, library = blocked.routines, blocked.routines.library

    def in_float32(function: Solver, x: Any) -> Any:
        scales = library.amax(abs(x), 0) + _TINY
        return function(routines.copy(x / scales, library.float32)) * scales

    single = routines.copy(a, library.float32)
    magnitudes = abs(single)
    try:
        solve = blocked.solver(single, is_positive, may_overwrite=True)
    except ApeLinAlgError:
        return None
    x, errors, tolerance = in_float32(solve, b), [1.0], max(math.sqrt(len(a)), 4) * _ROUNDOFF
    while True:
        residual = gemm_fp64(a, x, b, alpha=-1, engine=blocked.engine)
        bounds = in_float32(lambda y: gemm_fp32(magnitudes, y, engine=blocked.engine), abs(x)) + abs(b)
        errors.append(error := float((abs(residual) / (bounds + _TINY) + 0 * bounds).max()))  # NaN if they overflow
        factor = error / errors[-2]
        is_stuck = not factor <= _WORST_FACTOR
        has_slowed = is_stuck or (len(errors) > 3 and factor > _SLOWDOWN_AT_ROUNDOFF * errors[-2] / errors[-3])
        if error <= (tolerance if has_slowed else _ROUNDOFF):
            return x
        if is_stuck:
            return None
        x += in_float32(solve, residual)

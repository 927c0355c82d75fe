"""The verdict on a framework's solver that ape has too, and running it. The interposer serves the other solvers."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ape.algos import AUTOMATIC, Algo
from ape.algos.recipes import float_algos
from ape.arrays import HOST, Geometry, View
from ape.costs import host, solvers
from ape.dispatch import gain, interposition, settings
from ape.dispatch.cache import CACHE
from ape.dispatch.execute import framework_context, on_device
from ape.errors import ApeLinAlgError, ApeMemoryError, ApeTypeError, ApeValueError
from ape.formats import DOUBLES, FLOAT32, FLOAT64
from ape.linalg import method, values
from ape.linalg.blocked import Blocked
from ape.linalg.refinement import refined
from ape.linalg.routines import THREAD, routines_of, unrouted
from ape.linalg.widening import without_tf32
from ape.problem import Shape
from ape.routing import switch, tally, verdict

_LEAST_ROWS = min(solvers.OPERATIONS.values())


class SolverCall(NamedTuple):
    name: str  # in the report
    operation: str  # one of `solvers.OPERATIONS`
    columns: int = 0
    may_wait: bool = True  # whether the framework's own call waits for the GPU too

    def flops(self, shape: Shape) -> int:
        return math.prod(shape[:-2]) * solvers.flops(self.operation, shape[-1], self.columns)

    def takes(self, dtype: np.dtype) -> bool:
        return dtype in (FLOAT32, FLOAT64)

    def algos(self, dtype: np.dtype) -> Sequence[Algo]:
        return float_algos(dtype in DOUBLES)

    def is_large_enough(self, matrix: Geometry) -> bool:
        return solvers.is_large_enough(self.operation, matrix.dtype, matrix.shape[0], self.columns)

    def estimate(self, matrix: Geometry) -> gain.Gain:
        return gain.of_solver(self.operation, matrix, self.columns)


class LeftError(Exception):
    """The matrix's values leave this call to the framework. The argument is the reason."""


def is_on() -> bool:
    return switch.algo is not None and not THREAD.is_solving


def is_small(shape: Shape) -> bool:
    return shape[-1] < _LEAST_ROWS and switch.algo in AUTOMATIC


def is_left_by_its_shape(call: SolverCall, shape: Shape) -> bool:
    """If so, count it. Most calls are small, and every microsecond before the framework's own solver counts."""
    is_left = len(shape) > 1 and is_small(shape)
    if is_left:
        tally.count(call.name, verdict.NO_GAIN if len(shape) == 2 else verdict.BATCHED, 0)
    return is_left


def attempt(
    call: SolverCall,
    a: View,
    run: Callable[[Blocked], Any],
    composite: Callable[[], Any] | None = None,
) -> Any:
    """Count the call, and return its result, or None if it is left. A failure is left too, for its own error.

    `composite` is the framework's own call, if that is made of routed ones. They are counted instead if it is left.
    """
    algo, matrix, result = switch.algo or Algo.NATIVE, a.geometry, None
    flops = call.flops(matrix.shape)
    reason, estimate = _refusal(call, matrix, algo), gain.Gain()
    if not reason and algo in AUTOMATIC:
        reason, estimate = _weighed(call, matrix, flops)
    if not reason and _is_captured(a):
        reason = verdict.CAPTURED
    if not reason:
        routines = without_tf32(routines_of(a.framework.library.__name__), matrix.device)
        blocked = Blocked(routines, matrix.device, algo, None)
        try:
            with framework_context(a.framework, a), unrouted(), interposition.paused():
                result = run(blocked)
            verdict.PLANNING.credit += estimate.saves
            if result is None:  # the program's next matrix of this size is likely to be as hard
                CACHE.keep((call, matrix, settings.workspace_limit), verdict.Verdict(reason := verdict.NOT_CONVERGED))
        except LeftError as left:
            (reason,) = left.args
        except ApeLinAlgError:
            reason = verdict.FAILED
        except ApeMemoryError:
            reason = verdict.NO_MEMORY
        except (ApeTypeError, ApeValueError):
            reason = verdict.ODD_ARGUMENTS
    if not reason:
        tally.tally_of(call.name, reason).add(flops, estimate)
    elif not composite or reason == verdict.FAILED:
        tally.count(call.name, reason, 0)  # the interposer counts the work of a solver that is left
    if composite and reason == verdict.FAILED:
        with unrouted():  # or its factorisation would fail in ape once more
            return composite()
    return result


def factorise(blocked: Blocked, a: Any, factor: Any) -> None:
    """Write Cholesky's factor. A matrix that is not finite fails here, since the blocks could hide that."""
    values.require_finite(blocked.routines.library, a, lower=True)
    blocked.factorise(a, factor)


def attempt_solve(a: View, b: Any, composite: Callable[[], Any] | None = None) -> Any:
    """Attempt to refine a float64 system, for a vector or a matrix `b`. The solution is column-major."""
    if not method.refines(a.geometry, switch.algo):
        return None
    sides = b[:, None] if b.ndim == 1 else b

    def run(blocked: Blocked) -> Any:
        is_finite = values.is_finite(blocked.routines.library, a.array)
        x = refined(blocked, a.array, sides, False) if is_finite else sides * math.nan
        return x if x is None else blocked.routines.copy(x[:, 0] if b.ndim == 1 else x, by_columns=b.ndim > 1)

    return attempt(SolverCall("solve", "refined lu", sides.shape[-1]), a, run, composite)


def _is_captured(a: View) -> bool:
    with on_device(a.framework, a.geometry.device) as (gpu, stream):
        return gpu is not None and gpu.is_capturing(stream)


def _refusal(call: SolverCall, matrix: Geometry, algo: Algo) -> str | None:
    if not call.takes(matrix.dtype):
        return verdict.no_route(str(matrix.dtype))
    if algo is Algo.NATIVE or algo not in call.algos(matrix.dtype):
        return f"algo '{algo}' is not for this solver in {matrix.dtype}"
    if len(matrix.shape) > 2:
        return verdict.BATCHED
    if algo in AUTOMATIC and matrix.device == HOST:
        return verdict.ON_THE_CPU
    if algo in AUTOMATIC and not call.may_wait:
        return verdict.INTERPOSED
    if algo in AUTOMATIC and not call.is_large_enough(matrix):
        return verdict.NO_GAIN
    return None if matrix.size else verdict.TOO_SMALL


def _weighed(call: SolverCall, matrix: Geometry, flops: int) -> verdict.Verdict:
    """Only the first call of each kind is charged for its planning."""
    decision: verdict.Verdict | None = CACHE[key := (call, matrix, settings.workspace_limit)]
    if not decision:
        decision = verdict.PLANNING.weighed(flops, partial(call.estimate, matrix), solvers.PLANS * host.PLANNING)
        if decision.reason != verdict.NEW_SHAPE:
            CACHE.keep(key, decision)
    return decision

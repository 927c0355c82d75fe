"""The verdict on a framework's solver that ape has too, and running it. The interposer serves the other solvers."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np

from ape.algos import AUTOMATIC, Algo
from ape.algos.recipes import float_algos
from ape.arrays import HOST, Geometry, View
from ape.costs import host, solvers
from ape.dispatch import gain, interposition
from ape.dispatch.execute import framework_context, on_device
from ape.dispatch.gain import Gain
from ape.errors import ApeLinAlgError, ApeMemoryError, ApeTypeError, ApeValueError
from ape.formats import DOUBLES, FLOAT32, FLOAT64
from ape.linalg import method, values
from ape.linalg.blocked import Blocked
from ape.linalg.refinement import refined
from ape.linalg.routines import THREAD, routines_of, unrouted
from ape.linalg.widening import without_tf32
from ape.problem import Shape
from ape.routing import router, switch, tally, verdict
from ape.routing.router import LeftError
from ape.routing.verdict import Verdict

_LEAST_ROWS = min(solvers.OPERATIONS.values())


@dataclass(unsafe_hash=True)
class SolverCall(router.Candidate):
    operation: str  # in the report
    method: str  # one of `solvers.OPERATIONS`
    matrix: Geometry
    columns: int = 0
    may_wait: bool = True  # whether the framework's own call waits for the GPU too
    is_composite: bool = False  # whether that is made of routed calls, which are counted instead if this one is left

    price = solvers.PLANS * host.PLANNING
    dtypes: ClassVar[tuple[np.dtype, ...]] = FLOAT32, FLOAT64

    def __post_init__(self) -> None:
        self.dtype, self.flops = self.matrix.dtype.name, self.work()

    def work(self) -> int:
        *batch, _, n = self.matrix.shape
        return math.prod(batch) * solvers.flops(self.method, n, self.columns)

    def algos(self) -> Sequence[Algo]:
        return float_algos(self.matrix.dtype in DOUBLES)

    def is_large_enough(self) -> bool:
        return solvers.is_large_enough(self.method, self.matrix.dtype, self.matrix.shape[0], self.columns)

    def gain(self, algo: Algo) -> Gain:
        return gain.of_solver(self.method, self.matrix, self.columns)

    def flops_if_left(self) -> int | None:
        return None if self.is_composite else 0  # the interposer counts the work of a solver that is left

    def verdict(self, algo: Algo, is_scoped: bool = False) -> Verdict:
        if self.matrix.dtype not in self.dtypes:
            return Verdict(verdict.no_route(self.dtype))
        if algo is Algo.NATIVE or algo not in self.algos():
            return Verdict(f"algo '{algo}' is not for this solver in {self.dtype}")
        if len(self.matrix.shape) > 2:
            return Verdict(verdict.BATCHED)
        if algo not in AUTOMATIC:
            return Verdict(None if self.matrix.size else verdict.TOO_SMALL)
        if self.matrix.device == HOST:
            return Verdict(verdict.ON_THE_CPU)
        if not self.may_wait:
            return Verdict(verdict.INTERPOSED)
        return self.weighed(algo) if self.is_large_enough() else Verdict(verdict.NO_GAIN)

    def runner(self, algo: Algo) -> router.Runner:
        return partial(_run, algo)


def is_on() -> bool:
    return switch.algo is not None and not THREAD.is_solving


def is_small(shape: Shape) -> bool:
    return shape[-1] < _LEAST_ROWS and switch.algo in AUTOMATIC


def is_left_by_its_shape(operation: str, shape: Shape) -> bool:
    """If so, count it. Most calls are small, and every microsecond before the framework's own solver counts."""
    is_left = len(shape) > 1 and is_small(shape)
    if is_left:
        tally.count(operation, verdict.NO_GAIN if len(shape) == 2 else verdict.BATCHED, 0)
    return is_left


def attempt(
    call: SolverCall, a: View, run: Callable[[Blocked], Any], composite: Callable[[], Any] | None = None
) -> Any:
    """Count the call, and return its result, or None if it is left. A failure is left too, for its own error.

    `composite` is the framework's own call, if that is made of routed ones.
    """
    try:
        return router.attempt(switch.algo or Algo.NATIVE, False, call, (a, run), lambda: call)
    except ApeLinAlgError:
        tally.count(call.operation, verdict.FAILED, 0)
    with unrouted():  # or its factorisation would fail in ape once more
        return composite() if composite else None


def _run(algo: Algo, a: View, run: Callable[[Blocked], Any]) -> Any:
    device = a.geometry.device
    with on_device(a.framework, device) as (gpu, stream):
        if gpu and gpu.is_capturing(stream):
            raise LeftError(verdict.CAPTURED)
    routines = without_tf32(routines_of(a.framework.library.__name__), device)
    try:
        with framework_context(a.framework, a), unrouted(), interposition.paused():
            result = run(Blocked(routines, device, algo))
    except ApeMemoryError:
        raise LeftError(verdict.NO_MEMORY) from None
    except (ApeTypeError, ApeValueError):
        raise LeftError(verdict.ODD_ARGUMENTS) from None
    if result is None:  # the program's next matrix of this size is likely to be as hard
        raise LeftError(verdict.NOT_CONVERGED, for_good=algo in AUTOMATIC)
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

    call = SolverCall("solve", "refined lu", a.geometry, sides.shape[-1], is_composite=bool(composite))
    return attempt(call, a, run, composite)

"""A problem's choice and program, built once."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

from ape.algos import NATIVE
from ape.arrays import HOST, Geometry
from ape.cuda.engines import Runnable, Splitter
from ape.errors import ApeValueError
from ape.formats import COMPLEX64
from ape.planner import staging, tuning
from ape.planner.caches import plan_cache
from ape.planner.choice import NUMPY, Choice, choices, on_the_cpu
from ape.planner.panels import LimitTooLowError, within_limit
from ape.problem import ADDENDS, ARRAYS, Operands, Problem, Product

_LOW_WORKSPACE = 128 << 20
_MAX_K = 2**36  # only a broadcast is likely to be longer, and its sum would run for hours


@dataclass(frozen=True)
class Plan:
    problem: Problem
    limit: int
    engine: str
    algo: str  # what runs, unless the values decide otherwise
    reason: str
    program: Runnable | None  # None when the result is empty
    panels: int = 1
    workspace: int = 0  # on the device that multiplies

    @cached_property
    def reuses_b(self) -> bool:
        return self.problem.prepared is not None and self.problem.prepared.engine == self.engine

    @cached_property
    def _extents(self) -> list[tuple[Any, ...]]:
        """Of `out`, and then of each input: its place among the addresses, its name, and the bytes that it spans."""
        arrays = ((ARRAYS.index(name), name, getattr(self.problem, name)) for name in ("out", "a", "b", *ADDENDS))
        return [(index, name, *x.extent()) for index, name, x in arrays if x]

    def overwrites_an_input(self, addresses: Sequence[int]) -> bool:
        """Whether writing an entry of `out` could change what a later entry reads."""
        problem, ((at, _, low, high), *inputs) = self.problem, self._extents
        out, target = problem.out, addresses[at]
        for index, name, start, end in inputs:
            if (address := addresses[index]) + start < target + high and target + low < address + end:
                x = getattr(problem, name)
                has_same_entries = (address, x.strides, x.dtype.itemsize) == (target, out.strides, out.dtype.itemsize)
                is_read_first = has_same_entries and name in ADDENDS and not problem.symmetric
                if not is_read_first and x.overlaps(address, out, target):
                    return True
        return False

    @cached_property
    def for_capture(self) -> "Plan":
        """A graph's replays take the host no time, so another way may be faster there."""
        return plan_for(replace(self.problem, counts_host=False), self.limit) if self.problem.counts_host else self

    def with_dense_result(self) -> "Plan":
        """The same product, into a new array."""
        out = self.problem.out
        return plan_for(replace(self.problem, out=Geometry.dense(out.shape, out.dtype, out.device)), self.limit)

    @cached_property
    def via_temporary(self) -> tuple["Plan", "Plan"]:
        """A plan that writes to a dense temporary, and one that copies that to `out`."""
        first = self.with_dense_result()
        return first, plan_for(Product.copying(first.problem.out, self.problem.out), self.limit)


@dataclass(frozen=True)
class _Mirrored:
    """One triangle of a symmetric product, and then a pass that fills in the other and adds `c` to both."""

    triangle: Runnable
    mirror: Runnable

    @property
    def workspace(self) -> int:
        return self.triangle.workspace

    def __call__(self, operands: Operands) -> None:
        self.triangle(operands._replace(c=0, beta=0))
        self.mirror(operands._replace(alpha=1))


def require_short_sums(k: int) -> None:
    if k > _MAX_K:
        raise ApeValueError(f"Each entry would sum k = {k} terms, and the most is {_MAX_K}. Multiply in parts.")


@plan_cache
def plan_for(problem: Problem, limit: int) -> Plan:
    if problem.out.size:
        require_short_sums(problem.k)
    problem = tuning.applied(problem)
    too_large = []
    for choice in choices(problem, limit):
        try:
            return _plan(problem, choice, limit)
        except LimitTooLowError as error:
            too_large.append(error)
        except staging.GPU_ERRORS as error:
            if choice.engine is NUMPY or not _may_stay_on_the_host(problem):
                raise
            return _plan_on_the_cpu(problem, limit, error)
        if problem.batch_invariant:  # whether a panel fits must not decide the bits
            break
    raise min(too_large, key=lambda error: error.needed)


def _may_stay_on_the_host(problem: Problem) -> bool:
    """Whether the CPU may stand in for a GPU that fails. Its bits differ, which batch invariance forbids."""
    return problem.device == HOST and problem.engine is None and not problem.batch_invariant


def _plan_on_the_cpu(problem: Problem, limit: int, error: Exception) -> Plan:
    return _plan(problem, on_the_cpu(problem, f"the GPU failed ({error})"), limit)


def _run_on_the_cpu(problem: Problem, limit: int, error: Exception, operands: Operands) -> None:
    plan = _plan_on_the_cpu(problem, limit, error)
    assert plan.program
    plan.program(operands)
    if operands.log:
        operands.log[-1] = replace(operands.log[-1], engine=plan.engine, note=plan.reason)


def _plan(problem: Problem, choice: Choice, limit: int) -> Plan:
    engine, recipe = choice.engine, choice.recipe
    algo = recipe.scheme.name
    if problem.out.size == 0:
        return Plan(problem, limit, engine.name, algo, "the result is empty", None)
    reason = choice.reason if problem.k else "k or alpha is 0, so there is nothing to multiply"
    ordinal = choice.placed(problem).device

    def build(panel: Problem) -> Runnable:
        if ordinal == problem.device:
            return engine.build(panel, recipe)
        fallback = partial(_run_on_the_cpu, panel, limit) if _may_stay_on_the_host(problem) else None
        return staging.Staged(panel, engine.build(staging.on_gpu(panel, ordinal), recipe), ordinal, fallback)

    whole = replace(problem, low_workspace=limit < _LOW_WORKSPACE)
    program, panels = within_limit(replace(whole, c=None) if problem.symmetric else whole, build, limit)
    if problem.symmetric:
        program = _Mirrored(program, (NUMPY if problem.device == HOST else engine).mirror(whole))
    return Plan(problem, limit, engine.name, algo, reason, program, panels, program.workspace)


def splitter_for(problem: Product) -> Splitter | None:
    """How to split B beforehand, if the way that this problem would run has a use for that."""
    choice = next(choices(problem))
    if (
        choice.recipe is NATIVE
        or problem.dtype == COMPLEX64
        or problem.b.size == 0
        or choice.placed(problem).device != problem.device
    ):
        return None
    return choice.engine.splitter(problem, choice.recipe)

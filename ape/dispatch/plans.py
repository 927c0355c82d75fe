"""The planner's plans, as the cache keeps them."""

from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from ape.algos import AUTOMATIC
from ape.arrays import HOST, Geometry
from ape.cuda.runtime import executor
from ape.dispatch.cache import cached
from ape.planner.plan import Plan, plan
from ape.problem import SLOTS, Operation, Problem, Product, Routine, Table

_Kind = TypeVar("_Kind", bound=Problem | Routine)

_OUT = SLOTS["out"]


@dataclass(frozen=True)
class CachedPlan(Plan):
    """A plan with what its calls need, each made when it is first asked for."""

    _made: dict[str, Any] = field(default_factory=dict, compare=False)

    def executable(self) -> executor.Executable:
        """Return what runs the program, whose kernels are compiled and loaded the first time."""
        if "executable" not in self._made:
            assert self.program
            self._made["executable"] = executor.Executable(self.program, self.problem.device)
        return self._made["executable"]  # type: ignore[no-any-return]

    def overwrites_an_input(self, table: Table) -> bool:
        """Whether writing an entry of `out` could change what a later entry reads."""
        problem, target = self.problem, table[_OUT]
        if "extents" not in self._made:
            inputs = [(name, SLOTS[name], x, *x.extent()) for name, x in problem.inputs_by_name.items()]
            self._made["extents"] = problem.out, *problem.out.extent(), inputs
        out, low, high, inputs = self._made["extents"]
        for name, slot, x, start, end in inputs:
            if (address := table[slot]) + start < target + high and target + low < address + end:
                has_same_entries = (address, x.strides, x.dtype.itemsize) == (target, out.strides, out.dtype.itemsize)
                if not (has_same_entries and problem.may_be_out(name)) and x.overlaps(address, out, target):
                    return True
        return False

    def _with(self, **changes: object) -> "CachedPlan":
        return plan_for(replace(self.problem, **changes), self.limit)  # type: ignore[type-var]

    def for_capture(self) -> "CachedPlan":
        """A graph's replays take the host no time, so another way may be faster there."""
        return self._with(counts_host=False) if self.problem.counts_host else self

    def with_dense_result(self) -> "CachedPlan":
        out = self.problem.out
        return self._with(out=Geometry.dense(out.shape, out.dtype, out.device))

    def via_temporary(self) -> tuple["CachedPlan", "CachedPlan"]:
        """Return a plan that writes to a dense temporary, and one that copies that to `out`."""
        if "via_temporary" not in self._made:
            first = self.with_dense_result()
            self._made["via_temporary"] = (
                first,
                plan_for(Product.copying(first.problem.out, self.problem.out), self.limit),
            )
        return self._made["via_temporary"]  # type: ignore[no-any-return]


@cached
def plan_for(problem: Operation, limit: int) -> CachedPlan:
    return CachedPlan(**vars(plan(problem, limit)))


def for_calls(problem: _Kind) -> _Kind:
    """The host's time counts only where the whole choice is ours, so that naming anything fixes a call's bits."""
    is_free = problem.algo in AUTOMATIC and not (problem.engine or problem.override or problem.batch_invariant)
    return replace(problem, counts_host=True) if is_free and problem.device != HOST else problem


def plan_for_calls(problem: Problem | Routine, limit: int) -> CachedPlan:
    return plan_for(for_calls(problem), limit)

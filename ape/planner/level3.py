"""Whether a routine of level 3 runs in blocks, or is left to the vendor's BLAS."""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

from ape.algos import AUTOMATIC, Algo
from ape.arrays import Geometry
from ape.costs import Card, Estimate, host, level3
from ape.cuda.lower.level3 import triangles
from ape.cuda.lower.main_loops import Draft
from ape.cuda.runtime import Program, cublas
from ape.errors import ApeValueError
from ape.formats import DOUBLES
from ape.planner.blocks import Composer, Steps
from ape.planner.choice import CUBLAS, MAX_K, choices, refusal
from ape.planner.panels import LimitTooLowError
from ape.problem import Product, RankUpdate, Routine, Spreading, Triangular
from ape.reference import level3 as reference
from ape.reference.engine import NAME


class RoutinePlan(NamedTuple):
    """The fields of a `Plan` that follow its problem and its limit."""

    engine: str
    algo: str
    reason: str
    program: Program
    panels: int
    estimate: Estimate
    entries: int


def _on_the_host(function: Callable[..., None], *arguments: object) -> Draft:
    return Draft(Estimate(0), lambda: Program((reference.Pass(function, arguments),)))


class _HostSteps:
    def spread(self, source: Geometry, target: Geometry, how: Spreading) -> Draft:
        return _on_the_host(reference.spread, source, target, how)

    def add_triangle(self, problem: RankUpdate) -> Draft:
        return _on_the_host(reference.add_triangle, problem)

    def mend(self, problem: Triangular) -> Draft:
        return _on_the_host(reference.mend, problem)

    def by_the_vendor(self, problem: Routine, limit: int) -> Draft:
        return _on_the_host(reference.by_the_vendor, problem)

    substitute = by_the_vendor


def is_too_small(problem: Routine, card: Card) -> bool:
    return level3.by_cublas(card.rates, problem) < level3.LEAST_CUT


def _may_be_left(problem: Routine) -> bool:
    """In FP32 a vendor's own alpha could make an operand underflow, or magnify an underflow of the sum."""
    solves = isinstance(problem, Triangular) and problem.solves
    keeps_the_contract = solves or problem.dtype in DOUBLES or not (problem.amplifies or problem.attenuates)
    is_free = not problem.engine and (not problem.override or problem.override.kernel == "native")
    return problem.algo in AUTOMATIC and is_free and keeps_the_contract


def _require_support(problem: Routine, card: Card | None) -> None:
    """Refuse what a product would, since a routine may have none."""
    if card and (side := max(*problem.a.shape, *problem.out.shape)) > MAX_K:
        raise ApeValueError(f"A matrix has a side of {side}, and on a GPU the most is {MAX_K}. Work in parts.")
    if problem.engine:
        next(choices(problem.as_much_work(), card))


def plan_routine(problem: Routine, limit: int, card: Card | None, plan: Callable[[Product, int], Any]) -> RoutinePlan:
    """`plan` plans a product within a limit. `card` is None for host arrays."""
    _require_support(problem, card)
    own: Steps = triangles.GpuSteps(card) if card else _HostSteps()
    if problem.is_void:
        return _in_blocks(Composer(problem, limit, own, plan), card)
    if problem.algo is Algo.NATIVE:
        return _left(problem, limit, card, own)
    if not _may_be_left(problem) or (card and cublas.refusal()):
        return _in_blocks(Composer(problem, limit, own, plan), card)
    if problem.override or (card and is_too_small(problem, card)):
        return _left(problem, limit, card, own)
    try:
        ours = _in_blocks(Composer(problem, limit, own, plan), card)
    except LimitTooLowError:
        return _left(problem, limit, card, own)
    theirs = own.by_the_vendor(problem, limit).estimate
    pays = host.emulation_pays(problem.as_much_work(), ours.estimate, theirs, card) if card else ours.engine != NAME
    with contextlib.suppress(LimitTooLowError):  # cuBLAS may need a copy of a whole matrix
        return ours if pays else _left(problem, limit, card, own)
    return ours


def _left(problem: Routine, limit: int, card: Card | None, own: Steps) -> RoutinePlan:
    if card and (reason := cublas.refusal()):
        raise refusal(problem.engine, reason)
    draft = own.by_the_vendor(problem, limit)
    if (program := draft.program()).workspace > limit:
        raise LimitTooLowError.of(
            "cuBLAS, with copies of the matrices that it cannot address, needs", program.workspace, limit
        )
    engine = CUBLAS.name if card else NAME
    return RoutinePlan(engine, Algo.NATIVE, "it is the vendor's routine", program, 1, draft.estimate, 0)


def _in_blocks(done: Composer, card: Card | None) -> RoutinePlan:
    """The largest product names the engine."""
    _, largest = max(done.products, key=lambda x: x[0].out.size * x[0].k, default=(None, None))
    engine = largest.engine if largest else CUBLAS.name if card else NAME
    program, estimate = Program(tuple(done.steps), done.workspace), Estimate.total(done.estimates)
    panels, entries = len(done.products) or 1, sum(plan.entries for _, plan in done.products)
    return RoutinePlan(engine, done.problem.algo, "it runs in blocks", program, panels, estimate, entries)

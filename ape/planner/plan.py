"""A problem's choice and program, built once."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

from ape.algos import Algo
from ape.engines import Program
from ape.planner import staging
from ape.planner.choice import choose
from ape.planner.panels import within_limit
from ape.problem import Problem

PLANS_KEPT = 1024


@dataclass(frozen=True)
class Plan:
    problem: Problem
    limit: int
    engine: str
    algo: str  # what runs, unless the values decide otherwise
    reason: str
    program: Program | None  # None when the result is empty
    panels: int = 1
    workspace: int = 0  # on the device that multiplies

    @cached_property
    def extents(self) -> list[tuple[int, int]]:
        """Of a, b, c and out, for a quick test of overlap."""
        problem = self.problem
        return [x.extent() if x else (0, 0) for x in (problem.a, problem.b, problem.c, problem.out)]


@lru_cache(maxsize=PLANS_KEPT)
def plan_for(problem: Problem, limit: int) -> Plan:
    choice = choose(problem)
    engine, recipe = choice.engine, choice.recipe
    algo = recipe.scheme.name if recipe else Algo.NATIVE
    if problem.out.size == 0:
        return Plan(problem, limit, engine.name, algo, "the result is empty", None)
    reason = choice.reason if problem.k else "k or alpha is 0, so there is nothing to multiply"
    ordinal = choice.placed(problem).device
    placed = problem if ordinal == problem.device else staging.on_gpu(problem, ordinal)
    program, panels = within_limit(placed, lambda panel: engine.build(panel, recipe), limit)
    workspace = program.workspace
    if placed is not problem:
        program = staging.Staged(problem, program, ordinal)
    return Plan(problem, limit, engine.name, algo, reason, program, panels, workspace)

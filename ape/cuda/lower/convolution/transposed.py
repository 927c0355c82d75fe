"""A transposed convolution: its stages in turn, after a pass over the entries that none of them writes."""

from collections.abc import Iterable

from ape.algos import AnyRecipe, Recipe
from ape.costs import Card, Estimate
from ape.costs import device as costs
from ape.cuda.lower import passes
from ape.cuda.lower.convolution import direct, emulated
from ape.cuda.lower.main_loops import MainLoops
from ape.cuda.runtime import Fill, Program, Ref, Step, rebound
from ape.problem import Product, Transposed


def _filling(problem: Transposed, card: Card) -> Step:
    out = problem.out
    if problem.c is None and out.extent() == (0, out.nbytes):
        return rebound(Fill(0, out.size), workspace=Ref("out"))
    order = tuple(sorted(range(len(out.shape)), key=lambda axis: (out.shape[axis] > 1, -abs(out.strides[axis]))))
    return passes.scaled_copy(card, problem.c and problem.c.permuted(order), out.permuted(order))


def _in_turn(problem: Transposed, programs: list[Program], card: Card) -> Program:
    moved = zip(problem.stages(), programs, strict=True)
    steps = (rebound(program, b=Ref("b", stage.b), out=Ref("out", stage.out)) for stage, program in moved)
    workspace = max((program.workspace for program in programs), default=0)
    return Program((*[_filling(problem, card)] * problem.has_gaps, *steps), workspace)


def _total(problem: Transposed, stages: Iterable[Estimate], card: Card) -> Estimate:
    total = Estimate.total(stages)
    return total.after(costs.passes(card.rates, [], [problem.out.size // 2])) if problem.has_gaps else total


def _unfolded(problem: Transposed, recipe: Recipe, card: Card, loops: MainLoops) -> list[Product]:
    stages = [stage.problem for stage in problem.stages()]
    if len(stages) > 1 and problem.shares_windows:
        return loops.unfold_together(stages, recipe, card)
    return [loops.unfold(stage, recipe, card) for stage in stages]


def program(problem: Transposed, recipe: Recipe, card: Card, loops: MainLoops) -> Program:
    products = _unfolded(problem, recipe, card, loops)
    return _in_turn(problem, [loops.multiply_floats(x, recipe, card) for x in products], card)


def estimate(problem: Transposed, recipe: Recipe, card: Card, loops: MainLoops) -> Estimate:
    products = _unfolded(problem, recipe, card, loops)
    return _total(problem, (emulated.of_unfolded(x, recipe, card, loops) for x in products), card)


def native_program(problem: Transposed, recipe: AnyRecipe, card: Card, loops: MainLoops) -> Program:
    return _in_turn(problem, [direct.program(x.problem, recipe, card, loops) for x in problem.stages()], card)


def native_estimate(problem: Transposed, recipe: AnyRecipe, card: Card, loops: MainLoops) -> Estimate:
    return _total(problem, (direct.estimate(x.problem, recipe, card, loops) for x in problem.stages()), card)

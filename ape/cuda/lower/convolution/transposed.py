"""A transposed convolution: its stages in turn, after a pass over the entries that none of them writes."""

from ape.algos import AnyRecipe, Recipe
from ape.costs import Card, Estimate
from ape.costs import device as costs
from ape.cuda.lower import passes
from ape.cuda.lower.convolution import direct, emulated
from ape.cuda.lower.main_loops import Draft, MainLoops
from ape.cuda.runtime import Fill, Program, Ref, Step, moved, rebound
from ape.problem import Transposed


def _filling(problem: Transposed, card: Card) -> Step:
    out = problem.out
    if problem.c is None and out.extent() == (0, out.nbytes):
        return rebound(Fill(0, out.size), workspace=Ref("out"))
    order = tuple(sorted(range(len(out.shape)), key=lambda axis: (out.shape[axis] > 1, -abs(out.strides[axis]))))
    return passes.scaled_copy(card, problem.c and problem.c.permuted(order), out.permuted(order))


def draft(problem: Transposed, recipe: AnyRecipe, card: Card, loops: MainLoops) -> Draft:
    stages = problem.stages()
    if not isinstance(recipe, Recipe):
        drafts = [direct.draft(x.problem, recipe, card, loops) for x in stages]
    elif len(stages) > 1 and problem.shares_windows:
        drafts = emulated.together([x.problem for x in stages], recipe, card, loops)
    else:
        drafts = [emulated.draft(x.problem, recipe, card, loops) for x in stages]

    def program() -> Program:
        programs = [x.program() for x in drafts]
        steps = [moved(own, b=stage.b, out=stage.out) for stage, own in zip(stages, programs, strict=True)]
        workspace = max((own.workspace for own in programs), default=0)
        return Program((_filling(problem, card), *steps) if problem.has_gaps else tuple(steps), workspace)

    total, filling = Estimate.total(x.estimate for x in drafts), costs.passes(card.rates, [], [problem.out.size // 2])
    return Draft(total.after(filling) if problem.has_gaps else total, program)

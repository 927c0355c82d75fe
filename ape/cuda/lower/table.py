"""The table of the lowering that serves each kind of problem and recipe."""

from collections.abc import Callable
from functools import partial
from typing import Any

from ape.algos import NATIVE, AnyRecipe
from ape.costs import Card
from ape.cuda.lower import passes
from ape.cuda.lower.convolution import direct, emulated, transposed
from ape.cuda.lower.main_loops import Draft, MainLoops
from ape.cuda.lower.product import complexes, floats, integers, native, residues, scaled_sum
from ape.problem import Problem

_LOWERINGS: dict[tuple[str, str], Callable[[Any, Any, Card, MainLoops], Draft]] = {
    ("product", "floats"): floats.draft,
    ("product", "integers"): integers.draft,
    ("product", "residues"): residues.draft,
    ("product", "native"): native.draft,
    ("complex", "floats"): complexes.draft,
    ("complex", "residues"): residues.draft,
    ("complex", "native"): native.draft,
    ("convolution", "floats"): emulated.draft,
    ("convolution", "native"): direct.draft,
    ("transposed", "floats"): transposed.draft,
    ("transposed", "native"): transposed.draft,
    ("scaling", "floats"): passes.scaling,
    ("scaling", "integers"): integers.scaling,
    ("scaling", "native"): passes.scaling,
}


def calls_cublas(problem: Problem, recipe: AnyRecipe, loops: MainLoops) -> bool:
    return _LOWERINGS[problem.kind, recipe.kind] is native.draft if recipe is NATIVE else loops.calls_cublas


def lower(problem: Problem, recipe: AnyRecipe, card: Card, loops: MainLoops) -> Draft:
    lowering = _LOWERINGS[problem.kind, recipe.kind]
    if scaled_sum.is_needed(problem) and not (lowering is complexes.draft and complexes.adds_by_itself(problem)):
        keeps_order = recipe is NATIVE and any(problem.conjugates)  # which decides what cuBLAS can conjugate
        return scaled_sum.after(problem, partial(lower, recipe=recipe, card=card, loops=loops), card, keeps_order)
    return lowering(problem, recipe, card, loops)

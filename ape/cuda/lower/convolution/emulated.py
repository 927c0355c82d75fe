"""An emulated convolution: the product that the engine unfolds it to."""

from ape.algos import Recipe
from ape.costs import Card, Estimate
from ape.cuda.lower.convolution import unfolding
from ape.cuda.lower.main_loops import MainLoops
from ape.cuda.runtime import Program
from ape.problem import Convolution, Product


def program(problem: Convolution, recipe: Recipe, card: Card, loops: MainLoops) -> Program:
    return loops.multiply_floats(loops.unfold(problem, recipe, card), recipe, card)


def estimate(problem: Convolution, recipe: Recipe, card: Card, loops: MainLoops) -> Estimate:
    return of_unfolded(loops.unfold(problem, recipe, card), recipe, card, loops)


def of_unfolded(problem: Product, recipe: Recipe, card: Card, loops: MainLoops) -> Estimate:
    return unfolding.with_gathering(problem, loops.estimate_floats(problem, recipe, card), card)


def packed_workspace(problem: Convolution, recipe: Recipe, card: Card, loops: MainLoops) -> int:
    """The workspace of `program`, or 0 if that streams its operands: planning those kernels needs the GPU itself."""
    unfolded = loops.unfold(problem, recipe, card)
    return loops.multiply_floats(unfolded, recipe, card).workspace if unfolded.unfolding else 0

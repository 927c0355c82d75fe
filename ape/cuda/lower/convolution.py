"""An emulated convolution: the product that the engine unfolds it to."""

from ape.algos import Recipe
from ape.costs import Card, Estimate
from ape.cuda.lower import direct, unfolding
from ape.cuda.lower.arguments import variant
from ape.cuda.lower.main_loops import MainLoops
from ape.cuda.runtime import Kernel, Program
from ape.problem import Convolution, Product, Sliding


def program(problem: Convolution, recipe: Recipe, card: Card, loops: MainLoops) -> Program:
    return loops.multiply_floats(loops.unfold(problem, recipe, card), recipe, card)


def kernels(problem: Sliding, recipe: Recipe, loops: MainLoops) -> list[Kernel]:
    own = (variant(kernel, is_convolution=True) for kernel in loops.float_kernels(recipe, True))
    return [*own, *direct.kernels(problem, recipe, loops)]


def estimate(problem: Convolution, recipe: Recipe, card: Card, loops: MainLoops) -> Estimate:
    return of_unfolded(loops.unfold(problem, recipe, card), recipe, card, loops)


def of_unfolded(problem: Product, recipe: Recipe, card: Card, loops: MainLoops) -> Estimate:
    return unfolding.with_gathering(problem, loops.estimate_floats(problem, recipe, card), card)


def packed_workspace(problem: Convolution, recipe: Recipe, card: Card, loops: MainLoops) -> int:
    """The workspace of `program`, or 0 if that streams its operands: planning those kernels needs the GPU itself."""
    unfolded = loops.unfold(problem, recipe, card)
    return loops.multiply_floats(unfolded, recipe, card).workspace if unfolded.unfolding else 0

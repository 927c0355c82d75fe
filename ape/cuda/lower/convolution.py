"""An emulated convolution: the product that the engine unfolds it to."""

from ape.algos import Recipe
from ape.costs import Card, Estimate
from ape.cuda.lower import direct
from ape.cuda.lower.arguments import variant
from ape.cuda.lower.main_loops import MainLoops
from ape.cuda.runtime import Kernel, Program
from ape.problem import Convolution


def program(problem: Convolution, recipe: Recipe, card: Card, loops: MainLoops) -> Program:
    return loops.multiply_floats(loops.unfold(problem, recipe, card), recipe, card)


def kernels(problem: Convolution, recipe: Recipe, loops: MainLoops) -> list[Kernel]:
    return [*(variant(kernel, is_convolution=True) for kernel in loops.float_kernels(recipe, True)), *direct.KERNELS]


def estimate(problem: Convolution, recipe: Recipe, card: Card, loops: MainLoops) -> Estimate:
    return loops.estimate_floats(loops.unfold(problem, recipe, card), recipe, card)

"""What a lowering asks of a GPU engine."""

from typing import Protocol

from ape.algos import IntegerRecipe, Recipe
from ape.costs import Card, Estimate
from ape.cuda.runtime import Kernel, Program
from ape.problem import Convolution, Product


class MainLoops(Protocol):
    def float_kernels(self, recipe: Recipe, is_convolution: bool = False) -> list[Kernel]:
        """Every kernel that the recipe can need, at any shape."""

    def estimate_floats(self, problem: Product, recipe: Recipe, card: Card) -> Estimate: ...

    def multiply_floats(self, problem: Product, recipe: Recipe, card: Card) -> Program: ...

    def unfold(self, problem: Convolution, recipe: Recipe, card: Card) -> Product:
        """The product that this engine runs in the convolution's place, on the same addresses."""

    def integer_kernels(self) -> list[Kernel]:
        """Those of its own. The same ones serve every integer type."""

    def multiply_integers(self, problem: Product, recipe: IntegerRecipe, card: Card) -> Program: ...

"""What a lowering asks of a GPU engine."""

from typing import Protocol

from ape.algos import IntegerRecipe, Recipe, ResidueScheme
from ape.costs import Card, Estimate
from ape.cuda.lower.arguments import ResidueArgs
from ape.cuda.runtime import Arena, Kernel, Program, Step
from ape.problem import Convolution, Product


class MainLoops(Protocol):
    name: str
    swizzles: bool  # whether it reads pieces as [line][row], swizzled for wgmma, rather than as [row][line]

    def float_kernels(self, recipe: Recipe, is_convolution: bool = False) -> list[Kernel]:
        """Every kernel that the recipe can need, at any shape."""

    def estimate_floats(self, problem: Product, recipe: Recipe, card: Card) -> Estimate: ...

    def multiply_floats(self, problem: Product, recipe: Recipe, card: Card) -> Program: ...

    def unfold(self, problem: Convolution, recipe: Recipe, card: Card) -> Product:
        """The product that this engine runs in the convolution's place, on the same addresses."""

    def unfold_together(self, problems: list[Convolution], recipe: Recipe, card: Card) -> list[Product]:
        """The same for several that run in turn, in one workspace, whose windows are the ends of the first one's."""
        return [self.unfold(problem, recipe, card) for problem in problems]

    def integer_kernels(self) -> list[Kernel]:
        """Those of its own. The same ones serve every integer type."""

    def multiply_integers(self, problem: Product, recipe: IntegerRecipe, card: Card) -> Program: ...

    def residue_kernels(self, scheme: ResidueScheme) -> list[Kernel]: ...

    def estimate_residues(self, scheme: ResidueScheme, squares: int, k: int, card: Card) -> Estimate:
        """Of `multiply_residues`."""

    def multiply_residues(
        self, problem: Product, scheme: ResidueScheme, args: ResidueArgs, card: Card, arena: Arena
    ) -> list[Step]:
        """From packed operands, mark the squares that fail, and fill the planes of residues for the others."""

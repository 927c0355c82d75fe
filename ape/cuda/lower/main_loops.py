"""What a lowering returns, and all that it asks of a GPU engine."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

from ape.algos import IntegerScheme, Recipe, ResidueRecipe, ResidueScheme, Scheme
from ape.costs import Card, Estimate
from ape.cuda.lower.arguments import FloatArgs, IntegerArgs, ResidueArgs
from ape.cuda.lower.packing import Packer, Packing
from ape.cuda.runtime import Arena, Kernel, Program, Step
from ape.problem import Product

UNKNOWN = Estimate(math.nan)  # the time of what is never weighed against anything


class Draft(NamedTuple):
    """A way to run an operation. Its steps are built only if its estimate wins."""

    estimate: Estimate
    program: Callable[[], Program]


class FloatLoop(NamedTuple):
    """A main loop over packed floats, tiled for one product."""

    packing: Packing
    planes: int  # slices of k whose sums the finish kernel adds up, or 0 if the loop finishes the result itself
    step: Callable[[FloatArgs, Arena], Step]
    estimate: Callable[[bool, bool], Estimate]  # of all the launches, given whether B is ready and a fallback follows


class IntegerLoop(NamedTuple):
    packing: Packing
    slices: int  # of k
    folds: bool  # as in `IntegerArgs`
    step: Callable[[IntegerArgs, Arena], Step]


class StreamedLoop(NamedTuple):
    """A main loop that takes the operands as they are, and so is a whole product."""

    kernel: str
    draft: Draft


class MainLoops(ABC):
    """A GPU engine."""

    name: str
    calls_cublas: bool  # if so, its loops cannot finish a result, read taps, or promise any order for their sums
    swizzles: bool  # whether it reads pieces as [line][row], swizzled for wgmma, rather than as [row][line]

    def refusal(self, card: Card) -> str | None:
        """Return why it cannot run on a card that ape supports, or None."""
        return None

    @abstractmethod
    def packing(self, scheme: Scheme | IntegerScheme) -> Packing:
        """Return the layout of pieces that are packed before a tile is chosen."""

    @abstractmethod
    def float_loop(self, packer: Packer, card: Card, scheme: Scheme, is_fallback: bool = False) -> FloatLoop: ...

    def streamed_loop(self, problem: Product, recipe: Recipe, card: Card) -> StreamedLoop | None:
        """Return the fastest of those that may run the product, if there is any."""
        return None

    @abstractmethod
    def integer_loop(self, problem: Product, scheme: IntegerScheme, card: Card) -> IntegerLoop: ...

    @abstractmethod
    def multiply_residues(
        self, problem: Product, recipe: ResidueRecipe, args: ResidueArgs, card: Card, arena: Arena
    ) -> list[Step]:
        """From packed operands, record the entries that fail, and fill the planes of residues."""

    @abstractmethod
    def estimate_residues(self, scheme: ResidueScheme, squares: float, k: float, card: Card) -> Estimate: ...

    def float_kernels(self, scheme: Scheme, has_taps: bool = False) -> list[Kernel]:
        """Return the kernels that `float_loop` can launch, at any shape. The next three do so for the other loops."""
        return []

    def streamed_kernels(self, recipe: Recipe) -> list[Kernel]:
        return []

    def integer_kernels(self) -> list[Kernel]:
        return []

    @abstractmethod
    def residue_kernels(self, recipe: ResidueRecipe) -> list[Kernel]: ...

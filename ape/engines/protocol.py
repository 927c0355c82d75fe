"""What the planner asks of an engine."""

from typing import Any, Protocol

from ape.algos import AnyRecipe, IntegerRecipe, Recipe
from ape.problem import Operands, Pieces, Problem


class Program(Protocol):
    """A product ready to run. It writes only `out` and the workspace, and keeps no operand alive."""

    @property
    def workspace(self) -> int:
        """The bytes of scratch memory that a run needs."""

    def __call__(self, operands: Operands) -> None: ...


class Splitter(Protocol):
    """Splits B beforehand. What a call returns comes back as `Operands.prepared`."""

    @property
    def pieces(self) -> Pieces: ...

    @property
    def size(self) -> int:
        """The bytes of GPU memory that it fills, at `Operands.workspace`."""

    def __call__(self, operands: Operands) -> Any: ...


class Engine(Protocol):
    name: str

    def refusal(self, problem: Problem, recipe: AnyRecipe) -> str | None:
        """Return why this engine cannot run the problem, or None."""

    def build(self, problem: Problem, recipe: AnyRecipe) -> Program:
        """Compile once. With no recipe, the program is the vendor's own GEMM."""

    def mirror(self, problem: Problem) -> Program:
        """out = the symmetric matrix whose lower triangle `out` holds, plus beta * c."""

    def splitter(self, problem: Problem, recipe: Recipe | IntegerRecipe) -> Splitter:
        """Split B as `build` would, for products like this one with any number of rows."""

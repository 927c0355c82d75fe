"""What the planner asks of an engine."""

from typing import Protocol

from ape.algos import AnyRecipe
from ape.problem import Operands, Problem


class Program(Protocol):
    """A product ready to run. It writes only `out` and the workspace, and keeps no operand alive."""

    @property
    def workspace(self) -> int:
        """The bytes of scratch memory that a run needs."""

    def __call__(self, operands: Operands) -> None: ...


class Engine(Protocol):
    name: str

    def refusal(self, problem: Problem, recipe: AnyRecipe) -> str | None:
        """Return why this engine cannot run the problem, or None."""

    def build(self, problem: Problem, recipe: AnyRecipe) -> Program:
        """Compile once. With no recipe, the program is the vendor's own GEMM."""

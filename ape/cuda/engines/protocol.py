"""All that the planner asks of an engine."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from ape.algos import AnyRecipe
from ape.costs import Estimate
from ape.problem import Operands, Pieces, Problem, Product


class Runnable(Protocol):
    """A problem ready to run. It writes only `out` and the workspace, and keeps no operand alive."""

    @property
    def workspace(self) -> int:
        """The bytes of scratch memory that a run needs."""

    def __call__(self, operands: Operands) -> None: ...


class Splitter(NamedTuple):
    """Splits B beforehand."""

    pieces: Pieces
    size: int  # the bytes of GPU memory that it fills, at `Operands.workspace`
    run: Callable[[Operands], Any]  # what it returns comes back as `Operands.prepared`


class Engine(Protocol):
    name: str

    def refusal(self, problem: Problem, recipe: AnyRecipe) -> str | None:
        """Return why this engine cannot run the problem, or None."""

    def estimate(self, problem: Problem, recipe: AnyRecipe) -> Estimate | None:
        """What `build`'s result would take, if `auto` may weigh that against another way. It compiles nothing."""

    def build(self, problem: Problem, recipe: AnyRecipe) -> Runnable: ...

    def mirror(self, problem: Problem) -> Runnable:
        """out = the symmetric matrix whose lower triangle `out` holds, plus beta * c."""

    def splitter(self, problem: Product, recipe: Any) -> Splitter:
        """Split B by any recipe but the native one as `build` would, for such products with any number of rows."""

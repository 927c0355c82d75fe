"""What every kind of problem has in common."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from ape.algos import Algo, AnyRecipe
from ape.algos.recipes import double_recipe, integer_recipe, narrow_recipe, recipe_for
from ape.arrays import Geometry
from ape.epilogue import Epilogue
from ape.formats import DOUBLES

Shape = tuple[int, ...]

# The inputs that have the result's shape, as `Problem` and `Operands` both name them.
ADDENDS = ("c", "bias", "grad_at")


@dataclass(frozen=True)
class Override:
    """A choice that overrules the cost model on Hopper, for tests and measurements. None leaves it a field."""

    kernel: str  # "packed", "half_packed", "streamed", or "native" where `auto` may choose that
    width: int | None = None  # this and the next two are the streaming kernels'
    cluster_size: int | None = None
    planes: int | None = None
    tile: tuple[int, int] | None = None  # this and the next are the packed kernel's
    slices: int | None = None
    form: str | None = None  # of a convolution: "windows", "pixels" or "lanes" if packed; "wide" or "thin" if native


class Pieces(NamedTuple):
    """How a prepared B was split. An engine reuses the split only if it would have made the same one."""

    engine: str
    split: tuple[object, ...]


class Operation(ABC):
    """One validated call, without its data: all that the planner is told. Each subclass is a frozen dataclass."""

    out: Geometry
    algo: Algo
    engine: str | None
    counts_host = False  # whether the host's time counts, as it does not in a graph's replays
    always_reads_c = False  # even if beta is 0
    exact_bits = 0  # bits that hold any entry, if an integer result might overflow and must not; else 0

    @property
    @abstractmethod
    def inputs_by_name(self) -> dict[str, Geometry]:
        """The arrays that it reads, by their names in `Operands`."""

    @property
    def writes_out(self) -> bool:
        return True

    def may_be_out(self, name: str) -> bool:
        """Whether each entry of this input is read before the same entry of `out` is written, and never after."""
        return False

    @property
    def dtype(self) -> np.dtype:
        return self.out.dtype

    @property
    def device(self) -> int:
        return self.out.device


@dataclass(frozen=True)
class Problem(Operation):
    """An operation in which each entry of `out` is a sum of k products of `a` and `b`."""

    a: Geometry
    b: Geometry
    c: Geometry | None  # None when it is not read
    out: Geometry
    algo: Algo
    engine: str | None = None
    override: Override | None = None
    low_workspace: bool = False  # whether the workspace limit is low enough to save memory at the cost of time
    counts_host: bool = False
    amplifies: bool = False  # |alpha| > 1, which would magnify an underflow inside a plain FP32 sum
    attenuates: bool = False  # |alpha| < 1, which could make an operand underflow if it were applied to that
    rotates: bool = False  # whether alpha has an imaginary part. The two above then go by its larger part.
    has_real_beta: bool = False  # whether that is known of a complex product
    exact_bits: int = 0
    batch_invariant: bool = False
    prepared: Pieces | None = None
    epilogue: Epilogue | None = None  # with one, `c` is the residual, and an integer result saturates
    turns_back: bool = False  # whether the conjugate of alpha is meant
    symmetric: bool = False  # whether b is a's transpose. Engines then owe only the lower triangle, and take no `c`.
    is_triangle: bool = False  # whether the caller too wants no more than that triangle, for any b
    conjugates: tuple[bool, bool] = (False, False)  # whether a, and b, is read as its conjugate. A real one never is.

    @property
    @abstractmethod
    def kind(self) -> str:
        """The name that, with the recipe's kind, selects the lowering."""

    @property
    @abstractmethod
    def m(self) -> int: ...

    @property
    @abstractmethod
    def k(self) -> int: ...

    @property
    @abstractmethod
    def batch(self) -> Shape: ...

    @abstractmethod
    def part(self, origin: Shape, shape: Shape) -> tuple[Self, int, int]:
        """The problem that fills a part of `out`, and how many bytes further on its `a` and its `b` start."""

    def runs(self, axis: int, side: int) -> list[range]:
        """Cut an axis of `out` into parts of this side, and return their starts, in runs of alike and even parts."""
        length = self.out.shape[axis]
        whole = length // side * side
        return [run for run in (range(0, whole, side), range(whole, length, side)) if run]

    def mapped(self, change: Callable[[Geometry], Geometry]) -> Self:
        """Return the problem with `change` applied to each array that has the result's shape."""
        epilogue = self.epilogue and self.epilogue.mapped(change)
        return replace(self, c=self.c and change(self.c), out=change(self.out), epilogue=epilogue)

    @property
    def n(self) -> int:
        return self.out.shape[-1]

    @property
    def matrices(self) -> int:
        return math.prod(self.batch)

    @property
    def inputs_by_name(self) -> dict[str, Geometry]:
        return {name: x for name in ("a", "b", *ADDENDS) if (x := getattr(self, name))}

    def may_be_out(self, name: str) -> bool:
        return name in ADDENDS and not self.symmetric

    @property
    def owes_a_triangle(self) -> bool:
        return self.symmetric or self.is_triangle

    @property
    def is_exact(self) -> bool:
        """Whether the result and both scalars are integers."""
        return self.is_integer and not self.epilogue

    @property
    def is_integer(self) -> bool:
        return self.dtype.kind in "iu"

    @property
    def is_complex(self) -> bool:
        return self.dtype.kind == "c"

    @property
    def bias(self) -> Geometry | None:
        return self.epilogue.bias if self.epilogue else None

    @property
    def grad_at(self) -> Geometry | None:
        return self.epilogue.grad_at if self.epilogue else None

    @property
    def recipe(self) -> AnyRecipe:
        """What `algo` stands for, before the planner weighs it against the native product."""
        if self.is_integer:
            result_bytes = None if self.exact_bits or self.epilogue else self.dtype.itemsize
            return integer_recipe(self.algo, self.a.dtype, self.b.dtype, result_bytes)
        if self.dtype in DOUBLES:
            return double_recipe(self.algo, self.dtype, self.k)
        if self.is_complex:
            return recipe_for(self.algo, self.dtype)
        return narrow_recipe(self.algo, self.a.dtype, self.b.dtype)

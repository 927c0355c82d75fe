"""One validated product, without its data."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from ape.algos import Algo, AnyRecipe, IntegerRecipe, Recipe, integer_recipe, narrow_recipe, recipe_for
from ape.arrays import Geometry
from ape.epilogue import Epilogue
from ape.formats import FLOAT64

Shape = tuple[int, ...]

# The inputs that have the result's shape, as `Problem` and `Operands` both name them.
ADDENDS = ("c", "bias", "grad_at")


@dataclass(frozen=True)
class Override:
    """Overrules the cost model on Hopper, for tests and measurements. None leaves a field to the model."""

    kernel: str  # "packed", "streamed", or "native" where `auto` may choose that
    width: int | None = None  # this and the next two are the streamed kernel's
    team: int | None = None
    planes: int | None = None
    tile: tuple[int, int] | None = None  # this and the next are the packed kernel's
    slices: int | None = None
    form: str | None = None  # of a convolution: "windows" or "pixels" when packed, and "wide" or "thin" when native


@dataclass(frozen=True)
class Pieces:
    """How a prepared B was split. An engine reuses the split only if it would have made the same one."""

    engine: str
    kind: str | int  # the scheme's name, or the bytes of an integer digit
    strict: bool = False
    narrows: bool = field(default=False, compare=False)  # either split of integers serves both kinds of call

    @classmethod
    def of(cls, engine: str, recipe: Recipe | IntegerRecipe) -> "Pieces":
        if isinstance(recipe, IntegerRecipe):
            return cls(engine, recipe.scheme.itemsize, narrows=recipe.narrows)
        return cls(engine, recipe.scheme.name, strict=recipe.strict)


@dataclass(frozen=True)
class Problem:
    """out = alpha * a @ b + beta * c. All four have the same batch axes, followed by their rows and columns."""

    a: Geometry
    b: Geometry
    c: Geometry | None  # None when it is not read
    out: Geometry
    algo: Algo
    engine: str | None = None
    amplifies: bool = False  # |alpha| > 1, which would magnify an underflow inside a plain FP32 sum
    attenuates: bool = False  # |alpha| < 1, which could make an operand underflow if it were applied to that
    is_a_copy: bool = False  # whether it came from `copying`
    exact_bits: int = 0  # that hold any entry of an integer result which might overflow, and must not; else 0
    batch_invariant: bool = False
    low_workspace: bool = False  # whether the workspace limit is low enough to save memory at the cost of time
    whole_n: int = 0  # in a panel, the n of the product that it was cut from
    prepared: Pieces | None = None
    override: Override | None = None
    epilogue: Epilogue | None = None  # with one, `c` is the residual, and an integer result saturates
    symmetric: bool = False  # whether b is a's transpose. Engines then owe only the lower triangle, and take no `c`.

    @classmethod
    def copying(cls, source: Geometry, target: Geometry) -> "Problem":
        """out = c, with alpha = 0 and beta = 1."""
        *batch, m, n = target.shape
        a, b = (Geometry.dense((*batch, *shape), target.dtype, target.device) for shape in ((m, 0), (0, n)))
        return cls(a, b, source, target, Algo.AUTO, is_a_copy=True)

    @property
    def m(self) -> int:
        return self.out.shape[-2]

    @property
    def n(self) -> int:
        return self.out.shape[-1]

    @property
    def k(self) -> int:
        return self.a.shape[-1]

    @property
    def batch(self) -> tuple[int, ...]:
        return self.out.shape[:-2]

    @property
    def matrices(self) -> int:
        return math.prod(self.batch)

    @property
    def dtype(self) -> np.dtype:
        return self.out.dtype

    @property
    def is_integer(self) -> bool:
        return self.dtype.kind in "iu"

    @property
    def is_complex(self) -> bool:
        return self.dtype.kind == "c"

    @property
    def recipe(self) -> AnyRecipe:
        """What `algo` stands for, before the planner weighs it against the native product."""
        if self.is_integer:
            result_bytes = None if self.exact_bits or self.epilogue else self.dtype.itemsize
            return integer_recipe(self.algo, self.a.dtype, self.b.dtype, result_bytes)
        if self.dtype == FLOAT64 or self.is_complex:
            return recipe_for(self.algo, self.dtype)
        return narrow_recipe(self.algo, self.a.dtype, self.b.dtype)

    @property
    def bias(self) -> Geometry | None:
        return self.epilogue.bias if self.epilogue else None

    @property
    def grad_at(self) -> Geometry | None:
        return self.epilogue.grad_at if self.epilogue else None

    @property
    def device(self) -> int:
        return self.out.device

    def with_k(self, k: int) -> "Problem":
        """The product of the first `k` terms. With none, out = beta * c, and neither operand is read."""
        a, b = self.a._replace(shape=(*self.batch, self.m, k)), self.b._replace(shape=(*self.batch, k, self.n))
        return replace(self, a=a, b=b, prepared=None, symmetric=False)

    def part(self, origin: Shape, shape: Shape) -> tuple["Problem", int, int]:
        """The product that fills a part of `out`, and how many bytes further on its `a` and its `b` start."""
        *batch, i, j = origin
        return self.panel(shape), self.a.offset((*batch, i, 0)), self.b.offset((*batch, 0, j))

    def distinct_starts(self, axis: int, side: int) -> set[int]:
        """When an axis of `out` is cut into parts of this side, where one of each kind starts."""
        return {0, (self.out.shape[axis] - 1) // side * side}

    def panel(self, shape: Shape) -> "Problem":
        """The product that fills any part of `out` of this shape."""
        *batch, m, n = shape
        return replace(
            self,
            a=self.a._replace(shape=(*batch, m, self.k)),
            b=self.b._replace(shape=(*batch, self.k, n)),
            c=self.c and self.c._replace(shape=shape),
            out=self.out._replace(shape=shape),
            epilogue=self.epilogue and self.epilogue.mapped(lambda x: x._replace(shape=shape)),
            whole_n=self.whole_n or self.n,
            prepared=self.prepared if n == self.n else None,
            symmetric=False,
        )

"""A matrix product."""

from dataclasses import dataclass, replace
from typing import Self

from ape.algos import Algo
from ape.arrays import Geometry
from ape.problem.base import Problem, Shape


@dataclass(frozen=True, kw_only=True)
class Product(Problem):
    """out = alpha * a @ b + beta * c. All four have the same batch axes, followed by their rows and columns."""

    whole_n: int = 0  # in a panel, the n of the product that it was cut from
    summands: int = 1  # if more, the products along the first batch axis add up to one result, which `out` repeats
    is_a_copy: bool = False  # whether it came from `copying`

    @classmethod
    def copying(cls, source: Geometry, target: Geometry) -> Self:
        """Return the product that copies: out = c, with alpha = 0 and beta = 1."""
        *batch, m, n = target.shape
        a, b = (Geometry.dense((*batch, *shape), target.dtype, target.device) for shape in ((m, 0), (0, n)))
        return cls(a, b, source, target, Algo.AUTO, is_a_copy=True)

    @property
    def kind(self) -> str:
        return "scaling" if self.k == 0 else "complex" if self.is_complex else "product"

    @property
    def m(self) -> int:
        return self.out.shape[-2]

    @property
    def k(self) -> int:
        return self.a.shape[-1]

    @property
    def batch(self) -> Shape:
        return self.out.shape[:-2]

    def with_k(self, k: int) -> Self:
        """The product of the first `k` terms. With none, out = beta * c, and neither operand is read."""
        a, b = self.a._replace(shape=(*self.batch, self.m, k)), self.b._replace(shape=(*self.batch, k, self.n))
        conjugates = self.conjugates if k else (False, False)
        return replace(self, a=a, b=b, prepared=None, symmetric=False, conjugates=conjugates)

    def part(self, origin: Shape, shape: Shape) -> tuple[Self, int, int]:
        *batch, i, j = origin
        return self.panel(shape), self.a.offset((*batch, i, 0)), self.b.offset((*batch, 0, j))

    def panel(self, shape: Shape) -> Self:
        """The product that fills any part of `out` of this shape."""
        *batch, m, n = shape
        a, b = self.a._replace(shape=(*batch, m, self.k)), self.b._replace(shape=(*batch, self.k, n))
        cut, prepared = self.mapped(lambda x: x._replace(shape=shape)), self.prepared if n == self.n else None
        return replace(
            cut, a=a, b=b, whole_n=self.whole_n or self.n, prepared=prepared, symmetric=False, is_triangle=False
        )

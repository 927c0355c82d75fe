"""The routines of level-3 BLAS beyond the plain product. Each has its square matrix, if any, on the left."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

from ape.algos import Algo
from ape.arrays import Geometry, ceil_div
from ape.problem.base import Operation, Override
from ape.problem.product import Product


@dataclass(frozen=True, kw_only=True)
class Routine(Operation):
    """The fields are those of `Problem`."""

    a: Geometry
    b: Geometry
    c: Geometry | None = None
    out: Geometry
    algo: Algo
    engine: str | None = None
    override: Override | None = None
    counts_host: bool = False
    amplifies: bool = False
    attenuates: bool = False
    rotates: bool = False
    is_void: bool = False  # whether alpha or k is 0, so that neither `a` nor `b` is read

    batch_invariant = False

    @property
    @abstractmethod
    def terms(self) -> int:
        """The multiply-adds for each entry of `out`, on average."""

    @property
    def is_complex(self) -> bool:
        return self.dtype.kind == "c"

    @property
    def inputs_by_name(self) -> dict[str, Geometry]:
        return {name: x for name in ("c" if self.is_void else "abc") if (x := getattr(self, name))}

    def may_be_out(self, name: str) -> bool:
        return name == "c"

    def product(self, a: Geometry, b: Geometry, c: Geometry | None, out: Geometry, **changes: Any) -> Product:
        """Return a product that has this call's options and its alpha."""
        alpha: dict[str, Any] = {"amplifies": self.amplifies, "attenuates": self.attenuates, "rotates": self.rotates}
        return Product(a, b, c, out, self.algo, self.engine, self.override, **alpha | changes)

    def as_much_work(self) -> Product:
        """Return a plain product with as many entries and terms."""
        (m, n), k = self.out.shape, self.terms
        a, b = (Geometry.dense(shape, self.dtype, self.device) for shape in ((m, k), (k, n)))
        return self.product(a, b, None, self.out, counts_host=self.counts_host)


@dataclass(frozen=True, kw_only=True)
class SymmetricProduct(Routine):
    """out = alpha * s @ b + beta * c, where `a` holds the lower triangle of s, or that of its conjugate."""

    is_hermitian: bool
    is_conjugated: bool

    @property
    def terms(self) -> int:
        return self.a.shape[0]


@dataclass(frozen=True, kw_only=True)
class RankUpdate(Routine):
    """One triangle of out = alpha * a @ b.T + beta * c. The other is that of `c`, or zeros."""

    is_lower: bool
    adds: bool  # whether beta is not 0
    is_b_a: bool
    is_doubled: bool  # whether the transpose of the first term is added too, or its conjugate transpose
    conjugates: tuple[bool, bool]  # one of a and b in a Hermitian update, whose diagonal is real

    always_reads_c = True

    @property
    def is_hermitian(self) -> bool:
        return any(self.conjugates)

    @property
    def terms(self) -> int:
        return ceil_div(self.a.shape[1], 2 - self.is_doubled)

    def transposed(self) -> Self:
        """Return the same update of out.T, in which `a` and `b` have changed places."""
        results: dict[str, Any] = {"c": self.c and self.c.transposed(), "out": self.out.transposed()}
        return replace(
            self, a=self.b, b=self.a, is_lower=not self.is_lower, conjugates=self.conjugates[::-1], **results
        )


@dataclass(frozen=True, kw_only=True)
class Triangular(Routine):
    """out = alpha * t @ b, or the solution of t @ out = alpha * b, where t is a triangle of `a` or its conjugate."""

    solves: bool
    is_lower: bool
    is_conjugated: bool
    has_unit_diagonal: bool
    scales: bool = False  # whether it solves with an alpha other than 1

    @property
    def terms(self) -> int:
        return ceil_div(self.a.shape[0], 2)

    def may_be_out(self, name: str) -> bool:
        return name == "b"


class Spreading(NamedTuple):
    """How the lower triangle of a square matrix becomes some rows of a whole one."""

    first_row: int = 0
    mirrors: bool = False  # or else zeros lie above the diagonal
    is_hermitian: bool = False
    is_conjugated: bool = False
    has_unit_diagonal: bool = False
    is_whole: bool = False  # whether the source is any matrix instead, which is copied as it is

"""How integers are cut into signed digits, and which products of digits a result needs."""

from dataclasses import dataclass, replace
from typing import ClassVar

from ape.algos.schemes import Term


@dataclass(frozen=True)
class IntegerScheme:
    """A value is its row's offset plus signed digits, lowest first.

    The offset centres the row's range on what its digits can hold, so every value of a type is exact, and a row that
    spans little needs few digits. Without it, two signed digits could not hold 32640 to 32767. The offsets come back in
    the epilogue, through the sums of rows and columns. Nothing is rounded, so there is no certificate.
    """

    kind: ClassVar[str] = "integers"
    name: ClassVar[str] = "int16"
    blend: ClassVar[int] = 0

    counts: tuple[int, int]  # how many pieces A and B each have
    result_bytes: int | None  # if the result wraps, terms too heavy to reach it are left out
    itemsize: int = 1  # the bytes of a digit

    @property
    def levels(self) -> tuple[tuple[Term, ...], ...]:
        """The terms, grouped by weight, lightest first."""
        a, b = self.counts
        count = a + b - 1 if self.result_bytes is None else min(a + b - 1, -(-self.result_bytes // self.itemsize))
        radix = 256**self.itemsize
        return tuple(tuple(Term(i, x - i, radix**x) for i in range(a) if 0 <= x - i < b) for x in range(count))

    @property
    def terms(self) -> tuple[Term, ...]:
        return tuple(term for level in self.levels for term in level)

    def longest_sum(self, largest: int) -> int:
        """Return how much of k can be summed, for any one level, before a magnitude may pass `largest`."""
        return largest // (max(map(len, self.levels)) << 2 * (8 * self.itemsize - 1))

    def narrowed(self, counts: tuple[int, int]) -> "IntegerScheme":
        """The scheme for values that need only this many pieces."""
        return replace(self, counts=counts)

    def paired(self) -> "IntegerScheme":
        """Return the scheme with 16-bit digits, whose products FP64 holds exactly: a quarter of the terms."""
        a, b = self.counts
        return self if a == b == 1 else replace(self, counts=(-(-a // 2), -(-b // 2)), itemsize=2)

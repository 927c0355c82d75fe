"""How each scheme cuts a value into pieces, and which products of pieces it sums."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import ClassVar

import numpy as np

from ape.errors import ApeValueError
from ape.formats import BF16, FLOAT32, FP16, PRECISIONS, TF32, Format


@dataclass(frozen=True)
class Term:
    """`weight` times piece `a` of the left operand times piece `b` of the right one."""

    a: int
    b: int
    weight: float = 1


@dataclass(frozen=True)
class Piece:
    """What the earlier pieces left of a value, times `gain`, rounded to `format`. A term's weight undoes the gain."""

    format: Format
    gain: float = 1


@dataclass(frozen=True)
class ExponentRange:
    """Where a row's values must lie, once scaled, to be multiplied at full precision. All are exponents of two."""

    top: int  # a row is scaled so that its largest magnitude lies in [2**(top - 1), 2**top)
    floor: int  # a nonzero value below 2**floor counts as lost to underflow
    loss: int  # to first order, a lost value moves an entry by at most 2**loss times the other's largest magnitude


@dataclass(frozen=True)
class Scheme:
    kind: ClassVar[str] = "floats"

    name: str
    pieces: tuple[Piece, ...]
    terms: tuple[Term, ...]  # smallest first: tensor cores truncate, so the leading term comes last
    exponents: ExponentRange
    blend: int = 0  # if nonzero, piece 1 is piece 0 plus this many times what remains: see FP16X2
    slack: int = 0  # bits that the scheme gives up anyway, and that underflow may therefore take too
    operands: tuple[np.dtype, np.dtype] = (FLOAT32, FLOAT32)

    def __post_init__(self) -> None:
        for term in self.terms:
            if not 0 <= min(term.a, term.b) <= max(term.a, term.b) < len(self.pieces):
                raise ApeValueError(f"The scheme '{self.name}' has {len(self.pieces)} pieces, too few for {term}.")

    def __hash__(self) -> int:
        """Planning looks up kernels by their scheme many times, and hashing every field would dominate that."""
        return hash(self.name)

    @cached_property
    def format(self) -> Format:
        """The one format of a scheme that the kernels can run. Everything on a GPU starts by asking for it."""
        if len({piece.format for piece in self.pieces}) > 1:
            cause = "its pieces differ in format"
            raise ApeValueError(f"The kernels cannot run the scheme '{self.name}': {cause}. Use engine='numpy'.")
        return self.pieces[0].format

    @property
    def itemsize(self) -> int:
        return self.format.itemsize

    @cached_property
    def counts(self) -> tuple[int, int]:
        """How many pieces A and B each have. A narrow type runs out of bits sooner."""
        held = list(accumulate((piece.format.precision for piece in self.pieces[:-1]), initial=0))
        a, b = (sum(bits < PRECISIONS[dtype] for bits in held) for dtype in self.operands)
        return a, b

    def floor(self, side: int) -> int:
        """The floor of the range for A (0) or B (1). A value with fewer bits keeps them all further down."""
        spare = PRECISIONS[FLOAT32] - PRECISIONS[self.operands[side]]
        return max(self.exponents.floor - spare, self.pieces[0].format.min_exponent)

    def loss(self, side: int) -> float:
        """What a lost value of A (0) or B (1) may cost. Without the later pieces, it lacks their gain too."""
        last = self.pieces[self.counts[side] - 1]
        return max(2.0**self.exponents.loss, 2.0 ** (last.format.min_exponent - last.format.precision) / last.gain)

    def keeps_infinities(self, side: int) -> bool:
        """Whether the last piece of A (0) or B (1) can hold an infinity, because it meets only a first piece.

        The earlier pieces of its row then hold signs, and the product has each infinity and NaN that FP64 would.
        """
        last = self.counts[side] - 1
        partners = [(term.b, term.a)[side] for term in self.terms if (term.a, term.b)[side] == last]
        return partners == [0]

    def for_operands(self, a: np.dtype, b: np.dtype) -> "Scheme":
        """The scheme without the terms of pieces that these types do not have."""
        counts = replace(self, operands=(a, b)).counts
        terms = tuple(term for term in self.terms if term.a < counts[0] and term.b < counts[1])
        return replace(self, operands=(a, b), terms=terms)


# Below 2**-2 a plain low piece runs out of subnormals, whose spacing is 2**-24.
_HALF_RANGE = ExponentRange(top=15, floor=-2, loss=-25)

# What remains of a value under 2**15 is at most 8, so the low piece has room for this gain. certificate.py derives
# the loss.
_LIFT = 2**11
_LIFTED_RANGE = ExponentRange(top=15, floor=-13, loss=-34)

# With FP32's exponents the accumulator sets the limits: 2**31 products under 2**94 cannot overflow it, and the
# last bits of two values over 2**-39 multiply to a normal number. The loss covers flushing every piece and term.
_WIDE_RANGE = ExponentRange(top=47, floor=-39, loss=-120)

# low * low is at most 2**-22 of the product, so it is left out.
_THREE_TERMS = (Term(a=1, b=0), Term(a=0, b=1), Term(a=0, b=0))

FP32F = Scheme(
    "fp32f",
    pieces=(Piece(FP16), Piece(FP16, gain=_LIFT)),
    terms=(Term(a=1, b=0, weight=1 / _LIFT), Term(a=0, b=1, weight=1 / _LIFT), Term(a=0, b=0)),
    exponents=_LIFTED_RANGE,
)
FP32T = Scheme("fp32t", pieces=(Piece(TF32),) * 2, terms=_THREE_TERMS, exponents=_WIDE_RANGE)

# Three pieces hold all 24 bits. The three terms left out come to about 2**-24 of the product.
FP32B = Scheme(
    "fp32b",
    pieces=(Piece(BF16),) * 3,
    terms=(Term(a=2, b=0), Term(a=1, b=1), Term(a=0, b=2), *_THREE_TERMS),
    exponents=_WIDE_RANGE,
)

SCHEMES = (FP32F, FP32B, FP32T)  # those that keep the whole contract

# With h = fp16(x) and g = fp16(h + 64(x - h)), ab is close to (63/64)(h_a h_b + (g_a / 63) g_b): about 17 bits from two
# products. A's second piece is divided before it is rounded, so that both terms share one accumulator.
FP16X2 = Scheme(
    "fp16x2", (Piece(FP16),) * 2, terms=(Term(a=1, b=1), Term(a=0, b=0)), exponents=_HALF_RANGE, blend=64, slack=4
)

PLAIN_TF32 = Scheme("tf32", pieces=(Piece(TF32),), terms=(Term(a=0, b=0),), exponents=_WIDE_RANGE)

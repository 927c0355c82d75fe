"""How each scheme cuts a value into pieces, and which products of pieces it sums."""

from dataclasses import dataclass

from ape.formats import BF16, FP16, TF32, Format


@dataclass(frozen=True)
class Term:
    """Piece `a` of the left operand times piece `b` of the right one."""

    a: int
    b: int


@dataclass(frozen=True)
class Window:
    """Where a row's values must lie, once scaled, to be multiplied at full precision. All are exponents of two."""

    top: int  # a row is scaled so that its largest magnitude lies in [2**(top - 1), 2**top)
    floor: int  # a nonzero value below 2**floor counts as lost to underflow
    loss: int  # a lost value moves an entry by at most 2**loss times the other operand's largest magnitude


@dataclass(frozen=True)
class Scheme:
    """Piece 0 is the value rounded to its format, and each later piece is what remains, rounded likewise."""

    name: str
    pieces: tuple[Format, ...]
    terms: tuple[Term, ...]  # smallest first: tensor cores truncate, so the leading term comes last
    window: Window

    @property
    def format(self) -> Format:
        """The format that all the pieces share."""
        return self.pieces[0]

    @property
    def itemsize(self) -> int:
        return self.format.itemsize

    @property
    def counts(self) -> tuple[int, int]:
        """Of A's pieces and of B's."""
        return len(self.pieces), len(self.pieces)


# Below 2**-2 the low piece runs out of subnormals, whose spacing is 2**-24.
_HALF_WINDOW = Window(top=15, floor=-2, loss=-25)

# With FP32's exponents the accumulator sets the limits: 2**31 products under 2**94 cannot overflow it, and the
# last bits of two values over 2**-39 multiply to a normal number. The loss covers flushing every piece and term.
_WIDE_WINDOW = Window(top=47, floor=-39, loss=-120)

# low * low is at most 2**-22 of the product, so it is left out.
_THREE_TERMS = (Term(a=1, b=0), Term(a=0, b=1), Term(a=0, b=0))

FP32F = Scheme("fp32f", pieces=(FP16, FP16), terms=_THREE_TERMS, window=_HALF_WINDOW)
FP32T = Scheme("fp32t", pieces=(TF32, TF32), terms=_THREE_TERMS, window=_WIDE_WINDOW)

# Three pieces hold all 24 bits. The three terms left out come to about 2**-24 of the product.
FP32B = Scheme(
    "fp32b",
    pieces=(BF16, BF16, BF16),
    terms=(Term(a=2, b=0), Term(a=1, b=1), Term(a=0, b=2), *_THREE_TERMS),
    window=_WIDE_WINDOW,
)

SCHEMES = (FP32F, FP32B, FP32T)

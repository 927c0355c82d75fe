"""FP64 products from int8 products of residues: the second scheme of Ozaki, Uchino and Imamura (arXiv 2504.08009).

Each row is scaled and rounded to integers, whose products stay under half the product of the moduli. They are
multiplied modulo each modulus, and the Chinese remainder theorem gives them back exactly. Rounding is the only loss.

It changes entry (i, j) by at most (step_i |b_j| + step_j |a_i|) / 2. Here |x| is the 1-norm, and a row's step is the
spacing that it is rounded to, or 0 if rounding changes nothing. The certificate holds that to the `tolerance`, against
a lower bound on |A||B|: a product of the magnitudes, rounded down to four bits. A nonzero magnitude counts as at least
one step. That overstates the bound by at most four times the loss, which a spare 1% covers along with the sum's
rounding. So only an entry with no terms has a bound of zero. It is exact, and passes if the bound covers all of k.

A wide product has one more modulus, which makes the rounding about 14 times finer.
"""

import math
from dataclasses import dataclass
from functools import cache, cached_property
from typing import ClassVar, NamedTuple

from ape.algos.schemes import Term

_REAL = 256, 255, 253, 251, 247, 241, 239, 233, 229, 227, 223, 217, 211, 199, 197, 193

# -1 has a square root modulo each of these, so a complex product takes two real ones. GEMMul8 does the same.
_COMPLEX = 241, 233, 229, 221, 205, 197, 193, 181, 173, 157, 149, 137, 113, 109, 101, 97, 89

_LONG = 2**15  # in a sum of more real terms each value gets fewer bits, which one more modulus makes up for
_HIGH_BITS, _MIDDLE_BITS = 41, 42  # the widths of a weight's first two limbs
_FLOAT_BITS, _FLOAT_VALUE = 0x4B000000, 2**23  # the float32 from which neighbouring values are 1 apart
_ROOM = 2**20  # added to a weighted sum of bytes, which may be negative

# A product takes one more modulus if a sampled entry would fail the certificate with this many times its loss. Gaussian
# data has a margin of 50 at k = 512, and of 170 at k = 8192.
WIDENING_MARGIN = 24
LONGEST_SUM = 2**16  # products of bytes in one sum. 32 bits hold two such sums.

# An integer as a sum of three floats, largest first. They are short enough that sums of them do not round.
Limbs = tuple[float, float, float]


def tolerance(terms: int) -> int:
    """The most that rounding the rows may cost an entry, in units of 2^-53 |A||B|."""
    return 16 + terms // 8


def _limbs(x: int, product: int) -> Limbs:
    def nearest(x: int, bits: int) -> int:
        return x + (1 << bits - 1) >> bits << bits

    high = nearest(x, product.bit_length() - _HIGH_BITS)
    middle = nearest(x - high, product.bit_length() - _HIGH_BITS - _MIDDLE_BITS)
    return float(high), float(middle), float(x - high - middle)


class Modulus(NamedTuple):
    """What the kernels need to reduce integers byte by byte, in the order of `residues.cuh`."""

    p: int
    powers: tuple[tuple[int, int], ...]  # powers of 256 mod p, four to a word: by part, then low and high word
    offsets: tuple[int, int]  # by plane
    sum_offset: int

    @classmethod
    def of(cls, p: int, root: int) -> "Modulus":
        def word(factor: int, first: int) -> int:
            return sum(factor * 256 ** (first + i) % p << 8 * i for i in range(4))

        def offset(bias: int) -> int:
            room = _ROOM if root else 0
            return _FLOAT_BITS + room + -(_FLOAT_VALUE + room + bias) % p

        powers = tuple((word(factor, 0), word(factor, 4)) for factor in (1, root))
        return cls(p, powers, (offset(2**63 * (1 + root)), offset(2**63 * (1 - root))), offset(2**31))


@dataclass(frozen=True)
class ResidueScheme:
    name: ClassVar[str] = "fp64r"

    moduli: tuple[int, ...]
    parts: int  # 2 for complex numbers

    @cached_property
    def product(self) -> int:
        return math.prod(self.moduli)

    @cached_property
    def root(self) -> float:
        """The largest 2-norm of a scaled row."""
        return 0.999 * math.sqrt(self.product / 2)

    @cached_property
    def roots(self) -> tuple[int, ...]:
        """A square root of -1 for each modulus, or zeros for real numbers."""
        return tuple(next(s for s in range(p) if self.parts == 1 or s * s % p == p - 1) for p in self.moduli)

    @cached_property
    def terms(self) -> tuple[Term, ...]:
        """One term for each plane of residues: x + sy and then x - sy for each modulus, or x alone."""
        return tuple(Term(plane, plane) for plane in range(self.parts * len(self.moduli)))

    @cached_property
    def table(self) -> tuple[Modulus, ...]:
        return tuple(map(Modulus.of, self.moduli, self.roots))

    @cached_property
    def weights(self) -> tuple[tuple[Limbs, ...], ...]:
        """The Chinese remainder weights, by part and modulus: of a plane, or of a complex pair's sum and difference."""

        def weight(p: int, divisor: int) -> Limbs:
            rest = self.product // p
            return _limbs(rest * ((pow(rest * divisor, -1, p) + p // 2) % p - p // 2), self.product)

        divisors = [[self.parts] * len(self.moduli), [2 * s for s in self.roots]][: self.parts]
        return tuple(tuple(map(weight, self.moduli, each)) for each in divisors)

    @cached_property
    def product_limbs(self) -> Limbs:
        return _limbs(self.product, self.product)


@dataclass(frozen=True)
class ResidueRecipe:
    kind: ClassVar[str] = "residues"

    narrow: ResidueScheme
    wide: ResidueScheme  # with one more modulus
    starts_wide: bool

    @property
    def scheme(self) -> ResidueScheme:
        return self.wide if self.starts_wide else self.narrow

    @property
    def split(self) -> tuple[object, ...]:
        return self.scheme.moduli


@cache
def _recipe(parts: int, is_long: bool) -> ResidueRecipe:
    moduli = _REAL if parts == 1 else _COMPLEX
    return ResidueRecipe(ResidueScheme(moduli[:-1], parts), ResidueScheme(moduli, parts), is_long)


def residue_recipe(is_complex: bool, k: int) -> ResidueRecipe:
    return _recipe(1 + is_complex, (1 + is_complex) * k > _LONG)

"""How a tensor core rounds, inferred from the results of single instructions. Pure: nothing here touches a device.

It adds products in blocks: it aligns a block's summands to the largest exponent, drops their low bits, and rounds the
sum.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from ape.formats import TF32, Floats, Format

Instruction = Callable[[Floats, Floats, float], float]  # (a, b, c) to c + a . b, over 32 bytes of k
_Dot = Callable[[float, Mapping[int, tuple[float, float]]], float]  # takes c, and the factors at some places in k

_REACH = 14  # every format holds 2**14 and 2**-14 as normal numbers
_BIG, _TINY = 2.0 ** (2 * _REACH), 2.0 ** (-2 * _REACH)

_FRACTIONS = (0.25, 0.5, 0.75, 1.5, -0.25, -0.5, -0.75, -1.5)
_DIRECTIONS: dict[str, Callable[[float], float]] = {
    "toward zero": math.trunc,
    "to nearest even": round,
    "to nearest away": lambda x: math.trunc(x + math.copysign(0.5, x)),
    "down": math.floor,
    "up": math.ceil,
    "exact": float,
}


@dataclass(frozen=True)
class Rounding:
    """How a tensor core rounds one format. None marks what does not apply."""

    block: int  # products that are added to the accumulator with one rounding
    aligned_bits: int | None  # the bits that a term keeps, below the block's largest exponent
    alignment: str | None  # the direction in which a term loses the others
    normalises_products: bool | None  # whether a product in [2, 4) counts with the higher exponent
    result: str  # the direction in which a block's sum becomes FP32
    subnormal_inputs: bool  # this and the next two: whether they survive
    subnormal_accumulator: bool
    subnormal_products: bool | None
    low_bits: str | None  # the direction in which an FP32 input becomes tf32


def depth(piece_format: Format) -> int:
    """The k of one instruction."""
    return 32 // piece_format.itemsize


def infer(instruction: Instruction, piece_format: Format) -> Rounding:
    def dot(c: float, factors: Mapping[int, tuple[float, float]]) -> float:
        a, b = np.zeros((2, depth(piece_format)), np.float32)
        for place, pair in factors.items():
            a[place], b[place] = pair
        return float(instruction(a, b, c))

    is_exact = dot(_TINY, {0: _factors(_BIG), 1: _factors(-_BIG)}) == _TINY
    block = _block(dot, depth(piece_format), is_exact)
    bits = None if is_exact or block == 1 else _aligned_bits(dot)
    subnormal, low = 2.0 ** (piece_format.min_exponent - 1), 2.0**-65
    reaches_underflow = low >= 2.0**piece_format.min_exponent
    return Rounding(
        block=block,
        aligned_bits=bits,
        alignment=None if bits is None else _alignment(dot, bits),
        normalises_products=None if bits is None else _normalises_products(dot, bits),
        result=_result(dot, block),
        subnormal_inputs=dot(0, {0: (subnormal, 1024)}) == dot(0, {0: (1024, subnormal)}) == 1024 * subnormal,
        subnormal_accumulator=dot(low * low, {}) == low * low,
        subnormal_products=dot(0, {0: (low, low)}) == low * low if reaches_underflow else None,
        low_bits=_low_bits(dot) if piece_format == TF32 else None,
    )


def _factors(product: float) -> tuple[float, float]:
    """Two values of about the same size, of which the second is a power of two."""
    scale = 2.0 ** ((math.frexp(product)[1] - 1) // 2)
    return product / scale, scale


def _direction(rounded: Callable[[float], float]) -> str:
    """Name the rule by which `rounded` takes fractions to whole numbers."""
    seen = [rounded(x) for x in _FRACTIONS]
    return next((name for name, rule in _DIRECTIONS.items() if seen == [rule(x) for x in _FRACTIONS]), "unrecognised")


def _block(dot: _Dot, length: int, is_exact: bool) -> int:
    def is_in_a_later_block(place: int) -> bool:
        if is_exact:  # only the rounding between two blocks loses a tiny term
            return dot(_TINY, {0: _factors(_BIG), place: _factors(-_BIG)}) != _TINY
        # Two large terms cancel, yet they push a tiny one out of their own block.
        return dot(_BIG, {0: _factors(-_BIG), place: _factors(_TINY)}) == _TINY

    return next(filter(is_in_a_later_block, range(1, length)), length)


def _aligned(dot: _Dot, term: float) -> float:
    """What is left of a term in a block whose largest exponent is that of `_BIG`."""
    return dot(_BIG, {0: _factors(-_BIG), 1: _factors(term)})


def _aligned_bits(dot: _Dot) -> int:
    return next(bits for bits in range(4 * _REACH) if _aligned(dot, _BIG / 2 ** (bits + 1)) != _BIG / 2 ** (bits + 1))


def _alignment(dot: _Dot, bits: int) -> str:
    unit = _BIG / 2**bits
    return _direction(lambda x: _aligned(dot, x * unit) / unit)


def _normalises_products(dot: _Dot, bits: int) -> bool:
    """Whether products are normalised. Only then has 1.5 * 1.5 the exponent 1, which pushes out c's last bit."""
    return dot(2.0**-bits, {0: (1.5, 1.5), 1: (-1.5, 1.5)}) != 2.0**-bits


def _result(dot: _Dot, block: int) -> str:
    """Name how a block's sum rounds. Terms under 2 add up to just over 4: two bits too many, yet aligned exactly."""
    ulp = 2.0**-21

    def rounded(x: float) -> float:
        sign = math.copysign(1, x)
        three = {0: (1.5, sign), 1: (1.5, sign)} if block > 1 else {0: (3.0, sign)}
        return (dot(sign + x * ulp, three) - 4 * sign) / ulp

    return _direction(rounded)


def _low_bits(dot: _Dot) -> str:
    ulp = 2.0 ** (1 - TF32.precision)
    return _direction(lambda x: (dot(0, {0: (math.copysign(1, x) + x * ulp, 1)}) - math.copysign(1, x)) / ulp)

"""A bit-level model of tensor cores. A host BLAS rounds to nearest, so it hides what truncation costs.

The steps are those of Khattak and Mikaitis (arXiv 2512.07004) and of Microsoft's MMA-Sim (arXiv 2511.10909). Values are
held in float64, where all of them are exact. On U(0,1) data, the model gives fp32f on the cublas engine an error of
2.0e-6 on Hopper, and 2.4e-6 on an A100.
"""

import itertools
from dataclasses import dataclass

import numpy as np

from ape.costs.cards import Card
from ape.cuda.engines import cublas

_LINE_BYTES = 64
_FP32_MIN_EXPONENT = -126
_PRODUCTS_AT_ONCE = 1 << 17


@dataclass(frozen=True)
class Core:
    """How one card's tensor cores sum."""

    card: Card
    block_bytes: int  # of k in one sum: 32 are 16 values of a 16-bit format, or 8 of tf32
    aligned_bits: int
    exponent_floor: int

    def __str__(self):
        return self.card.name


H100 = Core(Card("H100", (9, 0), 132), block_bytes=32, aligned_bits=25, exponent_floor=-133)
A100 = Core(Card("A100", (8, 0), 108), block_bytes=16, aligned_bits=24, exponent_floor=-132)


def _binade(x, min_exponent):
    """Two to the exponent that the hardware sees in `x`, or 0 for a zero."""
    return np.ldexp(1.0, np.maximum(np.frexp(x)[1] - 1, min_exponent)) * (x != 0)


def _read(x, piece_format):
    """The values as the hardware reads them, with k first. It ignores the low 13 bits of a tf32."""
    x = np.ascontiguousarray(np.moveaxis(x, -1, 0), np.float32)
    if piece_format.name == "tf32":
        x = (x.view(np.uint32) & np.uint32(0xFFFFE000)).view(np.float32)
    return x.astype(np.float64)


def instruction(a, b, c, piece_format, core=H100):
    """c + a @ b.T for one block of k, where a is [..., m, k], b is [..., n, k] and c is float32."""
    with np.errstate(all="ignore"):
        a, b, c = _read(a, piece_format)[..., :, None], _read(b, piece_format)[..., None, :], c.astype(np.float64)
        largest = (_binade(a, piece_format.min_exponent) * _binade(b, piece_format.min_exponent)).max(axis=0)
        largest = np.maximum(np.maximum(largest, _binade(c, _FP32_MIN_EXPONENT)), 2.0**core.exponent_floor)
        steps = 2.0**core.aligned_bits / largest
        products = a * b
        products *= steps
        total = (np.trunc(products, out=products).sum(axis=0) + np.trunc(c * steps)) / steps
        ulp = np.maximum(_binade(total, _FP32_MIN_EXPONENT), 2.0**_FP32_MIN_EXPONENT) * 2.0**-23
        return (np.trunc(total / ulp) * ulp).astype(np.float32)


def _in_lines(x, length):
    """[line, row, k], padded with zeros."""
    return np.pad(x, ((0, 0), (0, -x.shape[1] % length))).reshape(len(x), -1, length).swapaxes(0, 1)


def _format_of(scheme):
    (piece_format,) = {piece.format for piece in scheme.pieces}
    return piece_format


def _added(total, sums, weight):
    """One fused multiply-add. A weight is a power of two, so its product is exact."""
    with np.errstate(all="ignore"):
        return (total + np.float64(weight) * sums).astype(np.float32)


def sum_terms(a, b, scheme, dot=None):
    """The hopper kernel's sum: each run of k starts from zero in the tensor core, then joins a float32 total.

    Terms of different weights cannot share a sum. A run has one line for each weight: one promotion a line.
    """
    if a[0].ndim > 2:
        pairs = (([x[i] for x in a], [x[i] if x.ndim > 2 else x for x in b]) for i in range(len(a[0])))
        return np.stack([sum_terms(*pair, scheme) for pair in pairs])
    by_weight = [(weight, list(terms)) for weight, terms in itertools.groupby(scheme.terms, lambda term: term.weight)]
    piece_format = _format_of(scheme)
    block, run = H100.block_bytes // piece_format.itemsize, len(by_weight) * _LINE_BYTES // piece_format.itemsize
    total = np.zeros((len(a[0]), len(b[0])), np.float32)
    used = min(run, a[0].shape[1])  # an instruction on padding alone changes nothing
    a, b = ([_in_lines(piece, run) for piece in pieces] for pieces in (a, b))
    group = max(1, _PRODUCTS_AT_ONCE // (block * total.size))

    def sums_of(terms, first):
        sums = np.zeros((), np.float32)
        for term, start in itertools.product(terms, range(0, used, block)):
            part = np.s_[first : first + group, :, start : min(start + block, used)]
            sums = instruction(a[term.a][part], b[term.b][part], sums, piece_format)
        return sums

    for first in range(0, len(a[0]), group):
        for run_sums in zip(*(sums_of(terms, first) for _, terms in by_weight), strict=True):
            for (weight, _), sums in zip(by_weight, run_sums, strict=True):
                total = _added(total, sums, weight)
    return total


def sum_terms_on_cublas(a, b, scheme, dot=None, *, core):
    """The cublas engine's sum of two matrices: each call starts from zero in the tensor core, then joins the total.

    A call is taken to sum all its k in one accumulator. Where cuBLAS cuts k itself, it truncates less.
    """
    piece_format = _format_of(scheme)
    block, line = core.block_bytes // piece_format.itemsize, _LINE_BYTES // piece_format.itemsize
    total = np.zeros((len(a[0]), len(b[0])), np.float32)
    a, b = ([_in_lines(piece, line) for piece in pieces] for pieces in (a, b))
    for term, first, length, repeats in cublas.float_parts(scheme, len(a[0]), core.card):
        lines = first + np.arange(repeats * length).reshape(repeats, length)  # a part's calls run side by side
        left, right = a[term.a][lines], b[term.b][lines]
        sums = np.zeros((), np.float32)
        for index, start in itertools.product(range(length), range(0, line, block)):
            at = np.s_[:, index, :, start : start + block]
            sums = instruction(left[at], right[at], sums, piece_format, core)
        for call_sum in sums:
            total = _added(total, call_sum, term.weight)
    return total

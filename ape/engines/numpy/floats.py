"""Scan, split, multiply, certify and repair, for one pair of FP32 matrices."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ape.algos import Recipe, Scheme
from ape.algos.certificate import GLANCE, HARD_SHARE, SAMPLES, loss_weight
from ape.formats import Floats
from ape.problem import Outcome

Doubles = NDArray[np.float64]
Mask = NDArray[np.bool_]

REPAIR_CHUNK = 1024  # of k, widened to FP64 at a time
_CHUNK = 256  # terms summed in FP32 at a time, so that long sums do not depend on how the host BLAS blocks k


@dataclass(frozen=True)
class Split:
    """An operand as rows by k. Each statistic has one value for each row, in scaled units."""

    pieces: tuple[Floats, ...]
    unscale: Doubles  # the power of two that undoes the row's scaling
    top: Doubles  # the largest magnitude; NaN in a row with a NaN
    lost: Doubles  # the count of values lost to underflow, times the scheme's loss weight
    norm: Doubles
    head: Doubles  # the first magnitudes of each row, for the glance


def split(x: Floats, scheme: Scheme, strict: bool = False) -> Split:
    largest = np.abs(x).max(axis=1)
    finite = np.isfinite(largest)
    shift = np.where(finite, scheme.window.top - np.frexp(largest)[1], 0)
    scaled = np.ascontiguousarray(np.ldexp(x, shift[:, None]))
    count = np.count_nonzero((x != 0) & (np.abs(scaled) < 2.0**scheme.window.floor), axis=1) * finite
    pieces, rest = [], scaled
    for piece_format in scheme.pieces:
        pieces.append(piece_format.round(rest))
        rest = rest - pieces[-1]
    return Split(
        pieces=tuple(pieces),
        unscale=np.ldexp(1.0, -shift),
        top=np.where(np.isinf(largest), 1.0, np.ldexp(largest.astype(np.float64), shift)),
        lost=np.where(count, 2.0**200, 0.0) if strict else count * loss_weight(scheme),
        norm=np.sqrt(np.einsum("ij,ij->i", scaled, scaled, dtype=np.float64)),
        head=np.abs(scaled[:, :GLANCE]).astype(np.float64),
    )


def sum_terms(a: tuple[Floats, ...], b: tuple[Floats, ...], scheme: Scheme) -> NDArray[Any]:
    """The tensor cores' part: the sum over the scheme's terms of a[term.a] @ b[term.b].T."""
    total = np.zeros((len(a[0]), len(b[0])))
    for start in range(0, a[0].shape[1], _CHUNK):
        chunk = slice(start, start + _CHUNK)
        total += sum(a[term.a][:, chunk] @ b[term.b][:, chunk].T for term in scheme.terms)
    return total


def _expects_many_failures(a: Split, b: Split) -> bool:
    """Estimate, from the scan alone, whether more than HARD_SHARE of the entries will fail."""
    sample = np.arange(SAMPLES)
    i, j = sample * len(a.top) // SAMPLES, sample * 149 % SAMPLES * len(b.top) // SAMPLES
    bound = a.lost[i] * b.top[j] + b.lost[j] * a.top[i]
    typical = a.norm[i] * b.norm[j] / np.sqrt(a.pieces[0].shape[1])
    doubtful = bound > (a.head[i] * b.head[j]).sum(axis=1)
    return bool(np.minimum(bound / typical, 1).sum(where=doubtful) > HARD_SHARE * SAMPLES)


def _multiply(a: Split, b: Split, scheme: Scheme) -> tuple[Doubles, Mask]:
    """Return the product, and which of its entries have no certificate."""
    total = sum_terms(a.pieces, b.pieces, scheme)
    bound = np.outer(a.lost, b.top) + np.outer(a.top, b.lost)
    failed = bound > np.abs(total)
    if failed.any():
        failed &= bound > a.head @ b.head.T
    failed |= ~np.isfinite(total) & ~np.isnan(bound)  # an entry whose row or column holds a NaN is rightly NaN
    return total * a.unscale[:, None] * b.unscale, failed


def repair(product: Doubles, failed: Mask, a: Floats, b: Floats) -> int:
    """Redo the failed entries in FP64, from the original operands, and count them."""
    rows, columns = np.flatnonzero(failed.any(axis=1)), np.flatnonzero(failed.any(axis=0))
    block = np.ix_(rows, columns)
    exact = np.zeros((len(rows), len(columns)))
    for start in range(0, a.shape[1] if exact.size else 0, REPAIR_CHUNK):
        chunk = slice(start, start + REPAIR_CHUNK)
        exact += np.ascontiguousarray(a[rows, chunk], np.float64) @ np.ascontiguousarray(b[chunk, columns], np.float64)
    product[block] = np.where(failed[block], exact, product[block])
    return int(np.count_nonzero(failed))


def emulate(a: Floats, b: Floats, recipe: Recipe) -> tuple[Doubles, Outcome]:
    def split_both(scheme: Scheme) -> tuple[Split, Split]:
        return split(a, scheme, recipe.strict), split(b.T, scheme, recipe.strict)

    scheme, fallback, predicted, redone = recipe.scheme, recipe.fallback, False, False
    operands = split_both(scheme)
    if fallback and _expects_many_failures(*operands):
        del operands
        scheme, operands, predicted = fallback, split_both(fallback), True
    product, failed = _multiply(*operands, scheme)
    del operands
    if fallback and not predicted and np.mean(failed & np.isfinite(product)) > HARD_SHARE:
        second, failed_again = _multiply(*split_both(fallback), fallback)
        np.copyto(product, second, where=failed)
        failed &= failed_again
        redone = True
    return product, Outcome.of(recipe, repair(product, failed, a, b), predicted=predicted, redone=redone)

"""Scan, split, multiply, certify and repair, for FP32 matrices with any batch axes in front."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ape.algos import Recipe, Scheme
from ape.algos.certificate import GLANCE, GLANCE_RATIO, HARD_SHARE, SAMPLES, loss_weight
from ape.formats import Floats
from ape.problem import Outcome

Doubles = NDArray[np.float64]
Mask = NDArray[np.bool_]
Dot = Callable[[NDArray[Any], NDArray[Any]], NDArray[Any]]  # x @ y.mT

REPAIR_CHUNK = 1024  # of k, widened to FP64 at a time
_CHUNK = 256  # terms summed in FP32 at a time, so that long sums do not depend on how the host BLAS blocks k


@dataclass(frozen=True)
class Split:
    """An operand as rows by k. Each statistic is a column, with one value for each row, in scaled units."""

    pieces: tuple[Floats, ...]
    unscale: Doubles  # the factor that undoes the row's scaling
    top: Doubles  # the largest magnitude; NaN in a row with a NaN
    lost: Doubles  # the count of values lost to underflow, times the scheme's loss weight
    norm: Doubles
    head: Doubles  # the first magnitudes of each row, for the glance


def _by_blas(x: NDArray[Any], y: NDArray[Any]) -> NDArray[Any]:
    return x @ y.mT  # type: ignore[no-any-return]


def _in_fixed_order(x: NDArray[Any], y: NDArray[Any]) -> NDArray[Any]:
    """A BLAS orders its sums by the whole shape. NumPy's own loop takes one entry at a time."""
    return np.einsum("...ik,...jk->...ij", np.ascontiguousarray(x), np.ascontiguousarray(y))  # type: ignore[no-any-return]


def split(x: Floats, scheme: Scheme, strict: bool = False, side: int = 0) -> Split:
    """Split the rows of A (side 0), or of B's transpose (side 1)."""
    x = x.astype(np.float32, copy=False)
    largest = np.abs(x).max(axis=-1, keepdims=True)
    finite = np.isfinite(largest)
    shift = np.where(finite, scheme.window.top - np.frexp(largest)[1], 0)
    scaled = np.ascontiguousarray(np.ldexp(x, shift))
    count = np.count_nonzero((x != 0) & (np.abs(scaled) < 2.0 ** scheme.floor(side)), axis=-1, keepdims=True) * finite
    pieces, rest, weight = [], scaled, 1.0
    for piece_format in scheme.pieces[: scheme.counts[side]]:
        pieces.append(piece_format.round(rest))
        rest = rest - pieces[-1]
        if scheme.blend:
            rest = (scaled + (scheme.blend - 1) * rest) * np.float32(1 if side else 1 / (scheme.blend - 1))
            weight = 1.0 if side else 1 - 1 / scheme.blend
    return Split(
        pieces=tuple(pieces),
        unscale=np.ldexp(weight, -shift),
        top=np.where(np.isinf(largest), 1.0, np.ldexp(largest.astype(np.float64), shift)),
        lost=np.where(count, 2.0**200, 0.0) if strict else count * loss_weight(scheme),
        norm=np.sqrt(np.einsum("...k,...k", scaled, scaled, dtype=np.float64))[..., None],
        head=np.abs(scaled[..., : max(x.shape[-1] // GLANCE_RATIO, GLANCE)]).astype(np.float64),
    )


def sum_terms(a: tuple[Floats, ...], b: tuple[Floats, ...], scheme: Scheme, dot: Dot = _by_blas) -> NDArray[Any]:
    """The tensor cores' part: the sum over the scheme's terms of a[term.a] @ b[term.b].mT."""
    total = np.zeros((*a[0].shape[:-1], b[0].shape[-2]))
    for start in range(0, a[0].shape[-1], _CHUNK):
        chunk = np.s_[..., start : start + _CHUNK]
        total += sum(dot(a[term.a][chunk], b[term.b][chunk]) for term in scheme.terms)
    return total


def _expects_many_failures(a: Split, b: Split) -> bool:
    """Estimate, from the scan of the first matrices alone, whether more than HARD_SHARE of the entries will fail."""
    sample, first = np.arange(SAMPLES), (0,) * (a.top.ndim - 2)
    i = (*first, sample * a.top.shape[-2] // SAMPLES)
    j = (*first[: b.top.ndim - 2], sample * 149 % SAMPLES * b.top.shape[-2] // SAMPLES)
    bound = a.lost[i] * b.top[j] + b.lost[j] * a.top[i]
    typical = a.norm[i] * b.norm[j] / np.sqrt(a.pieces[0].shape[-1])
    doubtful = bound > (a.head[i] * b.head[j]).sum(axis=1, keepdims=True)
    return bool(np.minimum(bound / typical, 1).sum(where=doubtful) > HARD_SHARE * SAMPLES)


def _multiply(a: Split, b: Split, scheme: Scheme, dot: Dot) -> tuple[Doubles, Mask]:
    """Return the product, and which of its entries have no certificate."""
    total = sum_terms(a.pieces, b.pieces, scheme, dot)
    bound = a.lost * b.top.mT + a.top * b.lost.mT
    failed = bound > np.abs(total)
    if failed.any():
        failed &= bound > dot(a.head, b.head)
    failed |= ~np.isfinite(total) & ~np.isnan(bound)  # an entry whose row or column holds a NaN is rightly NaN
    return total * a.unscale * b.unscale.mT, failed


def repair(product: Doubles, failed: Mask, a: Floats, b: Floats, dot: Dot = _by_blas) -> int:
    """Redo the failed entries in FP64, from the original operands, and count them."""
    b = np.broadcast_to(b, (*a.shape[:-2], *b.shape[-2:]))
    for at in map(tuple, np.argwhere(failed.any(axis=(-2, -1)))):
        rows, columns = np.flatnonzero(failed[at].any(axis=1)), np.flatnonzero(failed[at].any(axis=0))
        block, exact = np.ix_(rows, columns), np.zeros((len(rows), len(columns)), product.dtype)
        for start in range(0, a.shape[-1], REPAIR_CHUNK):
            parts = a[at][rows, start : start + REPAIR_CHUNK], b[at].T[columns, start : start + REPAIR_CHUNK]
            exact += dot(*(np.ascontiguousarray(part, product.dtype) for part in parts))
        product[at][block] = np.where(failed[at][block], exact, product[at][block])
    return int(np.count_nonzero(failed))


def emulate(a: Floats, b: Floats, recipe: Recipe, invariant: bool, prepared: Split | None) -> tuple[Doubles, Outcome]:
    """`prepared` is the split of `b` for the recipe's first scheme."""
    is_symmetric = a.dtype == b.dtype and a.__array_interface__ == b.mT.__array_interface__

    def split_both(scheme: Scheme, right: Split | None = None) -> tuple[Split, Split]:
        left = split(a, scheme, recipe.strict)
        if is_symmetric and not scheme.blend:
            return left, left
        return left, right or split(b.mT, scheme, recipe.strict, side=1)

    dot = _in_fixed_order if invariant else _by_blas
    scheme, fallback, predicted, redone = recipe.scheme, recipe.fallback, False, False
    operands = split_both(scheme, prepared)
    if fallback and _expects_many_failures(*operands):
        del operands
        scheme, operands, predicted = fallback, split_both(fallback), True
    product, failed = _multiply(*operands, scheme, dot)
    del operands
    if fallback and not predicted and np.mean(failed & np.isfinite(product)) > HARD_SHARE:
        second, failed_again = _multiply(*split_both(fallback), fallback, dot)
        np.copyto(product, second, where=failed)
        failed &= failed_again
        redone = True
    return product, Outcome.of(recipe, repair(product, failed, a, b, dot), predicted=predicted, redone=redone)

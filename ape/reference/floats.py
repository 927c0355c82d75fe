"""Scan, split, multiply, certify and repair, for FP32 matrices with any batch axes in front."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ape.algos import Recipe, Scheme
from ape.algos.certificate import HARD_SHARE, PEAK_TERMS, PROBED_TERMS, SAMPLES, loss_weight
from ape.arrays import ceil_div
from ape.formats import BF16, BFLOAT16, FLOAT16, FLOAT32, FP16, Doubles, Floats
from ape.problem import Outcome
from ape.reference.views import once, reduce_rows, stack_height, stacks

Mask = NDArray[np.bool_]
Dot = Callable[[NDArray[Any], NDArray[Any]], NDArray[Any]]  # x @ y.mT

REPAIR_CHUNK = 1024  # the least of k that is widened to FP64 at a time
_PARTS = 16  # a large operand is taken in these many parts, to keep the temporaries small
_REDONE_SHARE = 0.005  # if a larger share of the entries fails, the fallback costs less than their repair
_LEAST_PART = 1 << 15  # entries of a batch that repay a repair of their own
_STORAGE = {FP16: FLOAT16, BF16: BFLOAT16}  # tf32 has no type of its own
_CHUNK = 256  # terms summed in FP32 at a time, so that long sums do not depend on how the host BLAS blocks k


@dataclass(frozen=True)
class Split:
    """An operand as rows by k. Each statistic is a column, with one value for each row, in scaled units."""

    values: NDArray[Any]  # the operand itself, not a copy
    pieces: tuple[NDArray[Any], ...]
    shift: NDArray[np.intc]  # the exponent of the row's scaling
    unscale: Doubles  # the factor that undoes it
    top: Doubles  # the largest magnitude; NaN in a row with a NaN
    lost: Doubles  # the count of values lost to underflow, times the scheme's loss weight
    peak: NDArray[np.intp]  # which run of PEAK_TERMS holds the first largest magnitude


def _by_blas(x: NDArray[Any], y: NDArray[Any]) -> NDArray[Any]:
    return x @ y.mT  # type: ignore[no-any-return]


def _in_fixed_order(x: NDArray[Any], y: NDArray[Any]) -> NDArray[Any]:
    """Return x @ y.mT by NumPy's own loop, one entry at a time. A BLAS orders its sums by the whole shape."""
    return np.einsum("...ik,...jk->...ij", np.ascontiguousarray(x), np.ascontiguousarray(y))  # type: ignore[no-any-return]


def _times(x: NDArray[Any], factor: float) -> NDArray[Any]:
    return x if factor == 1 else x * factor


def split(values: NDArray[Any], scheme: Scheme, strict: bool = False, side: int = 0) -> Split:
    """Split the rows of A (side 0), or of B's transpose (side 1)."""
    x = values.astype(np.float32, copy=False)
    peak = np.abs(x).argmax(axis=-1, keepdims=True)
    largest = np.abs(np.take_along_axis(x, peak, axis=-1))
    finite = np.isfinite(largest)
    shift = np.where(finite, scheme.exponents.top - np.frexp(largest)[1], 0)
    scaled = np.ascontiguousarray(np.ldexp(x, shift))
    count = reduce_rows(np.add, (x != 0) & (np.abs(scaled) < 2.0 ** scheme.floor(side))) * finite
    has_infinity, keeps = np.isinf(largest), scheme.keeps_infinities(side)
    pieces, rest, weight = [], scaled, 1.0
    if as_signs := keeps and has_infinity.any():
        rest = np.where(has_infinity, np.sign(x), scaled)
    for piece in scheme.pieces[: scheme.counts[side]]:
        pieces.append(piece.format.round(_times(rest, piece.gain)))
        rest = rest - _times(pieces[-1], 1 / piece.gain)
        if scheme.blend:
            rest = (scaled + (scheme.blend - 1) * rest) * np.float32(1 if side else 1 / (scheme.blend - 1))
            weight = 1.0 if side else 1 - 1 / scheme.blend
    if as_signs:
        pieces[-1] = np.where(has_infinity & np.isinf(x), x, pieces[-1])
    count = count + (has_infinity & (not keeps))
    return Split(
        values=values,
        pieces=tuple(pieces),
        shift=shift,
        unscale=np.ldexp(weight, -shift),
        top=np.where(has_infinity, 1.0, np.ldexp(largest.astype(np.float64), shift)),
        lost=np.where(count, 2.0**200, 0.0) if strict else count * loss_weight(scheme, side),
        peak=peak // PEAK_TERMS,
    )


def split_to_keep(rows: NDArray[Any], recipe: Recipe) -> Split:
    """The split of one matrix B, given its transpose, with the pieces in their own narrow type."""
    scheme = recipe.scheme
    pieces = [np.empty(rows.shape, _STORAGE.get(x.format, FLOAT32)) for x in scheme.pieces[: scheme.counts[1]]]
    statistics, step = [], ceil_div(len(rows), _PARTS)
    for start in range(0, len(rows), step):
        part = split(rows[start : start + step], scheme, recipe.strict, side=1)
        for whole, piece in zip(pieces, part.pieces, strict=True):
            whole[start : start + step] = piece
        statistics.append((part.shift, part.unscale, part.top, part.lost, part.peak))
    return Split(rows, tuple(pieces), *map(np.concatenate, zip(*statistics, strict=True)))


def sum_terms(a: tuple[Floats, ...], b: tuple[Floats, ...], scheme: Scheme, dot: Dot = _by_blas) -> NDArray[Any]:
    """The tensor cores' part: the sum over the scheme's terms of weight * a[term.a] @ b[term.b].mT."""
    total = np.zeros((*a[0].shape[:-1], b[0].shape[-2]))
    height = 1 if dot is _in_fixed_order else stack_height(total.size)
    for left, right in zip(stacks(a, _CHUNK, height), stacks(b, _CHUNK, height), strict=True):
        sums = sum(_times(dot(left[term.a], right[term.b]), term.weight) for term in scheme.terms)
        total += np.sum(sums, axis=-3, dtype=np.float64)
    return total


def _partial_bound(a: Split, b: Split, batch: tuple[int, ...], at: tuple[NDArray[np.intp], ...]) -> Doubles:
    """Bound these entries of the scaled |a||b| from below, by the terms about the peaks of their rows and columns."""
    *matrix, i, j = at
    sides, k = ((a, i), (b, j)), a.values.shape[-1]

    def of_rows(x: NDArray[Any], rows: NDArray[np.intp], column: NDArray[np.intp] | int = 0) -> NDArray[Any]:
        return np.asarray(np.broadcast_to(x, batch + x.shape[-2:])[(*matrix, rows, column)])

    (first, second), total = (of_rows(x.peak, rows) for x, rows in sides), np.zeros(len(i))
    for run, term in itertools.product((first, np.where(second == first, k, second)), range(PEAK_TERMS)):
        index = run * PEAK_TERMS + term
        left, right = (of_rows(x.values, rows, np.minimum(index, k - 1)).astype(np.float64) for x, rows in sides)
        total += np.where(index < k, np.abs(left * right), 0)
    return np.asarray(np.ldexp(total, of_rows(a.shift, i) + of_rows(b.shift, j)))


def _expects_many_failures(a: Split, b: Split, batch: tuple[int, ...]) -> bool:
    """Whether an estimate of |a||b| falls short, though not zero, for many in a sample of the first matrix."""
    sample, k = np.arange(SAMPLES), a.values.shape[-1]
    i, j = sample * a.top.shape[-2] // SAMPLES, sample * 149 % SAMPLES * b.top.shape[-2] // SAMPLES
    (a_lost, a_top), (b_lost, b_top) = ((x.lost.flat[rows], x.top.flat[rows]) for x, rows in ((a, i), (b, j)))
    probed = (sample * 53 % SAMPLES * k // SAMPLES // PROBED_TERMS * PROBED_TERMS)[:, None] + np.arange(PROBED_TERMS)
    left, right = (
        x.values[(0,) * (x.values.ndim - 2)][rows[:, None], probed.clip(0, k - 1)] for x, rows in ((a, i), (b, j))
    )
    others = np.where(probed < k, abs(left.astype(np.float64) * right), 0).sum(1) * ceil_div(k, PROBED_TERMS)
    reached = _partial_bound(a, b, batch, (*[0 * sample] * len(batch), i, j)) + np.ldexp(
        others, a.shift.flat[i] + b.shift.flat[j]
    )
    return bool(np.mean((reached > 0) & (reached < a_lost * b_top + b_lost * a_top)) > HARD_SHARE)


def _widened(x: Split, batch: tuple[int, ...]) -> tuple[Floats, ...]:
    """Return the pieces in FP32, for each matrix of a batch."""
    return tuple(np.broadcast_to(piece.astype(np.float32, copy=False), batch + piece.shape[-2:]) for piece in x.pieces)


def _multiply(a: Split, b: Split, batch: tuple[int, ...], scheme: Scheme, dot: Dot) -> tuple[Doubles, Mask]:
    """Return the product, and which of its entries have no certificate."""
    total = sum_terms(_widened(a, batch), _widened(b, batch), scheme, dot)
    bound = a.lost * b.top.mT + a.top * b.lost.mT
    failed = bound > np.abs(total)
    doubtful = np.flatnonzero(failed)
    for start in range(0, len(doubtful), _LEAST_PART):
        at = np.unravel_index(doubtful[start : start + _LEAST_PART], failed.shape)
        failed[at] = np.broadcast_to(bound, failed.shape)[at] > _partial_bound(a, b, batch, at)
    failed |= np.isnan(total) & (bound > 0)  # an infinity may have met a value that underflowed to zero
    return total * a.unscale * b.unscale.mT, failed


def _picked(x: NDArray[Any], wanted: list[Mask]) -> NDArray[Any]:
    """Return `x` at the wanted places along each of its first axes, except those that broadcast."""
    for axis, mask in enumerate(wanted):
        if x.shape[axis] > 1 and not mask.all():
            x = x[(slice(None),) * axis + (mask,)]
    return x


def _repair_block(product: Doubles, failed: Mask, a: Floats, b: Floats, length: int, dot: Dot) -> None:
    """Repair by one batched product over the matrices, rows and columns that hold a failure."""
    axes = set(range(failed.ndim))
    *batch, rows, columns = wanted = [np.asarray(failed.any(axis=tuple(axes - {axis}))) for axis in sorted(axes)]
    block, sides = _picked(failed, wanted), ((once(a), [*batch, rows]), (once(b).mT, [*batch, columns]))
    exact = np.zeros(block.shape, product.dtype)
    for start in range(0, a.shape[-1], length):
        exact += dot(*(_picked(x[..., start : start + length], at).astype(exact.dtype) for x, at in sides))
    product[failed] = exact[block]


def repair(product: Doubles, failed: Mask, a: Floats, b: Floats, length: int, dot: Dot = _by_blas) -> int:
    """Redo the failed entries in FP64 from the original operands, `length` of k at a time, and count them."""
    b = np.broadcast_to(b, (*a.shape[:-2], *b.shape[-2:]))
    parts = min(_PARTS, len(a), ceil_div(failed.size, _LEAST_PART)) if a.ndim > 2 else 1
    for i in range(parts):
        at = np.s_[i * len(a) // parts : (i + 1) * len(a) // parts] if parts > 1 else ...
        if failed[at].any():
            _repair_block(product[at], failed[at], a[at], b[at], length, dot)
    return int(np.count_nonzero(failed))


def emulate(a: Floats, b: Floats, recipe: Recipe, invariant: bool, prepared: Split | None) -> tuple[Doubles, Outcome]:
    """Return a @ b by the recipe, and what ran. `prepared` is the split of `b` for the recipe's first scheme."""
    is_symmetric = a.dtype == b.dtype and a.__array_interface__ == b.mT.__array_interface__

    def split_both(scheme: Scheme, right: Split | None = None) -> tuple[Split, Split]:
        left = split(once(a), scheme, recipe.strict)
        if is_symmetric and not scheme.blend:
            return left, left
        return left, right or split(once(b).mT, scheme, recipe.strict, side=1)

    dot = _in_fixed_order if invariant else _by_blas
    scheme, fallback, predicted, redone = recipe.scheme, recipe.fallback, False, False
    operands = split_both(scheme, prepared)
    if fallback and _expects_many_failures(*operands, a.shape[:-2]):
        del operands
        scheme, operands, predicted = fallback, split_both(fallback), True
    product, failed = _multiply(*operands, a.shape[:-2], scheme, dot)
    del operands
    if fallback and not predicted and np.mean(failed & np.isfinite(product)) > _REDONE_SHARE:
        second, failed_again = _multiply(*split_both(fallback), a.shape[:-2], fallback, dot)
        np.copyto(product, second, where=failed)
        failed &= failed_again
        redone = True
    repaired = repair(product, failed, a, b, max(REPAIR_CHUNK, a.shape[-1] // _PARTS), dot)
    return product, Outcome.of(recipe, repaired, predicted=predicted, redone=redone)

"""Exact integer products through the host's floating-point BLAS, with any batch axes in front."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ape.algos import IntegerRecipe, IntegerScheme
from ape.arrays import ceil_div
from ape.epilogue import Finish
from ape.problem import Outcome
from ape.reference.views import once, reduce_rows, stack_height, stacks

# The float type that multiplies digits exactly, by a digit's bytes.
_CARRIERS: dict[int, type[np.floating[Any]]] = {1: np.float32, 2: np.float64}


@dataclass(frozen=True)
class Split:
    """An operand as rows by k. A value is its row's `least` and `centre` plus its digits."""

    pieces: list[NDArray[Any]]
    least: NDArray[Any]
    centres: NDArray[np.uint64]
    piece_sums: list[NDArray[np.int64]]

    def offsets(self, kind: type) -> NDArray[Any]:
        return self.least.astype(kind) + self.centres.astype(kind)

    def sums(self, kind: type) -> NDArray[Any]:
        """Return the sum of each row, less its offsets."""
        bits = 8 * self.pieces[0].itemsize
        return np.asarray(sum(column.astype(kind) << bits * i for i, column in enumerate(self.piece_sums)))


def split(x: NDArray[Any], recipe: IntegerRecipe) -> Split:
    itemsize, narrows = recipe.scheme.itemsize, recipe.narrows
    bits, limits = 8 * itemsize, np.iinfo(x.dtype)
    least = reduce_rows(np.minimum, x) if narrows else np.full((*x.shape[:-1], 1), limits.min, x.dtype)
    most = reduce_rows(np.maximum, x) if narrows else np.full_like(least, limits.max)
    spans = most.astype(np.uint64) - least.astype(np.uint64)
    in_use = [(spans >> np.uint64(bits * i) > 0) | (i == 0) for i in range(ceil_div(x.itemsize, itemsize))]
    centres = np.sum([used * np.uint64(1 << bits * (i + 1) - 1) for i, used in enumerate(in_use)], axis=0)
    words = x.astype(f"<u{max(x.itemsize, itemsize)}")
    words -= least.astype(words.dtype)
    # Flipping the top bit of an unsigned digit subtracts half its range, and leaves a signed one.
    words ^= centres.astype(words.dtype)
    digits = words[..., None].view(f"<i{itemsize}")
    pieces = [digits[..., piece] for piece, used in enumerate(in_use) if used.any()]
    return Split(pieces, least, centres, [reduce_rows(np.add, piece, np.int64) for piece in pieces])


def _sum_terms(a: Split, b: Split, shape: tuple[int, ...], scheme: IntegerScheme, kind: type) -> NDArray[Any]:
    carrier = _CARRIERS[scheme.itemsize]
    total: NDArray[Any] = np.zeros(shape, kind)
    length, height = scheme.longest_sum(2 ** (np.finfo(carrier).nmant + 1)), stack_height(total.size)
    lefts, rights = (list(stacks([piece.astype(carrier) for piece in x.pieces], length, height)) for x in (a, b))
    for level in reversed(scheme.levels):
        plane = np.zeros(shape, np.int64)
        for left, right in zip(lefts, rights, strict=True):
            plane += np.sum(sum(left[term.a] @ right[term.b].mT for term in level), axis=-3, dtype=np.int64)
        total <<= 8 * scheme.itemsize
        total += plane.astype(kind)
    return total


def multiply(
    recipe: IntegerRecipe, checked: bool, a: NDArray[Any], b: NDArray[Any], prepared: Split | None, finish: Finish
) -> Outcome:
    """Sum in uint64, which wraps, or in Python's integers if a `checked` result may pass int64."""
    k = a.shape[-1]
    kind: type = np.uint64
    if checked:
        in_a, in_b, in_c = map(_largest_magnitude, (a, b, finish.c))
        if abs(finish.alpha) * k * in_a * in_b + abs(finish.beta) * in_c >= 2**63:
            kind = object
    if k:
        left, right = split(once(a), recipe), prepared or split(once(b).mT, recipe)
        scheme = recipe.scheme.narrowed((len(left.pieces), len(right.pieces)))
        total = _sum_terms(left, right, (*a.shape[:-1], b.shape[-1]), scheme, kind)
        total += left.offsets(kind) * (right.sums(kind) + k * right.offsets(kind)).mT
        total += left.sums(kind) * right.offsets(kind).mT
        outcome = Outcome.of_integers(recipe, scheme)
    else:
        total, outcome = np.zeros(finish.out.shape, kind), Outcome(recipe.scheme.name, products=0)
    if finish.epilogue:
        finish.store(total.view(np.int64))
    else:
        finish.store_exactly(total, checked)
    return outcome


def _largest_magnitude(x: NDArray[Any] | None) -> int:
    return 0 if x is None or x.size == 0 else max(-int(x.min()), int(x.max()))

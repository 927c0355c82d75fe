"""Exact integer products through the host's floating-point BLAS, with any batch axes in front."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ape.algos import IntegerRecipe, IntegerScheme
from ape.problem import Outcome

# Integers of any size, as an array of Python's.
Unbounded = NDArray[np.object_]

_CARRIERS = {1: np.float32, 2: np.float64}  # by a digit's bytes: the type that multiplies them


@dataclass(frozen=True)
class Split:
    """An operand as rows by k."""

    pieces: list[NDArray[Any]]
    offsets: Unbounded
    sums: Unbounded  # of each row, less its offsets


def split(x: NDArray[Any], recipe: IntegerRecipe) -> Split:
    itemsize, narrows = recipe.scheme.itemsize, recipe.narrows
    bits, limits = 8 * itemsize, np.iinfo(x.dtype)
    least = x.min(axis=-1, keepdims=True) if narrows else np.full((*x.shape[:-1], 1), limits.min, x.dtype)
    most = x.max(axis=-1, keepdims=True) if narrows else np.full_like(least, limits.max)
    spans = most.astype(np.uint64) - least.astype(np.uint64)
    in_use = [(spans >> np.uint64(bits * piece) > 0) | (piece == 0) for piece in range(-(-x.itemsize // itemsize))]
    centres = np.sum([used * np.uint64(1 << bits * (i + 1) - 1) for i, used in enumerate(in_use)], axis=0)
    word = np.dtype(f"u{max(x.itemsize, itemsize)}")
    # Flipping the top bit of an unsigned digit subtracts half its range, and leaves a signed one.
    digits = (x.astype(word) - least.astype(word)) ^ centres.astype(word)
    pieces = [
        (digits >> word.type(bits * piece)).astype(f"i{itemsize}") for piece, used in enumerate(in_use) if used.any()
    ]
    sums = sum(
        piece.sum(axis=-1, keepdims=True, dtype=np.int64).astype(object) << bits * i for i, piece in enumerate(pieces)
    )
    carried = [piece.astype(_CARRIERS[itemsize]) for piece in pieces]
    return Split(carried, least.astype(object) + centres.astype(object), np.asarray(sums))


def _sum_terms(a: Split, b: Split, scheme: IntegerScheme, kind: type) -> NDArray[Any]:
    shape, k = (*a.pieces[0].shape[:-1], b.pieces[0].shape[-2]), a.pieces[0].shape[-1]
    length = scheme.longest_sum(2 ** (np.finfo(a.pieces[0].dtype).nmant + 1))
    total: NDArray[Any] = np.zeros(shape, kind)
    for level in reversed(scheme.levels):
        plane = np.zeros(shape, np.int64)
        for start in range(0, k, length):
            chunk = slice(start, start + length)
            exact = sum(a.pieces[term.a][..., chunk] @ b.pieces[term.b][..., chunk].mT for term in level)
            plane += np.asarray(exact).astype(np.int64)
        total = (total << 8 * scheme.itemsize) + plane.astype(kind)
    return total


def multiply(
    a: NDArray[Any], b: NDArray[Any], recipe: IntegerRecipe, kind: type, prepared: Split | None
) -> tuple[NDArray[Any], Outcome]:
    """Return the product as `kind`: uint64, which wraps, or object, which cannot."""
    left, right = split(a, recipe), prepared or split(b.mT, recipe)
    scheme = recipe.scheme.narrowed((len(left.pieces), len(right.pieces)))

    def held(x: Unbounded) -> NDArray[Any]:
        return x if kind is object else (x % 2**64).astype(kind)

    total = _sum_terms(left, right, scheme, kind)
    total += held(left.offsets) * held(right.sums + a.shape[-1] * right.offsets).mT
    total += held(left.sums) * held(right.offsets).mT
    return total, Outcome.of_integers(recipe, scheme)


def largest_magnitude(x: NDArray[Any] | None) -> int:
    return 0 if x is None or x.size == 0 else max(-int(x.min()), int(x.max()))

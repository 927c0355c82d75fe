"""Ways to hand NumPy a few long loops, where many short ones would cost more than the arithmetic."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

_SHORT_ROW = 32
_STACKED_ENTRIES = 4096


def once(x: NDArray[Any]) -> NDArray[Any]:
    """Cut each broadcast batch axis of `x` to one matrix."""
    return x[tuple(slice(None if stride else 1) for stride in x.strides[:-2])]


def converted(x: NDArray[Any], dtype: DTypeLike) -> NDArray[Any]:
    """Return `x` as dense matrices of this type. A matrix that the batch repeats is copied once."""
    return np.broadcast_to(np.ascontiguousarray(once(x), dtype), x.shape)


def reduce_rows(operation: np.ufunc, x: NDArray[Any], dtype: DTypeLike | None = None) -> NDArray[Any]:
    """Reduce the rows to one column. Short rows are transposed first, so that the loop runs across them."""
    if x.shape[-1] < _SHORT_ROW:
        x = np.moveaxis(np.moveaxis(x, -1, 0).copy(), 0, -1)
    return np.asarray(operation.reduce(x, axis=-1, dtype=dtype, keepdims=True))


def stack_height(entries: int) -> int:
    """How many chunks of k to multiply in one call, for a result of this size."""
    return max(_STACKED_ENTRIES // entries, 1)


def stacks(pieces: Sequence[NDArray[Any]], length: int, height: int) -> Iterator[list[NDArray[Any]]]:
    """Cut k into chunks of this length, and yield the pieces as (..., chunk, row, k), up to `height` chunks at once."""
    k = pieces[0].shape[-1]
    for start, stop in pairwise(sorted({*range(0, k, length * height), k - k % length, k})):
        shape = (*pieces[0].shape[:-1], -1, min(length, stop - start))
        yield [piece[..., start:stop].reshape(shape).swapaxes(-2, -3) for piece in pieces]

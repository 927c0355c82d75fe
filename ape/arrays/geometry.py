"""Where an array's elements lie, relative to its first one."""

import math
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

HOST = -1  # any other device is a CUDA ordinal

_OVERLAP_EFFORT = 10_000  # candidate solutions that NumPy may try before we assume an overlap


def ceil_div(x: int, unit: int) -> int:
    return -(-x // unit)


def round_up(x: int, unit: int) -> int:
    return ceil_div(x, unit) * unit


def device_name(device: int) -> str:
    return "the host" if device == HOST else f"GPU {device}"


class Geometry(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes
    dtype: np.dtype
    device: int

    @classmethod
    def dense(cls, shape: tuple[int, ...], dtype: np.dtype, device: int) -> "Geometry":
        """The row-major geometry with no gaps."""
        strides = tuple(dtype.itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        return cls(shape, strides, dtype, device)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def is_column_major(self) -> bool:
        """Whether its matrices are nearer to column-major than to row-major."""
        return abs(self.strides[-2]) < abs(self.strides[-1])

    def transposed(self) -> "Geometry":
        """Swap the last two axes."""
        *batch, rows, columns = self.shape
        *batch_strides, row_stride, column_stride = self.strides
        return self._replace(shape=(*batch, columns, rows), strides=(*batch_strides, column_stride, row_stride))

    def offset(self, index: tuple[int, ...]) -> int:
        return sum(at * stride for at, stride in zip(index, self.strides, strict=True))

    def permuted(self, axes: tuple[int, ...]) -> "Geometry":
        return self._replace(shape=tuple(self.shape[i] for i in axes), strides=tuple(self.strides[i] for i in axes))

    def merged(self, axes: range) -> "Geometry | None":
        """Merge these neighbouring axes into one, or return None if their elements do not lie evenly apart."""
        count, stride = 1, self.strides[axes[-1]]
        for axis in (axis for axis in reversed(axes) if self.shape[axis] != 1):
            if count == 1:
                stride = self.strides[axis]
            elif self.strides[axis] != count * stride:
                return None
            count *= self.shape[axis]
        shape, strides = list(self.shape), list(self.strides)
        shape[axes.start : axes.stop], strides[axes.start : axes.stop] = [count], [stride]
        return self._replace(shape=tuple(shape), strides=tuple(strides))

    def distinct(self) -> "Geometry":
        """Cut each broadcast axis to length 1."""
        lengths = zip(self.shape, self.strides, strict=True)
        return self._replace(shape=tuple(length if stride else min(length, 1) for length, stride in lengths))

    def compact(self, order: tuple[int, ...], dtype: np.dtype, device: int) -> "Geometry":
        """The geometry of a copy with no gaps, whose axes nest in this order. It is still broadcast."""
        own = self.distinct()
        nested = Geometry.dense(own.permuted(order).shape, dtype, device).strides
        strides = (nested[order.index(axis)] if own.shape[axis] == x else 0 for axis, x in enumerate(self.shape))
        return Geometry(self.shape, tuple(strides), dtype, device)

    def dense_copy(self, is_column_major: bool) -> "Geometry":
        """The geometry of a copy of its matrices, in this order and with no gaps. It is not broadcast."""
        if is_column_major:
            return self.transposed().dense_copy(False).transposed()
        return Geometry.dense(self.shape, self.dtype, self.device)

    def extent(self) -> tuple[int, int]:
        """The offsets of the lowest byte and of the one after the highest."""
        if self.size == 0:
            return 0, 0
        reaches = [(length - 1) * stride for length, stride in zip(self.shape, self.strides, strict=True)]
        return sum(r for r in reaches if r < 0), sum(r for r in reaches if r > 0) + self.dtype.itemsize

    def at(self, address: int) -> NDArray[Any]:
        """A NumPy array over the memory at `address`, which it does not keep alive."""
        if self.size == 0:
            return np.empty(self.shape, self.dtype)
        interface = {
            "version": 3,
            "data": (address, False),
            "shape": self.shape,
            "strides": self.strides,
            "typestr": f"|V{self.dtype.itemsize}",
        }
        return np.asarray(SimpleNamespace(__array_interface__=interface)).view(self.dtype)

    def overlaps(self, address: int, other: "Geometry", other_address: int) -> bool:
        """Whether two arrays may share a byte. Reads no memory, so it serves device addresses too."""
        try:
            return np.shares_memory(self.at(address), other.at(other_address), max_work=_OVERLAP_EFFORT)  # type: ignore[arg-type]
        except np.exceptions.TooHardError:
            return True

    def repeats_elements(self) -> bool:
        """Whether two indices may reach the same byte, as they do in a broadcast view."""
        if self.size == 0:
            return False
        if 1 in self.shape:  # PyTorch allows more axes than NumPy does
            return self.permuted(tuple(i for i, length in enumerate(self.shape) if length > 1)).repeats_elements()
        origin = 1 - self.extent()[0]
        for axis, length in enumerate(self.shape):
            # Two indices first differ along some axis, and one of them can be shifted to 0 there.
            first = self._replace(shape=self.shape[axis + 1 :], strides=self.strides[axis + 1 :])
            rest = self._replace(shape=(length - 1, *first.shape), strides=self.strides[axis:])
            if first.overlaps(origin, rest, origin + self.strides[axis]):
                return True
        return False

"""Where cuBLAS finds a matrix of any strides."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ape.arrays import Geometry
from ape.cuda.runtime import Arena, Ref, cublas, in_workspace

ORDERS = (False, True)  # as `Matrix.transposed` has them: row-major, and column-major


def as_blas_matrix(x: Geometry, dtype: np.dtype, transposed: bool) -> cublas.Matrix | None:
    """How cuBLAS can address `x` in this type and order, if it can. With a side of 1, both orders may serve."""
    x = x.transposed() if transposed else x
    *batch, rows, columns = x.shape
    if x.dtype != dtype or any(stride % x.dtype.itemsize for stride in x.strides):
        return None
    *batch_strides, row_stride, column_stride = (stride // x.dtype.itemsize for stride in x.strides)
    batch_stride = batch_strides[-1] if batch else 0
    if batch_stride < 0 or any(batch_strides[i] != batch_strides[i + 1] * batch[i + 1] for i in range(len(batch) - 1)):
        return None
    leading = row_stride if rows > 1 else columns
    if (column_stride == 1 or columns == 1) and columns <= leading <= cublas.MAX_DIMENSION:
        return cublas.Matrix(transposed, leading, batch_stride)
    return None


class Place(NamedTuple):
    """Where cuBLAS finds a matrix: in the caller's array, or in a dense copy in the workspace."""

    geometry: Geometry
    matrix: cublas.Matrix
    address: Ref

    @classmethod
    def of(
        cls, x: Geometry, name: str, dtype: np.dtype, arena: Arena, orders: Sequence[bool], of_a_copy: bool = False
    ) -> "Place":
        """Take `x` where it is, in the first of these orders that serves, or else a copy. True is column-major."""
        for transposed in orders:
            if matrix := as_blas_matrix(x, dtype, transposed):
                return cls(x, matrix, Ref(name))
        dense = x._replace(dtype=dtype).dense_copy(of_a_copy)
        return cls.of(dense, name, dtype, arena, [of_a_copy])._replace(address=in_workspace(arena.take(dense.nbytes)))

    @classmethod
    def of_conjugate(cls, x: Geometry, name: str, dtype: np.dtype, arena: Arena, of_result: bool) -> "Place":
        """cuBLAS conjugates only an operand whose order is not the result's. Any other is conjugated by its copy."""
        place = cls.of(x, name, dtype, arena, [not of_result], x.is_column_major)
        return place._replace(matrix=place.matrix._replace(conjugated=place.address == Ref(name)))

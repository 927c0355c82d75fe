"""CuPy's arrays."""

import math
from typing import Any

import cupy

from ape.arrays.framework import Allocator, Framework, Identity, View, refuse_own_arithmetic
from ape.arrays.geometry import Geometry
from ape.errors import ApeValueError


class CuPy(Framework):
    def view(self, x: Any, name: str, written: bool) -> View:
        if type(x) is not cupy.ndarray:
            refuse_own_arithmetic(x, cupy.ndarray, name)
        data, geometry = x.data, Geometry(x.shape, x.strides, x.dtype, x.data.device_id)
        steps = (stride for length, stride in zip(x.shape, x.strides, strict=True) if length > 1)
        if math.gcd(data.ptr, *steps) % x.dtype.itemsize:
            raise ApeValueError(f"`{name}` is not aligned to its {x.dtype} elements. Pass a copy.")
        return View(x, self, data.ptr, geometry)

    def identify(self, arrays: tuple[Any, ...]) -> Identity | None:
        key: list[Any] = []
        addresses = [0] * len(arrays)
        for index, x in enumerate(arrays):
            if x is not None:
                if type(x) is not cupy.ndarray or (data := x.data).ptr % x.itemsize:
                    return None
                key += index, x.shape, x.strides, x.dtype, data.device_id
                addresses[index] = data.ptr
        return key, addresses, []

    def allocator(self, geometry: Geometry) -> Allocator:
        shape, strides, dtype, device = geometry
        is_row_major = geometry == Geometry.dense(shape, dtype, device) or not geometry.size

        def allocate() -> tuple[Any, int]:
            array = cupy.ndarray(shape, dtype)
            return array if is_row_major else cupy.ndarray(shape, dtype, array.data, strides), array.data.ptr

        return allocate

    def scratch(self, n_bytes: int, device: int) -> Allocator:
        return lambda: (memory := cupy.cuda.alloc(n_bytes), memory.ptr)

    def stream(self, device: int) -> int:
        return cupy.cuda.get_current_stream(device).ptr  # type: ignore[no-any-return]


FRAMEWORK = CuPy()

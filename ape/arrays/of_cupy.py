"""CuPy's arrays."""

import math
from typing import Any

import cupy

from ape.arrays.framework import Framework, Identity, View, refuse_own_arithmetic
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
        addresses = []
        for x in arrays:
            if x is None:
                key.append(x)
                addresses.append(0)
            elif type(x) is cupy.ndarray and not (data := x.data).ptr % x.itemsize:
                key += x.shape, x.strides, x.dtype, data.device_id
                addresses.append(data.ptr)
            else:
                return None
        return key, addresses, []

    def empty(self, geometry: Geometry) -> tuple[Any, int]:
        array = cupy.ndarray(geometry.shape, geometry.dtype)
        if array.strides != geometry.strides and array.size:
            array = cupy.ndarray(geometry.shape, geometry.dtype, array.data, geometry.strides)
        return array, array.data.ptr

    def workspace(self, n_bytes: int, device: int) -> tuple[Any, int]:
        memory = cupy.cuda.alloc(n_bytes)
        return memory, memory.ptr

    def stream(self, device: int) -> int:
        return cupy.cuda.get_current_stream(device).ptr  # type: ignore[no-any-return]


FRAMEWORK = CuPy()

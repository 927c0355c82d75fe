"""CuPy's arrays."""

import math
from typing import Any

import cupy

from ape.arrays.framework import Allocator, Framework, Matcher, View, refuse_own_arithmetic
from ape.arrays.geometry import Geometry
from ape.errors import ApeValueError


class CuPy(Framework):
    library = cupy

    def view(self, x: Any, name: str, written: bool) -> View:
        if type(x) is not cupy.ndarray:
            refuse_own_arithmetic(x, cupy.ndarray, name)
        data, geometry = x.data, Geometry(x.shape, x.strides, x.dtype, x.data.device_id)
        steps = (stride for length, stride in zip(x.shape, x.strides, strict=True) if length > 1)
        if math.gcd(data.ptr, *steps) % x.dtype.itemsize:
            raise ApeValueError(f"`{name}` is not aligned to its {x.dtype} elements. Pass a copy.")
        return View(x, self, data.ptr, geometry)

    def matcher(self, x: View) -> Matcher:
        shape, strides, dtype, device = x.array.shape, x.array.strides, x.geometry.dtype, x.geometry.device

        def match(y: Any) -> int:
            if type(y) is not cupy.ndarray or y.shape != shape or y.strides != strides or y.dtype != dtype:
                return 0
            return data.ptr if (data := y.data).device_id == device and not data.ptr % dtype.itemsize else 0

        return match

    def allocator(self, geometry: Geometry) -> Allocator:
        shape, strides, dtype, device = geometry
        is_row_major = geometry == Geometry.dense(shape, dtype, device) or not geometry.size

        def allocate() -> tuple[Any, int]:
            array = cupy.ndarray(shape, dtype)
            return array if is_row_major else cupy.ndarray(shape, dtype, array.data, strides), array.data.ptr

        return allocate

    def scratch(self, n_bytes: int, device: int) -> Allocator:
        return lambda: (memory := cupy.cuda.alloc(n_bytes), memory.ptr)

    def window(self, x: View, geometry: Geometry) -> Any:
        low, high = geometry.extent()
        memory = cupy.cuda.UnownedMemory(x.address + low, high - low, x.array, geometry.device)
        return cupy.ndarray(geometry.shape, geometry.dtype, cupy.cuda.MemoryPointer(memory, -low), geometry.strides)

    def device(self, device: int) -> Any:
        return cupy.cuda.Device(device)

    def release_cached_memory(self) -> None:
        if not cupy.cuda.get_current_stream().is_capturing():
            cupy.get_default_memory_pool().free_all_blocks()

    def stream(self, device: int) -> int:
        return cupy.cuda.get_current_stream(device).ptr  # type: ignore[no-any-return]


FRAMEWORK = CuPy()

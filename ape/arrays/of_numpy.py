"""NumPy's arrays."""

from typing import Any

import numpy as np

from ape.arrays.framework import Allocator, Framework, View, refuse_own_arithmetic
from ape.arrays.geometry import HOST, Geometry
from ape.errors import ApeTypeError, ApeValueError


class NumPy(Framework):
    library = np

    def view(self, x: Any, name: str, written: bool) -> View:
        if type(x) is not np.ndarray:
            if isinstance(x, np.ma.MaskedArray):
                way_out = f"{name}.data" if written else f"{name}.filled(0)"
                raise ApeTypeError(f"`{name}` is a masked array, and its mask would be ignored. Pass {way_out}.")
            refuse_own_arithmetic(x, np.ndarray, name)
        if written and not x.flags.writeable:
            raise ApeValueError(f"`{name}` is read-only, and the result must be written to it.")
        is_lazy = not written and not x.dtype.isnative
        if is_lazy:
            x = x.astype(x.dtype.newbyteorder("="))
        return View(x, self, x.ctypes.data, Geometry(x.shape, x.strides, x.dtype, HOST), is_lazy=is_lazy)

    def allocator(self, geometry: Geometry) -> Allocator:
        def allocate() -> tuple[Any, int]:
            array = np.ndarray(geometry.shape, geometry.dtype, strides=geometry.strides)
            return array, array.ctypes.data

        return allocate

    def window(self, x: View, geometry: Geometry) -> Any:
        return geometry.at(x.address)

    def scalar(self, array: Any) -> Any:
        return array[()]


FRAMEWORK = NumPy()

"""The combinations of operand and result types that can be measured."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike

from ape.formats import DOUBLES

float_limits: "Callable[[DTypeLike], np.finfo[Any]]" = ml_dtypes.finfo  # `numpy.finfo`, for bfloat16 too

_ELEMENTS = {"fp32": np.float32, "fp64": np.float64, "fp16": np.float16, "bf16": ml_dtypes.bfloat16}
_NAMES = (
    *("fp32", "fp16", "fp16:fp32", "bf16", "bf16:fp32", "fp16xfp32", "bf16xfp32", "fp64", "complex128"),
    *("int8", "int8:int32", "uint8:int32", "int16", "int16:int32", "int16:int64", "int32", "int64"),
)


class Types(NamedTuple):
    name: str
    a: np.dtype
    b: np.dtype
    out: np.dtype

    @classmethod
    def named(cls, name: str) -> "Types":
        """Read A, A:OUT or AxB."""
        operands, _, out = name.partition(":")
        names = re.split(r"(?<=\d)x", operands)
        return cls(name, *(np.dtype(_ELEMENTS.get(x, x)) for x in (names[0], names[-1], out or names[-1])))

    @property
    def is_integer(self) -> bool:
        return self.out.kind in "iu"

    @property
    def is_double(self) -> bool:
        return self.out in DOUBLES


TYPES = {name: Types.named(name) for name in _NAMES}
FP32 = TYPES["fp32"]
FP64 = TYPES["fp64"]

"""The narrow number formats that tensor cores take, and the dtypes of operands."""

from collections.abc import Callable
from dataclasses import dataclass, field

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]


@dataclass(frozen=True)
class Format:
    name: str
    itemsize: int
    precision: int  # significant bits
    min_exponent: int  # the exponent of the smallest normal value
    round: Callable[[Floats], Floats] = field(repr=False)  # to this format's nearest value, held as float32


def _through(dtype: type) -> Callable[[Floats], Floats]:
    return lambda x: x.astype(dtype).astype(np.float32)


def _round_tf32(x: Floats) -> Floats:
    """Round ties away from zero, as the GPU's `cvt.rna.tf32.f32` does."""
    bits = (x.view(np.uint32) + np.uint32(0x1000)) & np.uint32(0xFFFFE000)
    return np.where(np.isnan(x), x, bits.view(np.float32))


FP16 = Format("fp16", itemsize=2, precision=11, min_exponent=-14, round=_through(np.float16))
BF16 = Format("bf16", itemsize=2, precision=8, min_exponent=-126, round=_through(ml_dtypes.bfloat16))
TF32 = Format("tf32", itemsize=4, precision=11, min_exponent=-126, round=_round_tf32)

FLOAT16: np.dtype = np.dtype(np.float16)
BFLOAT16: np.dtype = np.dtype(ml_dtypes.bfloat16)
FLOAT32: np.dtype = np.dtype(np.float32)
FLOAT64: np.dtype = np.dtype(np.float64)
COMPLEX64: np.dtype = np.dtype(np.complex64)
COMPLEX128: np.dtype = np.dtype(np.complex128)

INT16, INT32, INT64 = np.dtype(np.int16), np.dtype(np.int32), np.dtype(np.int64)

DOUBLES = (FLOAT64, COMPLEX128)

# The significant bits of the types that a float scheme can take.
PRECISIONS: dict[np.dtype, int] = {FLOAT16: 11, BFLOAT16: 8, FLOAT32: 24}

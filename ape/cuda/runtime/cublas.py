"""Finding cuBLAS, and describing the calls of it that libape makes."""

import os
from dataclasses import dataclass
from enum import IntEnum
from functools import cache
from typing import NamedTuple

from ape.cuda import FORCED_TF32, INSTALL_HINT
from ape.errors import UnavailableError


class DataType(IntEnum):
    """The values of cudaDataType."""

    R_32F, R_64F, R_16F, R_8I, C_32F, C_64F, R_32I, R_16BF = 0, 1, 2, 3, 4, 5, 10, 14


class Compute(IntEnum):
    """The values of cublasComputeType_t."""

    FP32, FP32_PEDANTIC, FP64, FP64_PEDANTIC, INT32, TF32 = 68, 69, 70, 71, 72, 77


# By the inputs' format, and the result's if it is narrow: the inputs' type, the result's, and the arithmetic. FP32 is
# pedantic: that costs no time, and neither NVIDIA_TF32_OVERRIDE nor CUBLAS_EMULATE_SINGLE_PRECISION reaches it.
_TYPES = {
    "float32": (DataType.R_32F, DataType.R_32F, Compute.FP32_PEDANTIC),
    "float64": (DataType.R_64F, DataType.R_64F, Compute.FP64),
    "complex64": (DataType.C_32F, DataType.C_32F, Compute.FP32_PEDANTIC),
    "complex128": (DataType.C_64F, DataType.C_64F, Compute.FP64),
    "fp16": (DataType.R_16F, DataType.R_32F, Compute.FP32),
    "bf16": (DataType.R_16BF, DataType.R_32F, Compute.FP32),
    "tf32": (DataType.R_32F, DataType.R_32F, Compute.TF32),
    "fp16 to fp16": (DataType.R_16F, DataType.R_16F, Compute.FP32),
    "bf16 to bf16": (DataType.R_16BF, DataType.R_16BF, Compute.FP32),
    "int8": (DataType.R_8I, DataType.R_32I, Compute.INT32),
}

OP_N, OP_T, OP_C = range(3)  # the values of cublasOperation_t
MAX_DIMENSION = 2**31 - 1
LOW_WORKSPACE = 128 << 20  # under a lower limit, saving memory is worth some time


@cache
def _path_or_error() -> str | UnavailableError:
    try:
        from cuda.pathfinder import load_nvidia_dynamic_lib

        return str(load_nvidia_dynamic_lib("cublas").abs_path)
    except (ImportError, RuntimeError, OSError) as error:
        return UnavailableError(f"cuBLAS cannot be loaded ({str(error).splitlines()[0]}): {INSTALL_HINT}")


def path() -> str:
    """Load cuBLAS, unless this process has it already, and return its file."""
    if isinstance(found := _path_or_error(), UnavailableError):
        raise found.with_traceback(None)
    return found


def refusal() -> str | None:
    """Return why cuBLAS cannot be called, or None."""
    return str(found) if isinstance(found := _path_or_error(), UnavailableError) else None


def scratch_bytes(low_workspace: bool) -> int:
    """The workspace to give cuBLAS. With less than its advised 32 MiB, small products can take ten times as long."""
    return 64 << 10 if low_workspace else 32 << 20


class Matrix(NamedTuple):
    """A row-major matrix, or the transpose of one. Distances are in elements."""

    transposed: bool
    leading: int
    batch_stride: int = 0
    conjugated: bool = False  # only of an operand whose `transposed` differs from the result's


@dataclass(frozen=True)
class Gemm:
    """The fixed part of out = alpha * a @ b + beta * out."""

    input_type: DataType
    result_type: DataType
    compute: Compute
    m: int
    n: int
    k: int
    a: Matrix
    b: Matrix
    out: Matrix
    matrices: int


def may_round(is_double: bool) -> bool:
    """Whether one of NVIDIA's variables lowers the precision of a call that is not pedantic."""
    emulates = os.environ.get(f"CUBLAS_EMULATE_{'DOUBLE' if is_double else 'SINGLE'}_PRECISION", "0") != "0"
    return emulates or (not is_double and FORCED_TF32 is True)


def types_for(name: str) -> tuple[DataType, DataType, Compute]:
    """Return the first three fields of a `Gemm` of this format."""
    inputs, result, compute = _TYPES[name]
    return inputs, result, Compute.FP64_PEDANTIC if compute is Compute.FP64 and may_round(True) else compute

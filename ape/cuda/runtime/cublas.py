"""cuBLAS, through `nvmath.bindings`."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ape.cuda import INSTALL_HINT
from ape.cuda.runtime.device import Gpu
from ape.errors import ApeMemoryError, DeviceError
from ape.problem import Problem

# By the inputs' format, and the result's if it is narrow: their cudaDataTypes, the cublasComputeType, and the
# scalars' dtype. FP32 is pedantic: that costs no time, and neither NVIDIA_TF32_OVERRIDE nor
# CUBLAS_EMULATE_SINGLE_PRECISION reaches it.
_TYPES = {
    "float32": (0, 0, 69, np.float32),
    "float64": (1, 1, 70, np.float64),
    "complex64": (4, 4, 69, np.complex64),
    "complex128": (5, 5, 70, np.complex128),
    "fp16": (2, 0, 68, np.float32),
    "bf16": (14, 0, 68, np.float32),
    "tf32": (0, 0, 77, np.float32),
    "fp16 to fp16": (2, 2, 68, np.float32),
    "bf16 to bf16": (14, 14, 68, np.float32),
    "int8": (3, 10, 72, np.int32),
}
_FP64, _PEDANTIC_FP64 = 70, 71
_DEFAULT_ALGORITHM = -1
_NO_REDUCED_PRECISION_REDUCTION = 16
_ALLOCATION_FAILED = 3

MAX_DIMENSION = 2**31 - 1


@cache
def _bindings_or_reason() -> Any:
    try:
        from nvmath.bindings import cublas

        cublas.get_property(0)  # loads the library
    except (ImportError, RuntimeError, OSError) as error:
        return f"cuBLAS cannot be loaded through nvmath-python ({str(error).splitlines()[0]}): {INSTALL_HINT}"
    return cublas


def refusal() -> str | None:
    """Return why cuBLAS cannot be called, or None."""
    found = _bindings_or_reason()
    return found if isinstance(found, str) else None


def scratch_bytes(problem: Problem) -> int:
    """The workspace to give cuBLAS. With less than its advised 32 MiB, small products can take ten times as long."""
    return 64 << 10 if problem.low_workspace else 32 << 20


class Matrix(NamedTuple):
    """A row-major matrix, or the transpose of one. Distances are in elements."""

    transposed: bool
    leading: int
    batch_stride: int = 0


@dataclass(frozen=True)
class Gemm:
    """The fixed part of out = alpha * a @ b + beta * out."""

    format: str
    m: int
    n: int
    k: int
    a: Matrix
    b: Matrix
    out: Matrix
    matrices: int = 1

    def __call__(self, handle: int, a: int, b: int, out: int, alpha: float, beta: float) -> None:
        cublas = _bindings_or_reason()
        source, result, compute, scalar = _TYPES[self.format]
        if compute == _FP64 and os.environ.get("CUBLAS_EMULATE_DOUBLE_PRECISION", "0") != "0":
            compute = _PEDANTIC_FP64
        scalars = np.array((alpha, beta), scalar)
        at = scalars.__array_interface__["data"][0]
        # cuBLAS is column-major, so a row-major result is computed as its transpose.
        flip = self.out.transposed
        (x, left, rows), (y, right, columns) = ((b, self.b, self.n), (a, self.a, self.m))[:: -1 if flip else 1]
        head = (handle, left.transposed != flip, right.transposed != flip, rows, columns, self.k, at)
        tail = (at + scalars.itemsize, out, result, self.out.leading)
        if self.matrices == 1:
            cublas.gemm_ex(*head, x, source, left.leading, y, source, right.leading, *tail, compute, _DEFAULT_ALGORITHM)
        else:
            cublas.gemm_strided_batched_ex(
                *head,
                *(x, source, left.leading, left.batch_stride, y, source, right.leading, right.batch_stride),
                *(*tail, self.out.batch_stride, self.matrices, compute, _DEFAULT_ALGORITHM),
            )


_idle_handles: dict[Gpu, list[int]] = {}


@contextlib.contextmanager
def borrowed_handle(gpu: Gpu, stream: int, scratch: int, scratch_size: int) -> Iterator[int]:
    """A handle that no other thread is using. With a workspace of its own, each call repeats its bits."""
    cublas = _bindings_or_reason()
    idle = _idle_handles.setdefault(gpu, [])
    try:
        try:
            handle = idle.pop()
        except IndexError:
            with gpu.current():
                handle = cublas.create()
            cublas.set_math_mode(handle, _NO_REDUCED_PRECISION_REDUCTION)
        try:
            cublas.set_stream(handle, stream)
            cublas.set_workspace(handle, scratch, scratch_size)  # second, as setting the stream discards it
            yield handle
        finally:
            idle.append(handle)
    except cublas.cuBLASError as error:
        kind = ApeMemoryError if error.status == _ALLOCATION_FAILED else DeviceError
        raise kind(f"cuBLAS reported {error}.") from error

"""cuBLAS, through `nvmath.bindings`."""

import os
import struct
from array import array
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, NamedTuple

from ape.cuda import INSTALL_HINT
from ape.cuda.runtime.device import Gpu, with_room
from ape.errors import ApeMemoryError, DeviceError

# By the inputs' format, and the result's if it is narrow: their cudaDataTypes, and the cublasComputeType. FP32 is
# pedantic: that costs no time, and neither NVIDIA_TF32_OVERRIDE nor CUBLAS_EMULATE_SINGLE_PRECISION reaches it.
_TYPES = {
    "float32": ("R_32F", "R_32F", "32F_PEDANTIC"),
    "float64": ("R_64F", "R_64F", "64F"),
    "complex64": ("C_32F", "C_32F", "32F_PEDANTIC"),
    "complex128": ("C_64F", "C_64F", "64F"),
    "fp16": ("R_16F", "R_32F", "32F"),
    "bf16": ("R_16BF", "R_32F", "32F"),
    "tf32": ("R_32F", "R_32F", "32F_FAST_TF32"),
    "fp16 to fp16": ("R_16F", "R_16F", "32F"),
    "bf16 to bf16": ("R_16BF", "R_16BF", "32F"),
    "int8": ("R_8I", "R_32I", "32I"),
}
_SCALARS = {"32F": "f12x", "64F": "d8x", "32I": "i12x"}  # 16 bytes each, in which an imaginary part is zero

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


def scratch_bytes(low_workspace: bool) -> int:
    """The workspace to give cuBLAS. With less than its advised 32 MiB, small products can take ten times as long."""
    return 64 << 10 if low_workspace else 32 << 20


class Handle:
    """A context manager that gives the handle back, and turns cuBLAS's errors into ours."""

    def __init__(self, gpu: Gpu, idle: list["Handle"]) -> None:
        self.cublas, self._idle, self.scalars = _bindings_or_reason(), idle, array("B", bytes(32))
        self.alpha, self.beta = (self.scalars.buffer_info()[0] + offset for offset in (0, 16))
        try:
            with gpu.current():
                self.raw = self.cublas.create()
        except self.cublas.cuBLASError as error:
            raise self._ours(error) from error
        self.cublas.set_math_mode(self.raw, self.cublas.Math.DISALLOW_REDUCED_PRECISION_REDUCTION)

    def __enter__(self) -> "Handle":
        return self

    def __exit__(self, kind: type | None, error: Any, traceback: object) -> None:
        self._idle.append(self)
        if kind is self.cublas.cuBLASError:
            raise self._ours(error) from error

    def _ours(self, error: Any) -> Exception:
        kind = ApeMemoryError if error.status == self.cublas.Status.ALLOC_FAILED else DeviceError
        return kind(f"cuBLAS reported {error}.")


_idle_handles: dict[Gpu, list[Handle]] = {}


def borrow(gpu: Gpu, stream: int, scratch: int, scratch_size: int) -> Handle:
    """A handle that no other thread is using. With a workspace of its own, each call repeats its bits."""
    try:
        handle = _idle_handles[gpu].pop()
    except LookupError:
        handle = with_room(lambda: Handle(gpu, _idle_handles.setdefault(gpu, [])))
    handle.cublas.set_stream(handle.raw, stream)
    handle.cublas.set_workspace(handle.raw, scratch, scratch_size)  # second, as setting the stream discards it
    return handle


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

    @cached_property
    def _fixed(self) -> tuple[Any, ...]:
        """The arguments that come before alpha, and after each of the three addresses."""
        from nvmath import CudaDataType

        cublas, (source, result, compute) = _bindings_or_reason(), _TYPES[self.format]
        if compute == "64F" and os.environ.get("CUBLAS_EMULATE_DOUBLE_PRECISION", "0") != "0":
            compute += "_PEDANTIC"
        flip, is_batch = self.out.transposed, self.matrices > 1  # cuBLAS is column-major, and we are row-major
        (left, rows), (right, columns) = ((self.b, self.n), (self.a, self.m))[:: -1 if flip else 1]
        operations = (int(cublas.Operation.T if x.transposed != flip else cublas.Operation.N) for x in (left, right))
        after_left, after_right, after_out = (
            (int(CudaDataType[f"CUDA_{kind}"]), x.leading, *[x.batch_stride] * is_batch)
            for kind, x in ((source, left), (source, right), (result, self.out))
        )
        last = *[self.matrices] * is_batch, int(cublas.ComputeType[f"COMPUTE_{compute}"]), int(cublas.GemmAlgo.DEFAULT)
        function = cublas.gemm_strided_batched_ex if is_batch else cublas.gemm_ex
        pack = struct.Struct("=" + 2 * _SCALARS[compute[:3]]).pack_into
        return function, pack, (*operations, rows, columns, self.k), after_left, after_right, after_out + last

    def queue(self, handle: Handle, a: int, b: int, out: int, alpha: float, beta: float) -> None:
        function, pack, head, after_left, after_right, after_out = self._fixed
        pack(handle.scalars, 0, alpha, beta)
        left, right = (a, b) if self.out.transposed else (b, a)
        function(handle.raw, *head, handle.alpha, left, *after_left, right, *after_right, handle.beta, out, *after_out)

"""cuBLAS, through `nvmath.bindings`."""

import os
import struct
from array import array
from dataclasses import dataclass
from enum import IntEnum
from functools import cache, cached_property
from typing import Any, NamedTuple

from ape.cuda import INSTALL_HINT
from ape.cuda.runtime.device import Gpu, with_room
from ape.errors import ApeMemoryError, DeviceError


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

# Of alpha and beta, if they are not floats. Each takes 16 bytes, in which an imaginary part is zero.
_SCALARS = {Compute.FP64: "d8x", Compute.FP64_PEDANTIC: "d8x", Compute.INT32: "i12x"}
_DEFAULT_ALGO = -1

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

    @cached_property
    def _fixed(self) -> tuple[Any, ...]:
        """The function, the scalars' packing, and the arguments that come before alpha and after each address."""
        cublas, flip, is_batch = _bindings_or_reason(), self.out.transposed, self.matrices > 1
        # cuBLAS is column-major, and we are row-major.
        left, right, rows, columns = (self.a, self.b, self.m, self.n) if flip else (self.b, self.a, self.n, self.m)
        head = int(left.transposed != flip), int(right.transposed != flip), rows, columns, self.k
        after_left, after_right, after_out = (
            (int(kind), x.leading, x.batch_stride) if is_batch else (int(kind), x.leading)
            for kind, x in ((self.input_type, left), (self.input_type, right), (self.result_type, self.out))
        )
        last = *([self.matrices] if is_batch else ()), int(self.compute), _DEFAULT_ALGO
        function = cublas.gemm_strided_batched_ex if is_batch else cublas.gemm_ex
        pack = struct.Struct("=" + 2 * _SCALARS.get(self.compute, "f12x")).pack_into
        return (
            function,
            pack,
            int if self.compute is Compute.INT32 else float,
            head,
            after_left,
            after_right,
            after_out + last,
        )

    def queue(self, handle: Handle, a: int, b: int, out: int, alpha: float, beta: float) -> None:
        function, pack, scalar, head, after_left, after_right, after_out = self._fixed
        pack(handle.scalars, 0, scalar(alpha), scalar(beta))
        left, right = (a, b) if self.out.transposed else (b, a)
        function(handle.raw, *head, handle.alpha, left, *after_left, right, *after_right, handle.beta, out, *after_out)


def types_for(name: str) -> tuple[DataType, DataType, Compute]:
    """Return the first three fields of a `Gemm` of this format."""
    inputs, result, compute = _TYPES[name]
    is_emulated = compute is Compute.FP64 and os.environ.get("CUBLAS_EMULATE_DOUBLE_PRECISION", "0") != "0"
    return inputs, result, Compute.FP64_PEDANTIC if is_emulated else compute

"""What ape needs from NumPy, CuPy and PyTorch. A framework is imported only once one of its arrays has arrived."""

import sys
from abc import ABC, abstractmethod
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ape.arrays.geometry import HOST, Geometry
from ape.errors import ApeTypeError, ApeValueError, UnavailableError
from ape.formats import BFLOAT16

_DLPACK_HOST = (1, 3)  # kDLCPU, kDLCUDAHost
_DLPACK_CUDA = (2, 13)  # kDLCUDA, kDLCUDAManaged


class View(NamedTuple):
    array: Any  # keeps the memory alive
    framework: "Framework"
    address: int
    geometry: Geometry
    foreign: Any = None  # the caller's own object, if `array` is a DLPack view of it


class Framework(ABC):
    memory_errors: tuple[type[BaseException], ...] = (MemoryError,)

    # Whether memory freed during a graph capture stays reserved for the graph's replays.
    reserves_for_graphs = False

    @abstractmethod
    def view(self, x: Any, name: str, written: bool) -> View:
        """Describe the argument called `name`, or say why it cannot be read or written."""

    @abstractmethod
    def empty(self, geometry: Geometry) -> tuple[Any, int]:
        """Return a new array with these strides, which leave no gaps, and its address."""

    def workspace(self, n_bytes: int, device: int) -> tuple[Any, int]:
        """Return the owner and the address of scratch memory that is safe to drop once the work is queued."""
        return self.empty(Geometry.dense((n_bytes,), np.dtype(np.uint8), device))

    def stream(self, device: int) -> int:
        """The caller's current CUDA stream."""
        return 0

    def scalar(self, array: Any) -> Any:
        """What the framework's own matmul makes of a result with no axes."""
        return array

    def mark_written(self, array: Any) -> None:  # noqa: B027
        """Tell the framework that ape has stored a result in the memory of `array`."""


class _NumPy(Framework):
    def view(self, x: Any, name: str, written: bool) -> View:
        if type(x) is not np.ndarray and isinstance(x, np.ma.MaskedArray):
            raise ApeTypeError(f"`{name}` is a masked array, and its mask would be ignored. Pass {name}.filled(0).")
        if written and not x.flags.writeable:
            raise ApeValueError(f"`{name}` is read-only, and the result must be written to it.")
        if not written and not x.dtype.isnative:
            x = x.astype(x.dtype.newbyteorder("="))
        return View(x, self, x.ctypes.data, Geometry(x.shape, x.strides, x.dtype, HOST))

    def empty(self, geometry: Geometry) -> tuple[Any, int]:
        array = np.ndarray(geometry.shape, geometry.dtype, strides=geometry.strides)
        return array, array.ctypes.data

    def scalar(self, array: Any) -> Any:
        return array[()]


class _CuPy(Framework):
    def __init__(self) -> None:
        import cupy

        self._cupy = cupy

    def view(self, x: Any, name: str, written: bool) -> View:
        data, dtype = x.data, x.dtype
        address = data.ptr
        if address % dtype.itemsize:
            raise ApeValueError(f"`{name}` is not aligned to its {dtype} elements. Pass a copy.")
        return View(x, self, address, Geometry(x.shape, x.strides, dtype, data.device_id))

    def empty(self, geometry: Geometry) -> tuple[Any, int]:
        array = self._cupy.ndarray(geometry.shape, geometry.dtype)
        if array.strides != geometry.strides and array.size:
            array = self._cupy.ndarray(geometry.shape, geometry.dtype, array.data, geometry.strides)
        return array, array.data.ptr

    def workspace(self, n_bytes: int, device: int) -> tuple[Any, int]:
        memory = self._cupy.cuda.alloc(n_bytes)
        return memory, memory.ptr

    def stream(self, device: int) -> int:
        return self._cupy.cuda.get_current_stream(device).ptr  # type: ignore[no-any-return]


class _Torch(Framework):
    reserves_for_graphs = True

    def __init__(self) -> None:
        import torch

        self._torch = torch
        self._unpack_dual = torch.autograd.forward_ad.unpack_dual
        self.memory_errors = (MemoryError, torch.cuda.OutOfMemoryError)
        names = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64 complex64 complex128"
        self._to_numpy = {getattr(torch, name): np.dtype(name) for name in names.split() if hasattr(torch, name)}
        self._to_numpy[torch.bfloat16] = BFLOAT16
        self._from_numpy = {ours: theirs for theirs, ours in self._to_numpy.items()}
        # The private form, which PyTorch's own compiler calls, builds no Stream object.
        self._raw_stream = getattr(torch._C, "_cuda_getCurrentRawStream", None)

    def view(self, x: Any, name: str, written: bool) -> View:
        if (x.requires_grad and self._torch.is_grad_enabled()) or (
            self._torch._C._is_fwd_grad_enabled() and self._unpack_dual(x).tangent is not None
        ):
            raise ApeTypeError(
                f"`{name}` requires a gradient, which this function would not record: autograd belongs to ape.torch. "
                f"Pass {name}.detach(), or call under torch.no_grad()."
            )
        if not (x.is_cuda or x.is_cpu):
            raise ApeValueError(f"`{name}` is on the device '{x.device}', and ape runs on CPUs and CUDA GPUs.")
        dtype = self._to_numpy.get(x.dtype)
        if dtype is None:
            raise ApeTypeError(f"`{name}` is {x.dtype}, which ape does not multiply.")
        if not written and x.is_neg():
            x = x.resolve_neg()
        if not written and dtype.kind == "c":
            x = x.resolve_conj()
        try:
            address, shape, itemsize = x.data_ptr(), tuple(x.shape), dtype.itemsize
            strides = tuple([stride * itemsize for stride in x.stride()])
        except RuntimeError as error:
            raise ApeTypeError(f"`{name}` is not a dense tensor with memory of its own: {error}") from None
        if not address and 0 not in shape:
            raise ApeTypeError(f"`{name}` is a {type(x).__name__} with no memory of its own. Pass a plain tensor.")
        return View(x, self, address, Geometry(shape, strides, dtype, x.get_device()))

    def empty(self, geometry: Geometry) -> tuple[Any, int]:
        dtype, itemsize = self._from_numpy[geometry.dtype], geometry.dtype.itemsize
        strides = [stride // itemsize or 1 for stride in geometry.strides]
        if geometry.device != HOST:
            tensor = self._torch.empty_strided(geometry.shape, strides, dtype=dtype, device=geometry.device)
        else:
            try:
                tensor = self._torch.empty_strided(geometry.shape, strides, dtype=dtype, device="cpu")
            except RuntimeError as error:  # how its host allocator reports running out
                raise MemoryError(str(error)) from error
        return tensor, tensor.data_ptr()

    def stream(self, device: int) -> int:
        if self._raw_stream:
            return self._raw_stream(device)  # type: ignore[no-any-return]
        return int(self._torch.cuda.current_stream(device).cuda_stream)

    def mark_written(self, array: Any) -> None:
        if array.is_neg():  # the tensor shows the negative of its memory
            array.neg_()
        if array.is_conj():
            array.conj().conj_physical_()
        if not array.is_inference():  # so that autograd notices if it had saved the old values
            self._torch.autograd.graph.increment_version(array)


@cache
def _instance(kind: type[Framework]) -> Framework:
    return kind()


_BY_TYPE: dict[type, Framework] = {}


def view_of(x: Any, name: str, written: bool = False) -> View:
    """Describe the argument called `name`. An unknown kind of array is seen through DLPack, as NumPy's or CuPy's."""
    framework = _BY_TYPE.get(type(x)) or _recognise(type(x))
    if framework is None:
        return view_of(_from_dlpack(x, name, written), name, written)._replace(foreign=x)
    return framework.view(x, name, written)


def _recognise(kind: type) -> Framework | None:
    known = (("numpy", "ndarray", _NumPy), ("cupy", "ndarray", _CuPy), ("torch", "Tensor", _Torch))
    for module, base, framework in known:
        if issubclass(kind, getattr(sys.modules.get(module), base, ())):
            return _BY_TYPE.setdefault(kind, _instance(framework))
    return None


def _from_dlpack(x: Any, name: str, written: bool) -> Any:
    if isinstance(x, np.generic):
        return np.asarray(x)
    jax: Any = sys.modules.get("jax")
    is_jax = jax is not None and isinstance(x, jax.Array)
    if is_jax and isinstance(x, jax.core.Tracer):
        raise ApeTypeError(f"`{name}` is a JAX tracer, which has no values. Call ape outside jax.jit, grad and vmap.")
    if is_jax and written:  # CuPy would not notice
        raise ApeValueError(f"`{name}` is a JAX array, and those are immutable. Use the array that ape returns.")
    if not hasattr(x, "__dlpack_device__"):
        raise ApeTypeError(f"`{name}` must be a NumPy, CuPy, PyTorch or DLPack array, not {type(x).__name__}.")
    device_type = x.__dlpack_device__()[0]
    if device_type in _DLPACK_HOST:
        convert: Any = np.asarray if is_jax else np.from_dlpack  # NumPy's DLPack has no bfloat16
    elif device_type in _DLPACK_CUDA:
        try:
            from cupy import from_dlpack as convert  # type: ignore[no-redef]
        except ImportError:
            raise UnavailableError(
                f"`{name}` is a GPU array that ape reads through CuPy. Install ape-blas with its cu13 or cu12 extra."
            ) from None
    else:
        raise ApeValueError(f"`{name}` is on DLPack device type {device_type}, and ape runs on CPUs and CUDA GPUs.")
    try:
        return convert(x)
    except (BufferError, RuntimeError, TypeError) as error:
        raise ApeTypeError(f"`{name}` cannot be read through DLPack: {error}") from error

"""An array of an unknown kind, seen through DLPack as NumPy's or CuPy's."""

import ctypes
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from ape.errors import ApeTypeError, ApeValueError, UnavailableError

_HOST = (1, 3)  # kDLCPU, kDLCUDAHost
_CUDA = (2, 13)  # kDLCUDA, kDLCUDAManaged
_READ_ONLY, _IS_COPIED = 1, 2
_VERSIONED = b"dltensor_versioned"
_FLAGS_OFFSET = 24  # in DLManagedTensorVersioned: after the version, the context and the deleter

_is_capsule = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_IsValid", ctypes.pythonapi)
)
_contents = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _FlagRecorder:
    """A wrapper that passes an array's export on, and keeps its flags, which CuPy ignores."""

    def __init__(self, x: Any) -> None:
        self._x, self.flags = x, 0

    def __dlpack_device__(self) -> Any:
        return self._x.__dlpack_device__()

    def __dlpack__(self, **options: object) -> object:
        capsule = self._x.__dlpack__(**options)
        if _is_capsule(capsule, _VERSIONED):
            self.flags = ctypes.c_uint64.from_address(_contents(capsule, _VERSIONED) + _FLAGS_OFFSET).value
        return capsule


def imported(x: Any, name: str, written: bool) -> tuple[Any, bool]:
    """Return a NumPy or CuPy array with the values of `x`, and whether its memory is a temporary copy."""
    is_jax = isinstance(x, getattr(sys.modules.get("jax"), "Array", ()))
    _refuse_what_is_no_array(x, name, is_jax)
    if written and (is_jax or isinstance(x, np.generic)):
        kind = "JAX array" if is_jax else "NumPy scalar"
        raise ApeValueError(f"`{name}` is a {kind}, and those are immutable. Use the array that ape returns.")
    if isinstance(x, np.generic):
        return np.asarray(x), False
    try:
        device_type = x.__dlpack_device__()[0]
        convert = _importer(device_type, name, is_jax)
        if is_jax and device_type in _CUDA:  # JAX cannot donate an array while ape holds on to its export
            with sys.modules["jax"].ensure_compile_time_eval():
                return convert(x.copy()), True
        return _in_place(x, name, convert) if written else convert(x), False
    except UnavailableError:
        raise
    except (BufferError, RuntimeError, TypeError) as error:
        raise ApeTypeError(f"`{name}` cannot be read through DLPack: {error}") from error


def _refuse_what_is_no_array(x: Any, name: str, is_jax: bool) -> None:
    if is_jax and isinstance(x, sys.modules["jax"].core.Tracer):
        raise ApeTypeError(f"`{name}` is a JAX tracer, which has no values. Call ape.jax, or leave jax.jit first.")
    if is_jax and x.is_deleted():
        raise ApeValueError(f"`{name}` is a JAX array that has been deleted or donated.")
    if isinstance(x, getattr(sys.modules.get("torch.fx"), "Proxy", ())):
        raise ApeTypeError(f"`{name}` is a proxy of torch.fx, which has no values. Wrap a call of ape.torch instead.")
    # A wrapper with units forwards every attribute to its bare values, the export included.
    is_wrapper = hasattr(type(x), "__array_ufunc__") and not hasattr(type(x), "__dlpack_device__")
    if not isinstance(x, np.generic) and (is_wrapper or not hasattr(x, "__dlpack_device__")):
        raise ApeTypeError(f"`{name}` must be a NumPy, CuPy, PyTorch or DLPack array, not {type(x).__name__}.")


def _importer(device_type: int, name: str, is_jax: bool) -> Callable[[Any], Any]:
    if device_type in _HOST:
        return np.asarray if is_jax else np.from_dlpack  # NumPy's DLPack has no bfloat16
    if device_type not in _CUDA:
        raise ApeValueError(f"`{name}` is on DLPack device type {device_type}, and ape runs on CPUs and CUDA GPUs.")
    try:
        from cupy import from_dlpack
    except ImportError:
        raise UnavailableError(
            f"`{name}` is a GPU array that ape reads through CuPy. Install ape-blas with its cu13 or cu12 extra."
        ) from None
    return from_dlpack  # type: ignore[no-any-return]


def _in_place(x: Any, name: str, convert: Callable[[Any], Any]) -> Any:
    """Import `x` for writing. Not every exporter says that it has copied, so compare the addresses of two exports."""
    export = _FlagRecorder(x)
    first, second = convert(export), convert(export)
    if export.flags & _READ_ONLY:
        raise ApeValueError(f"`{name}` is read-only, and the result must be written to it.")
    addresses = {y.ctypes.data if isinstance(y, np.ndarray) else y.data.ptr for y in (first, second)}
    if export.flags & _IS_COPIED or (first.size and len(addresses) > 1):
        raise ApeValueError(
            f"`{name}` exports a copy of itself, so the result would not reach it. Use the array that ape returns."
        )
    return first

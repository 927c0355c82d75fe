"""PyTorch's tensors."""

from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch.autograd import forward_ad

from ape.arrays.framework import Allocator, Framework, Matcher, View, refuse_own_arithmetic
from ape.arrays.geometry import HOST, Geometry
from ape.arrays.torch_private import PrivateNames
from ape.errors import ApeTypeError, ApeValueError
from ape.formats import BFLOAT16

_NAMES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64 complex64 complex128"
_TO_NUMPY = {torch.bfloat16: BFLOAT16} | {getattr(torch, name): np.dtype(name) for name in _NAMES.split()}
_FROM_NUMPY = {ours: theirs for theirs, ours in _TO_NUMPY.items()}

private = PrivateNames()


def is_traced() -> bool:
    """Whether a tracer is recording PyTorch's operators, or faking them. Either would miss a write to raw memory."""
    # torch.jit records an autograd.Function whole. Outside inference mode, forward mode is off only inside one.
    if private.is_jit_tracing():
        return bool(private.is_forward_grad_enabled() or torch.is_inference_mode_enabled())
    if not (private.count_dispatch_modes() or private.count_function_modes()):
        return False
    return private.has_a_tracing_mode()


def _needs_a_gradient(x: Any) -> bool:
    if x.requires_grad and torch.is_grad_enabled():
        return True
    return private.is_forward_grad_enabled() and forward_ad.unpack_dual(x).tangent is not None


def _unrecorded(x: Any, name: str) -> Any:
    """Return the tensor that holds the values, or raise if a tracer, autograd or a subclass must see the call."""
    if is_traced():
        raise ApeTypeError(
            f"`{name}` is being traced, and the trace would miss this function's work. Call ape.torch, whose "
            "functions are PyTorch operators."
        )
    if _needs_a_gradient(x):
        raise ApeTypeError(
            f"`{name}` requires a gradient, which this function would not record: autograd belongs to ape.torch. "
            f"Pass {name}.detach(), or call under torch.no_grad()."
        )
    if type(x) is not torch.Tensor:
        if private.is_awaited(x):
            return x.wait()
        if private.are_function_hooks_on():  # or else the subclass's hook has had its turn, and has passed the call on
            refuse_own_arithmetic(x, torch.Tensor, name)
    return x


def _located(x: Any, name: str, dtype: np.dtype) -> tuple[int, Geometry]:
    """Return the tensor's address and geometry, or raise unless its storage holds every element."""
    try:
        address, shape = x.data_ptr(), tuple(map(int, x.shape))
        strides = tuple([step * dtype.itemsize for step in x.stride()])
        offset, held = x.storage_offset() * dtype.itemsize, x.untyped_storage().nbytes()
    except RuntimeError as error:
        raise ApeTypeError(f"`{name}` is not a dense tensor with memory of its own: {error}") from None
    geometry = Geometry(shape, strides, dtype, x.get_device())
    if 0 not in shape:
        if (needed := offset + geometry.extent()[1]) > held:
            raise ApeValueError(
                f"`{name}` reaches {needed} bytes into a storage of {held}, which has been freed or shrunk. "
                "A sharded parameter must be gathered first."
            )
        if address in (0, offset):
            raise ApeTypeError(f"`{name}` is a {type(x).__name__} with no memory of its own. Pass a plain tensor.")
    return address, geometry


@lru_cache(maxsize=16)
def _allocates_from_a_private_pool(capture: int, device: int) -> bool:
    """Whether PyTorch allocates from a graph's own pool, as it does only in the captures that it began itself."""
    probe = torch.empty(1, device=device)
    try:
        segments = torch.cuda.memory_snapshot()
    except RuntimeError:  # another allocator is in use
        return False
    return any(any(x["segment_pool_id"]) for x in segments if 0 <= probe.data_ptr() - x["address"] < x["total_size"])


class Torch(Framework):
    library = torch
    memory_errors = (MemoryError, torch.cuda.OutOfMemoryError)

    def __init__(self, is_below_autograd: bool) -> None:
        self.is_below_autograd = is_below_autograd  # in an operator's kernel, past autograd, tracers and subclasses

    def view(self, x: Any, name: str, written: bool) -> View:
        if not self.is_below_autograd:
            x = _unrecorded(x, name)
        if not (x.is_cuda or x.is_cpu):
            raise ApeValueError(f"`{name}` is on the device '{x.device}', and ape runs on CPUs and CUDA GPUs.")
        dtype = _TO_NUMPY.get(x.dtype)
        if dtype is None:
            raise ApeTypeError(f"`{name}` is {x.dtype}, which ape does not multiply.")
        is_lazy = x.is_neg() or x.is_conj()
        if private.is_zero_tensor(x):  # autograd makes these, with no memory behind them
            if written:
                raise ApeValueError(f"`{name}` is an immutable tensor of zeros, and the result must be written to it.")
            x, is_lazy = torch.zeros((), dtype=x.dtype, device=x.device).expand(x.shape), True
        address, geometry = _located(x, name, dtype)
        if is_lazy and not written:
            x = x.resolve_neg().resolve_conj()
            address, geometry = _located(x, name, dtype)
        return View(x, self, address, geometry, is_lazy=is_lazy)

    def matcher(self, x: View) -> Matcher | None:
        """Dynamo's guard compares type, geometry, device, `requires_grad` and lazy states at once, and sees tracers."""
        count_modes = private.count_dispatch_modes  # the guard does not see dispatch modes
        if count_modes() or private.is_jit_tracing():
            return None
        is_alike = private.TensorGuards(x.array, dynamic_dims_sizes=None, dynamic_dims_strides=None).check
        span, requires_grad, is_watched = x.geometry.extent()[1], x.array.requires_grad, not self.is_below_autograd
        is_in_forward_mode = private.is_in_forward_mode

        def match(y: Any) -> int:
            if not is_alike(y) or count_modes():
                return 0
            if is_watched and (is_in_forward_mode() or (requires_grad and torch.is_grad_enabled())):
                return 0
            storage, address = y.untyped_storage(), y.data_ptr()
            return address if address + span <= storage.data_ptr() + storage.nbytes() else 0

        return match

    def allocator(self, geometry: Geometry) -> Allocator:
        shape, dtype, device = geometry.shape, _FROM_NUMPY[geometry.dtype], geometry.device
        strides = tuple(stride // geometry.dtype.itemsize or 1 for stride in geometry.strides)

        def on_the_host() -> tuple[Any, int]:
            try:
                tensor = torch.empty_strided(shape, strides, dtype=dtype, device="cpu")
            except RuntimeError as error:  # PyTorch's host allocator raises this when memory runs out
                raise MemoryError(str(error)) from error
            return tensor, tensor.data_ptr()

        def on_the_gpu() -> tuple[Any, int]:
            if private.current_device() == device:
                tensor = private.empty_on_the_gpu(shape, strides, dtype)
            else:
                tensor = torch.empty_strided(shape, strides, dtype=dtype, device=device)
            return tensor, tensor.data_ptr()

        return on_the_host if device == HOST else on_the_gpu

    def window(self, x: View, geometry: Geometry) -> Any:
        strides = [stride // geometry.dtype.itemsize for stride in geometry.strides]
        return x.array.new_empty(0).set_(x.array.untyped_storage(), x.array.storage_offset(), geometry.shape, strides)

    def arange(self, count: int, device: int) -> Any:
        return torch.arange(count, device="cpu" if device == HOST else device)

    def stream(self, device: int) -> int:
        return private.raw_stream(device)  # type: ignore[no-any-return]

    def reserves_for(self, capture: int, device: int) -> bool:
        return _allocates_from_a_private_pool(capture, device)

    def release_cached_memory(self) -> None:
        if torch.cuda.is_initialized() and not torch.cuda.is_current_stream_capturing():
            torch.cuda.empty_cache()

    def mark_written(self, array: Any) -> None:
        if array.is_neg():  # the tensor shows the negative of its memory
            array.neg_()
        if array.is_conj():
            array.conj().conj_physical_()
        if not (self.is_below_autograd or array.is_inference()):
            torch.autograd.graph.increment_version(array)  # so that autograd notices if it had saved the old values


FRAMEWORK, IN_A_KERNEL = Torch(is_below_autograd=False), Torch(is_below_autograd=True)

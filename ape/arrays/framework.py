"""What ape needs from a framework, and what it knows about one of its arrays."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ape.arrays.geometry import Geometry
from ape.arrays.torch_private import SWITCHED_OFF
from ape.errors import ApeTypeError

_HOOKS = [
    f"__{x}__" for x in ("array_ufunc", "array_function", "torch_function", "torch_dispatch", "matmul", "rmatmul")
]


class View(NamedTuple):
    array: Any  # keeps the memory alive
    framework: "Framework"
    address: int
    geometry: Geometry
    foreign: Any = None  # the caller's own object, if `array` is a DLPack view of it
    is_lazy: bool = False  # whether its framework copies it before ape reads it, or converts what ape writes
    made: Any = None  # for a prepared operand on a GPU, the event that marks when it is ready


# Given an array, returns its address if it is like the one that the matcher was made from, and else 0.
Matcher = Callable[[Any], int]

# Returns a new array, or the owner of new memory, and its address.
Allocator = Callable[[], tuple[Any, int]]


class Framework(ABC):
    library: Any  # the framework's module
    memory_errors: tuple[type[BaseException], ...] = (MemoryError,)

    @abstractmethod
    def view(self, x: Any, name: str, written: bool) -> View:
        """Describe the argument called `name`, or say why it cannot be read or written."""

    def matcher(self, x: View) -> Matcher | None:
        """Return a quick test that `view` would describe another array as it did `x`, or None if there is no test."""
        return None

    @abstractmethod
    def allocator(self, geometry: Geometry) -> Allocator:
        """Return an allocator of arrays with this geometry, which has no gaps. It needs its GPU's context current."""

    def empty(self, geometry: Geometry) -> View:
        array, address = self.allocator(geometry)()
        return View(array, self, address, geometry)

    def scratch(self, n_bytes: int, device: int) -> Allocator:
        """Return an allocator of workspace, which is safe to drop once the work is queued."""
        return self.allocator(Geometry.dense((n_bytes,), np.dtype(np.uint8), device))

    @abstractmethod
    def window(self, x: View, geometry: Geometry) -> Any:
        """An array of this framework with another geometry, which starts where `x` does."""

    def arange(self, count: int, device: int) -> Any:
        return self.library.arange(count, dtype=np.int64)

    def device(self, device: int) -> contextlib.AbstractContextManager[object]:
        """A block in which the framework's own functions can work on this device's arrays."""
        return contextlib.nullcontext()

    def stream(self, device: int) -> int:
        """The caller's current CUDA stream."""
        return 0

    def reserves_for(self, capture: int, device: int) -> bool:
        """Whether memory freed during this capture of the current stream stays reserved for the graph's replays."""
        return False

    def release_cached_memory(self) -> None:  # noqa: B027
        """Give the driver back the GPU memory that the framework holds and does not use."""

    def scalar(self, array: Any) -> Any:
        """What the framework's own matmul makes of a result with no axes."""
        return array

    def mark_written(self, array: Any) -> None:  # noqa: B027
        """Tell the framework that ape has stored a result in the memory of `array`."""


def refuse_own_arithmetic(x: Any, base: type, name: str) -> None:
    """Refuse a subclass that redefines products, as arrays with units do: ape would see its bare values."""
    for hook in _HOOKS:
        owner = next((kind for kind in type(x).__mro__ if hook in vars(kind)), base)
        is_switched_off = getattr(getattr(owner, hook, None), "__name__", "").startswith(SWITCHED_OFF)
        if owner not in base.__mro__ and not is_switched_off:
            raise ApeTypeError(
                f"`{name}` is a {type(x).__name__}, whose own {hook} gives its values a meaning that ape would "
                f"ignore. Pass the plain {base.__name__} that holds them, and wrap the result yourself."
            )

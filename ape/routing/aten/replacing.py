"""Replacing one of aten's kernels, which another library may replace too, earlier or later."""

import threading
import warnings
from collections import deque
from collections.abc import Callable
from typing import Any

from ape.arrays.of_torch import private
from ape.routing.aten.kernels import AtenKernel

LOCK = threading.RLock()

_held: deque[Any] = deque(maxlen=1 << 14)  # so that a kernel outlives its removal, if a thread is still inside it


def _current(name: str, key: str) -> Any:
    return private.get_kernel(f"aten::{name}", key)


def is_apes(name: str, key: str) -> bool:
    """Whether the topmost kernel is ape's."""
    return private.is_registered_by_ape(_current(name, key))


def registered(name: str, key: str) -> None:
    """Do what must follow the registration of a kernel."""
    _held.append(_current(name, key))
    private.forget_dispatch(name)


class Replacement:
    """ape's kernel for one operator and one dispatch key. `make` makes it from the kernel that is there now."""

    def __init__(self, name: str, key: str, make: Callable[[AtenKernel], AtenKernel]) -> None:
        self.name, self.key, self._library = name, key, None
        self._replaced = _current(name, key)
        original = self._replaced.call_boxed if private.is_built_in(self._replaced) else self._call_another_librarys
        self.kernel = private.unseen_by_dynamo(make(original))

    def register(self) -> None:
        with warnings.catch_warnings(action="ignore"):  # that a kernel is overridden
            self._library = private.register(self.name, self.key, self.kernel, self.key not in ("CPU", "CUDA"))
        registered(self.name, self.key)

    def is_alone(self) -> bool:
        """Whether no other library's kernel lies under it or over it."""
        return private.is_built_in(self._replaced) and is_apes(self.name, self.key)

    def remove(self) -> bool:
        """Return whether it is gone. It stays while another library's kernel lies over it, since that may call it."""
        if self._library is not None and is_apes(self.name, self.key):
            self._library.reset()
            self._library = None
            private.forget_dispatch(self.name)
        return self._library is None

    def _call_another_librarys(self, *args: Any, **kwargs: Any) -> Any:
        replaced = self._replaced
        try:
            return replaced.call_boxed(*args, **kwargs)
        except RuntimeError as error:
            if not private.says_removed(error):
                raise
        with LOCK:  # PyTorch shows only the topmost kernel, so ape's must make way to see what now lies under it
            was_registered = self._library is not None
            if self._replaced is replaced and self.remove():
                self._replaced = _current(self.name, self.key)
                if was_registered:
                    self.register()
        return self._replaced.call_boxed(*args, **kwargs)

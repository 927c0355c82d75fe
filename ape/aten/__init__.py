"""The adapter for PyTorch: it replaces aten's kernels, below autograd, where every caller arrives.

It is apart from `ape.torch`, because that imports the compiler, which takes seconds.

products, convolutions   the kernels, each of which runs a call through ape or hands it to the kernel that it replaced
solvers                  the same for Cholesky, LU and substitution
attention, fused_attention   the same for attention, whose passes and derivatives are in `attending`
unrouted                 kernels that only count, so that the report is complete
deciding                 from the verdict, the flags and the scope to one or the other
scopes                   the blocks of `ape.torch.precision`, and how gradients find theirs
flags                    what PyTorch's flags allow in place of FP32
"""

import threading
import warnings
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any

import torch

from ape.arrays.of_torch import private
from ape.aten import attention, convolutions, fused_attention, products, scopes, solvers, unrouted
from ape.aten.deciding import Kernel, Maker

_MAKERS: Mapping[str, Maker] = {
    name: maker
    for x in (products, convolutions, fused_attention, solvers, unrouted)
    for name, maker in x.KERNELS.items()
}
_COMPOSITES = {attention.COMPOSITE: attention.above_autograd, solvers.COMPOSITE: solvers.above_autograd}
_BACKENDS = ("CPU", "CUDA") if torch.backends.cuda.is_built() else ("CPU",)

_lock = threading.RLock()
_libraries: dict[str, Any] = {}  # by purpose. A library takes its kernels with it.
_kernels: dict[tuple[str, str], Kernel] = {}  # ours, by operator and backend
_held: deque[Kernel | None] = deque(maxlen=1 << 14)  # so that one outlives its removal, if a thread is still inside it


def install() -> None:
    """Replace the backends' kernels."""

    def kernel_for(name: str, backend: str, original: Kernel) -> Kernel:
        keys = private.DispatchKeySet(getattr(private.DispatchKey, backend))
        _kernels[name, backend] = kernel = _MAKERS[name](original, keys, backend == "CUDA")
        return kernel

    def composite_for(name: str, backend: str, original: Kernel) -> Kernel:
        return _COMPOSITES[name](original, getattr(private.DispatchKey, backend))

    with _lock:
        _replace("backends", "", tuple(_MAKERS), kernel_for)
        if library := _replace("composites", "Autograd", tuple(_COMPOSITES), composite_for):
            kernel = attention.below_autograd(tuple(getattr(private.DispatchKey, x) for x in _BACKENDS))
            library.impl(attention.COMPOSITE, private.unseen_by_dynamo(kernel), "BackendSelect", with_keyset=True)
            _held.append(_kernel(attention.COMPOSITE, "BackendSelect"))


def install_for_scopes() -> None:
    """Autograd's too, so that the nodes that it makes remember their scope."""

    def kernel_for(name: str, backend: str, original: Kernel) -> Kernel:
        below = _kernels[name, backend] if name in scopes.FREQUENT else None
        return scopes.marking(original, below, getattr(private.DispatchKey, backend))

    with _lock:
        install()
        if _replace("scopes", "Autograd", scopes.DIFFERENTIABLE, kernel_for):
            scopes.follow_functions()


def remove() -> None:
    """Give PyTorch its kernels back, unless a scope is open or has gradients still to come."""
    with _lock:
        if _libraries and not scopes.LIVE:
            _libraries.clear()
            _kernels.clear()
            scopes.forget()
            for name in (*_MAKERS, *_COMPOSITES, *scopes.DIFFERENTIABLE):
                private.forget_dispatch(name)


def _replace(purpose: str, layer: str, names: tuple[str, ...], kernel_for: Callable[[str, str, Kernel], Kernel]) -> Any:
    """Return the library, if it is new."""
    with _lock:
        if purpose in _libraries:
            return None
        private.require()
        library = torch.library.Library("aten", "IMPL")
        with warnings.catch_warnings(action="ignore"):  # that a kernel is overridden
            for backend in _BACKENDS:
                for name in names:
                    if original := _kernel(name, layer + backend):
                        kernel = private.unseen_by_dynamo(kernel_for(name, backend, original))
                        library.impl(name, kernel, layer + backend, with_keyset=bool(layer), allow_override=True)
                        _held.append(_kernel(name, layer + backend))
        _libraries[purpose] = library
        return library


def _kernel(name: str, key: str) -> Kernel | None:
    """Whatever is there now, which may be another library's."""
    try:
        return torch.library.get_kernel(f"aten::{name}", key).call_boxed  # type: ignore[no-any-return]
    except (AttributeError, RuntimeError):  # this release or this backend has no such operator
        return None

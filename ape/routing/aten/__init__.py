"""The adapter for PyTorch: it replaces aten's kernels, below autograd, where every caller arrives.

It is apart from `ape.torch`, because that imports the compiler, which takes seconds.

products, convolutions, solvers   kernels that run a call through ape, or hand it to the kernel that they replaced
decompositions                    such kernels for the SVD, QR and least squares
gate                              kernels in C over some of those, so that a call that is left never enters Python
attention, fused_attention        such kernels for attention
attention_passes                  its two passes, and their derivatives
checkpoints                       which calls of attention ape took, for their recomputation
recurrent                         kernels that count recurrent layers, and keep TF32 out of those in a scope
unrouted                          kernels that keep TF32 out of the other operators in a scope
kernels, flags                    what all those share, and what PyTorch's flags allow in place of FP32
scopes, marking                   the blocks of `ape.torch.precision`, and how autograd's nodes come to remember theirs
replacing                         how one kernel is replaced
"""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import torch

from ape.algos import AUTOMATIC, ROUGH, Algo
from ape.arrays.of_torch import private
from ape.dispatch import interposition
from ape.routing import switch
from ape.routing.aten import (
    attention,
    checkpoints,
    convolutions,
    decompositions,
    fused_attention,
    gate,
    marking,
    products,
    recurrent,
    scopes,
    solvers,
    unrouted,
)
from ape.routing.aten.kernels import AtenKernel, Maker
from ape.routing.aten.replacing import LOCK, Replacement

# Under an automatic algo only these and the gate's products are replaced. The interposer takes the float products.
_BEYOND_CUBLAS: Mapping[str, Maker] = (
    convolutions.KERNELS | fused_attention.KERNELS | solvers.KERNELS | decompositions.KERNELS
)
_COMPOSITES = {
    attention.COMPOSITE: attention.above_autograd,
    solvers.COMPOSITE: solvers.above_autograd,
    solvers.CHECKED_CHOLESKY: solvers.around_cholesky,
}
_OF_ATTENTION = (attention.COMPOSITE, *fused_attention.KERNELS)
_BACKENDS = ("CPU", "CUDA") if torch.backends.cuda.is_built() else ("CPU",)
_UNDER_AUTO = _BACKENDS[1:]  # an automatic algo takes nothing on the CPU

_Wanted = Iterator[tuple[str, str, Callable[[AtenKernel], AtenKernel]]]  # operator, dispatch key, maker of its kernel

_installed: set[Callable[[], _Wanted]] = set()
_replacements: dict[tuple[str, str], Replacement] = {}  # by operator and dispatch key


def install() -> None:
    """Replace the kernels that `enable` needs."""
    with LOCK:
        if switch.algo in AUTOMATIC and _for_scopes not in _installed:
            _install(_for_auto)
            gate.open_over([x for x in _replacements.values() if x.key in _UNDER_AUTO])
        else:
            gate.close()
            _install(_for_any_algo)
        _keep_libraries_precise()


def _keep_libraries_precise() -> None:
    """The interposer cannot tell whether cuSOLVER or cuDNN works for a scope, so it must then use no rough algo."""
    if _for_scopes in _installed and switch.algo in ROUGH:
        interposition.route(Algo.AUTO)


def _install(wanted: Callable[[], _Wanted]) -> None:
    with LOCK:
        if wanted not in _installed:
            is_first = not _installed
            _replace(wanted)
            if is_first:
                checkpoints.begin()


def install_for_scopes() -> None:
    """Replace autograd's kernels as well, so that each new node records its scope."""
    with LOCK:
        if _for_scopes not in _installed:
            gate.close()
            _install(_for_any_algo)
            _replace(_for_scopes)
            marking.follow_calls()
            _keep_libraries_precise()


@contextlib.contextmanager
def scope(algo: str | None, tracer: scopes.Tracer | None = None) -> Iterator[None]:
    with LOCK:
        if algo:
            install_for_scopes()
        scopes.enter(Algo(algo) if algo else None, tracer)
    try:
        yield
    finally:
        scopes.leave()


def remove() -> None:
    """Give PyTorch its kernels back, but for those that an open scope or a backward pass may still need."""
    with LOCK:
        gate.remove()
        if not scopes.LIVE:
            _installed.clear()
            scopes.were_used = False
            marking.stop_following_calls()
            if not (kept := _OF_ATTENTION if checkpoints.CLAIMS else ()):
                checkpoints.forget()
            for (name, key), replacement in list(_replacements.items()):
                if name not in kept and replacement.remove():
                    del _replacements[name, key]


def _for_auto() -> _Wanted:
    for backend in _UNDER_AUTO:
        yield from _beyond_cublas(backend)
        yield from _of_a_backend({name: products.KERNELS[name] for name in gate.PRODUCTS}, backend)  # for integers


def _for_any_algo() -> _Wanted:
    for backend in _BACKENDS:
        yield from _beyond_cublas(backend)
        yield from _of_a_backend(products.KERNELS | recurrent.KERNELS, backend)


def _beyond_cublas(backend: str) -> _Wanted:
    yield from _of_a_backend(_BEYOND_CUBLAS, backend)
    for name, maker in _COMPOSITES.items():
        yield name, f"Autograd{backend}", partial(maker, backend=_key(backend))
    yield attention.COMPOSITE, "BackendSelect", lambda _: attention.below_autograd(tuple(map(_key, _BACKENDS)))


def _for_scopes() -> _Wanted:
    for backend in _BACKENDS:
        for name in marking.OPERATORS:
            below = _replacements[name, backend].kernel if name in marking.FREQUENT else None
            yield name, f"Autograd{backend}", partial(marking.kernel_for, below=below, backend=_key(backend))
    for name in marking.OF_NESTED_TENSORS:
        yield name, "AutogradNestedTensor", partial(marking.kernel_for, below=None, backend=None)
    if "CUDA" in _BACKENDS:
        yield from _of_a_backend(unrouted.KERNELS, "CUDA")


def _of_a_backend(makers: Mapping[str, Maker], backend: str) -> _Wanted:
    def make(maker: Maker, original: AtenKernel) -> AtenKernel:
        return maker(original, private.DispatchKeySet(_key(backend)), backend == "CUDA")

    return ((name, backend, partial(make, maker)) for name, maker in makers.items())


def _key(name: str) -> Any:
    return getattr(private.DispatchKey, name)


def _replace(wanted: Callable[[], _Wanted]) -> None:
    private.require()
    for name, key, make in wanted():
        if (name, key) not in _replacements and private.has_kernel(name, key):
            _replacements[name, key] = Replacement(name, key, make)
            _replacements[name, key].register()
    _installed.add(wanted)

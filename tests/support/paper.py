"""A GPU that exists only on paper. It records what is queued on it, and its arrays have addresses but no memory."""

import contextlib
import ctypes
import itertools
import struct
from types import SimpleNamespace
from typing import NamedTuple, get_args, get_type_hints

import numpy as np
import pytest

from ape.arrays import Framework, Geometry, View, round_up, views
from ape.cuda.runtime import compiler, cublas, device, structs
from ape.dispatch.cache import CACHE
from tests.support.problems import H100

_STRIDE = 1 << 44  # between arrays


class Array:
    _addresses = itertools.count(_STRIDE, _STRIDE)

    def __init__(self, geometry, address=None):
        self.geometry, self.shape, self.address = geometry, geometry.shape, address or next(self._addresses)

    @property
    def T(self):
        return Array(self.geometry.transposed(), self.address)


def array(*shape, dtype="f"):
    return Array(Geometry.dense(shape, np.dtype(dtype), 0))


class _Arrays(Framework):
    free_bytes = _STRIDE

    def view(self, x, name, written):
        return View(x, self, x.address, x.geometry)

    def matcher(self, x):
        geometry = x.array.geometry
        return lambda y: y.address if type(y) is Array and y.geometry == geometry else 0

    def allocator(self, geometry):
        def allocate():
            if geometry.nbytes > self.free_bytes:
                raise MemoryError("the paper card is full")
            return (new := Array(geometry)), new.address

        return allocate

    def window(self, x, geometry):
        raise NotImplementedError("an array on paper has no values")

    arange = window


def _size(kind):
    """The bytes of a struct of arguments."""
    if get_args(kind):
        items, length = get_args(kind)
        return length * _size(get_args(items)[0])
    if issubclass(kind, int):
        return 8
    hints = get_type_hints(kind, include_extras=True)
    return sum(_size(hint) for name, hint in hints.items() if name != "OPERANDS")


class Queued(NamedTuple):
    """A launch, with its first argument by name and its second as bytes; or any other call, with its arguments."""

    name: str
    call: object
    args: bytes = b""
    config: tuple = ()


class Gpu:
    ordinal = 0

    def __init__(self, card):
        self.card, self.cuda, self.arrays = card, self, _Arrays()
        self.loaded, self.queued, self.is_captured = set(), [], False
        self.words = {}  # that a download finds, by their number

    def during(self, function, *arguments, **options):
        """Return what a call queues."""
        self.queued = []
        function(*arguments, **options)
        return self.queued

    def load(self, kernels):
        self.loaded.update(kernels)

    def function(self, kernel, shared_bytes):
        assert kernel in self.loaded
        return kernel

    def launch_config(self, *config):
        return config

    def cuLaunchKernelEx(self, config, kernel, pointers, extra):
        call, args = struct.unpack("2Q", ctypes.string_at(pointers, 16))
        names = kernel.arguments.OPERANDS
        values = structs.call_format(names).unpack(ctypes.string_at(call, 8 * len(names)))
        self.queued.append(
            Queued(
                kernel.name,
                dict(zip(names, values, strict=True)),
                ctypes.string_at(args, _size(kernel.arguments)),
                config,
            )
        )
        return (0,)

    def recorder(self, name):
        return lambda *arguments: self.queued.append(Queued(name, arguments))

    def __getattr__(self, name):
        if name not in ("zero", "copy", "free", "wait"):
            raise AttributeError(name)
        return self.recorder(name)

    def allocate(self, n_bytes, stream):
        return array(round_up(n_bytes, 4) // 4).address

    def download(self, words, address, stream):
        words[...] = self.words.get(words.size, 0)

    def enter(self):
        return False

    def current(self):
        return contextlib.nullcontext()

    def is_capturing(self, stream):
        return self.is_captured

    def capture_id(self, stream):
        return 1


@pytest.fixture
def install(monkeypatch):
    """A function that makes a card on paper GPU 0, and returns it."""

    def install(card=H100):
        gpu = Gpu(card)
        blas = SimpleNamespace(
            create=object,
            Math=SimpleNamespace(DISALLOW_REDUCED_PRECISION_REDUCTION=0),
            cuBLASError=OSError,
            **dict.fromkeys(("set_math_mode", "set_stream", "set_workspace"), lambda *_: None),
            **{name: gpu.recorder("gemm") for name in ("gemm_ex", "gemm_strided_batched_ex")},
        )
        monkeypatch.setattr(device, "card", lambda ordinal: card)
        monkeypatch.setattr(device, "described", lambda ordinal: card)
        monkeypatch.setattr(device, "gpu", lambda ordinal: gpu)
        monkeypatch.setattr(compiler, "target", lambda card: card.architecture)
        monkeypatch.setattr(cublas, "_bindings_or_reason", lambda: blas)
        monkeypatch.setitem(views._BY_TYPE, Array, gpu.arrays)
        CACHE.forget()
        return gpu

    yield install
    CACHE.forget()


@pytest.fixture
def paper(install):
    """An H100 on paper."""
    return install()

"""A GPU that exists only on paper. It records what is queued on it, and its arrays have addresses but no memory.

Its programs run through a build of libape of its own, on the stub driver and the stub cuBLAS.
"""

import contextlib
import ctypes
import itertools
import struct
import threading
from ctypes import POINTER, byref, c_char_p, c_int64, c_size_t, c_void_p
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple, get_args, get_type_hints

import numpy as np
import pytest

from ape.arrays import Framework, Geometry, View, round_up, views
from ape.cuda.runtime import Kernel, Launch, compiler, cublas, device, structs
from ape.dispatch.cache import CACHE
from ape.native import library
from ape.problem import CODES, Operands
from tests.support import native
from tests.support.problems import H100

_STRIDE = 1 << 44  # between arrays
_RELAXED = 2


class Array:
    _addresses = itertools.count(1 << 60, _STRIDE)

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


@dataclass(frozen=True)
class WholeTableArgs(structs.Arguments):
    OPERANDS = Operands._fields

    first: int
    second: int


SHOW_THE_TABLE = Launch(
    Kernel.of("show", WholeTableArgs, SIDES="1, 2"), Operands._fields, WholeTableArgs(-5, 7), (6, 2), 96
)


class Queued(NamedTuple):
    """A launch, with its first argument by name and its second as bytes; or any other call, with its arguments."""

    name: str
    call: object
    args: bytes = b""
    config: tuple = ()


class Blas(NamedTuple):
    """The arguments of a GEMM as cuBLAS gets them, with the state of its handle."""

    transa: int
    transb: int
    m: int
    n: int
    k: int
    a: int
    lda: int
    stride_a: int
    b: int
    ldb: int
    stride_b: int
    c: int
    ldc: int
    stride_c: int
    batch: int
    input_type: int
    result_type: int
    compute: int
    scratch: int
    scratch_bytes: int
    math_mode: int
    stream: int
    alpha: complex
    beta: complex


class Stubs:
    """The stub driver and the libape that runs on it. `stubs["NAME"]` is one of the values in stub.h."""

    def __init__(self):
        folder = native.on_paper()
        self.driver = ctypes.CDLL(str(folder / "libpapercuda.so"))
        self.driver.stub_named.restype = POINTER(c_int64)
        self._cublas = ctypes.CDLL(str(folder / "libpaperblas.so.13"))
        self.library = library.opened(folder / "libpaperape.so")
        self._values = (c_int64 * 0).in_dll(self.driver, "stub")
        self._first = ctypes.string_at(self._values, self._place("WORKSPACE_BYTES") - self._place("DEVICES") + 8)
        self.driver.cuInit(0)

    def _place(self, name):
        return ctypes.addressof(self.driver.stub_named(name.encode()).contents)

    def __getitem__(self, name):
        return c_int64.from_address(self._place(name)).value

    def __setitem__(self, name, value):
        c_int64.from_address(self._place(name)).value = value

    def reset(self, card, listener):
        """Return a new context of a card that has run nothing."""
        ctypes.memmove(self._values, self._first, len(self._first))
        self["HAS_MEMORY"], self["CAPABILITY"] = 0, 10 * card.capability[0] + card.capability[1]
        self._listener = ctypes.CFUNCTYPE(None, c_char_p, POINTER(ctypes.c_uint64), c_size_t)(listener)
        c_void_p.in_dll(self.driver, "stub_listener").value = ctypes.cast(self._listener, c_void_p).value
        self.driver.cuDevicePrimaryCtxReset_v2(0)
        self.driver.cuDevicePrimaryCtxRetain(byref(context := c_void_p()), 0)
        self.driver.cuCtxSetCurrent(context)
        return context


_stubs = cache(Stubs)


def call_of(kernel, data):
    """Return a kernel's first argument by name. An integer that stands in for a scalar shows as a tiny float."""
    names = kernel.arguments.OPERANDS
    values = struct.unpack("".join(CODES[name] for name in names), data)
    return dict(zip(names, values, strict=True))


def _launch(image, call, args, *config):
    kernel = Kernel.described(ctypes.string_at(image))
    call = call_of(kernel, ctypes.string_at(call, 8 * len(kernel.arguments.OPERANDS)))
    args = ctypes.string_at(args, _size(kernel.arguments))
    return Queued(kernel.name, call, args, (kernel.description, *config))


class Gpu(device.Gpu):
    def __init__(self, card):
        self.ordinal, self.card, self.arrays = 0, card, _Arrays()
        self.loaded, self.queued, self.is_captured = set(), [], False
        self._loaded, self._loading = self.loaded, threading.Lock()
        self.words = {}  # that a download finds, by their number

    @cached_property
    def stubs(self):
        """They are built only for a test that runs a program."""
        self._context = _stubs().reset(self.card, self._hear)
        return _stubs()

    def _hear(self, name, pointer, count):
        name, words = name.decode(), tuple(pointer[:count])
        if name == "launch":
            return self.queued.append(_launch(*words))
        if name == "gemm":
            words = Blas(*words[:-4], *np.array(words[-4:], np.uint64).view(complex).tolist())
        elif name == "download":
            self.download(np.ctypeslib.as_array((ctypes.c_uint32 * (words[2] // 4)).from_address(words[0])), 0, 0)
            words = words[1:]
        self.queued.append(Queued(name, words))

    def during(self, function, *arguments, **options):
        """Return what a call queues."""
        self.queued = []
        function(*arguments, **options)
        return self.queued

    def new_stream(self):
        self.stubs.driver.cuStreamCreate(byref(stream := c_void_p()), 0)
        return stream.value

    @contextlib.contextmanager
    def capturing(self, stream):
        """Have the driver capture a stream. `is_captured` tells only Python."""
        self.stubs.driver.cuStreamBeginCapture_v2(c_void_p(stream), 0)
        try:
            yield
        finally:
            self.stubs.driver.cuStreamEndCapture(c_void_p(stream), byref(c_void_p()))

    def zero(self, address, words, stream):
        self.queued.append(Queued("zero", (address, words, stream)))

    def free(self, address, stream):
        self.queued.append(Queued("free", (address, stream)))

    def wait(self, stream):
        self.queued.append(Queued("wait", (stream,)))

    def allocate(self, n_bytes, stream):
        return array(round_up(n_bytes, 4) // 4).address

    def download(self, words, address, stream):
        words[...] = self.words.get(words.size, 0)

    def enter(self):
        self.stubs.driver.cuCtxSetCurrent(self._context)
        return False

    @contextlib.contextmanager
    def current(self):
        self.enter()
        self.stubs.driver.cuThreadExchangeStreamCaptureMode(byref(mode := ctypes.c_int(_RELAXED)))
        try:
            yield
        finally:
            self.stubs.driver.cuThreadExchangeStreamCaptureMode(byref(mode))

    def is_capturing(self, stream):
        return self.is_captured

    def capture_id(self, stream):
        return 1


@pytest.fixture
def install(monkeypatch):
    """A function that makes a card on paper GPU 0, and returns it."""
    gpus = []

    def check_the_last():
        if gpus and "stubs" in vars(gpus[-1]):
            assert (gpus[-1].stubs["FAULTS"], gpus[-1].stubs["WORKSPACE_BYTES"]) == (0, 0)

    def install(card=H100):
        check_the_last()
        gpus.append(gpu := Gpu(card))
        monkeypatch.setattr(device, "card", lambda ordinal: card)
        monkeypatch.setattr(device, "described", lambda ordinal: card)
        monkeypatch.setattr(device, "gpu", lambda ordinal: gpu)
        monkeypatch.setattr(compiler, "target", lambda card: card.architecture)
        monkeypatch.setattr(compiler, "cubins", lambda kernels, architecture: [x.description for x in kernels])
        monkeypatch.setattr(cublas, "_path_or_error", lambda: "libpaperblas.so.13")
        monkeypatch.setattr(library, "loaded", lambda: gpu.stubs.library)
        monkeypatch.setitem(views._BY_TYPE, Array, gpu.arrays)
        CACHE.forget()
        return gpu

    yield install
    CACHE.forget()
    check_the_last()


@pytest.fixture
def paper(install):
    """An H100 on paper."""
    return install()

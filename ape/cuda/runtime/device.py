"""A thin interface to one GPU, through the CUDA driver."""

import contextlib
import ctypes
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from typing import Any

from numpy.typing import NDArray

from ape.arrays.views import release_cached_memory
from ape.costs.cards import MAX_CLUSTER_SIZE, Card
from ape.cuda import INSTALL_HINT
from ape.cuda.runtime import background, compiler
from ape.cuda.runtime.compiler import Kernel
from ape.errors import ApeMemoryError, DeviceError, UnavailableError
from ape.native import library
from ape.native.words import text, words

PER_THREAD_STREAM = 2
EMPTY = Kernel.of("empty")  # with which libape counts clusters


def check(result: tuple[Any, ...]) -> Any:
    """Return the value of a driver call, or raise its status."""
    status = result[0]
    if not status:
        return result[1] if len(result) > 1 else None
    if status.name == "CUDA_ERROR_OUT_OF_MEMORY":
        raise ApeMemoryError("The GPU is out of memory. Free some, or lower ape.set_workspace_limit.")
    raise DeviceError(f"The CUDA driver reported {status.name}.")


@cache
def _driver_or_reason() -> Any:
    try:
        from cuda.bindings import driver
    except ImportError:
        return f"the CUDA bindings are missing: {INSTALL_HINT}"
    try:
        (status,) = driver.cuInit(0)
    except (RuntimeError, OSError):
        return f"no NVIDIA driver was found: install one, and {INSTALL_HINT}"
    if status:
        return f"no usable GPU was found ({status.name}): it takes an NVIDIA GPU and a driver, then {INSTALL_HINT}"
    return driver


def driver() -> Any:
    """The initialised `cuda.bindings.driver`."""
    found = _driver_or_reason()
    if isinstance(found, str):
        raise UnavailableError(found)
    return found


def gpu_count() -> int:
    return int(check(driver().cuDeviceGetCount()))


class RawCard(ctypes.Structure):
    """A GPU as libape describes it."""

    _fields_ = (
        ("name", ctypes.c_char * 128),
        *((name, ctypes.c_int64) for name in ("major", "minor", "sms", "clock_khz", "memory_clock_khz", "bus_bits")),
        *((name, ctypes.c_int64) for name in ("has_memory_pools", "most_shared_bytes", "memory_bytes")),
        ("resident_clusters", ctypes.c_int64 * MAX_CLUSTER_SIZE),
    )

    def card(self) -> Card:
        return Card(
            name=self.name.decode().strip(),
            capability=(self.major, self.minor),
            sms=self.sms,
            clock=1e3 * self.clock_khz or Card.clock,
            bandwidth=2e3 * self.memory_clock_khz * self.bus_bits / 8 or Card.bandwidth,
            has_memory_pools=bool(self.has_memory_pools),
            counted_clusters=tuple(self.resident_clusters) if self.resident_clusters[0] else (),
            memory=self.memory_bytes,
        )


@cache
def card(ordinal: int) -> Card:
    """Describe a GPU without creating a context on it."""
    driver()  # whose errors say more than the library's
    library.check(library.loaded().ape_describe(ordinal, ctypes.byref(raw := RawCard())))
    return raw.card()


def images(kernels: list[Kernel], card: Card) -> bytes:
    """Compile kernels, and return the words from which libape loads them."""

    def entry(kernel: Kernel, image: bytes) -> bytes:
        may_start_early = card.has_clusters and "STARTS_LATE" not in dict(kernel.defines)
        return text(kernel.description) + words(may_start_early) + text(image)

    return b"".join([words(len(kernels)), *map(entry, kernels, compiler.cubins(kernels, compiler.target(card)))])


class Event:
    """The end of what has been queued on a stream so far."""

    def __init__(self, stream: int) -> None:
        self._cuda, self.stream = driver(), stream
        flags = self._cuda.CUevent_flags
        self._event = check(self._cuda.cuEventCreate(flags.CU_EVENT_DISABLE_TIMING | flags.CU_EVENT_BLOCKING_SYNC))
        weakref.finalize(self, self._cuda.cuEventDestroy, self._event).atexit = False
        check(self._cuda.cuEventRecord(self._event, stream))

    def hold_back(self, stream: int) -> None:
        check(self._cuda.cuStreamWaitEvent(stream, self._event, 0))

    def wait(self) -> None:
        check(self._cuda.cuEventSynchronize(self._event))


class Gpu:
    """A GPU's primary context, which CuPy and PyTorch use too. The methods below `enter` need it current."""

    def __init__(self, ordinal: int) -> None:
        self.ordinal, self.card = ordinal, card(ordinal)
        self.cuda = driver()
        self._context = check(self.cuda.cuDevicePrimaryCtxRetain(check(self.cuda.cuDeviceGet(ordinal))))
        self._context_id = int(self._context)
        self._loaded: set[Kernel] = set()
        self._loading = threading.Lock()

    def enter(self) -> bool:
        """Make the context current, and return whether `leave` must be called afterwards."""
        if int(self.cuda.cuCtxGetCurrent()[1]) == self._context_id:
            return False
        check(self.cuda.cuCtxPushCurrent(self._context))
        return True

    def leave(self) -> None:
        check(self.cuda.cuCtxPopCurrent())

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        """Make the context current, and allow set-up calls even while a graph is being captured."""
        pushed = self.enter()
        relaxed = self.cuda.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        mode = check(self.cuda.cuThreadExchangeStreamCaptureMode(relaxed))
        try:
            yield
        finally:
            self.cuda.cuThreadExchangeStreamCaptureMode(mode)
            if pushed:
                self.leave()

    def set_up(self, call: Callable[[], int]) -> None:
        """Call a function of libape's that takes memory from the driver, which the frameworks' caches may hold."""
        with self.current():
            try:
                return library.check(call())
            except ApeMemoryError:
                release_cached_memory()
            library.check(call())

    def load(self, kernels: Iterable[Kernel]) -> None:
        """Compile and load those kernels that are not loaded yet."""
        with self._loading:
            if missing := [kernel for kernel in dict.fromkeys(kernels) if kernel not in self._loaded]:
                data = images(missing, self.card)
                self.set_up(partial(library.loaded().ape_load_kernels, data, len(data) // 8))
                self._loaded.update(missing)

    def function(self, kernel: Kernel) -> Any:
        """Load a kernel, and return the driver's handle of it."""
        self.load([kernel])
        found = ctypes.c_void_p()
        self.set_up(partial(library.loaded().ape_find_function, kernel.description, ctypes.byref(found)))
        return self.cuda.CUfunction(found.value)

    def is_capturing(self, stream: int) -> bool:
        return bool(stream) and bool(check(self.cuda.cuStreamIsCapturing(stream)))

    def capture_id(self, stream: int) -> int:
        """Return the number of the capture that a stream is in. No two captures share one."""
        status, _, number, *_ = self.cuda.cuStreamGetCaptureInfo(stream)
        return int(check((status, number)))

    def order(self, first: int, then: int) -> None:
        """Make the stream `then` wait for what is queued on the stream `first`."""
        Event(first).hold_back(then)

    def keep(self, owner: object, stream: int) -> None:
        """Keep an object alive until the stream has passed what is queued on it. Another thread does the waiting."""
        background.start(self._outlast, Event(stream), [owner], threads=1)

    def _outlast(self, event: Event, owners: list[object]) -> None:
        with self.current():
            event.wait()
            owners.clear()  # in here, because freeing memory elsewhere would invalidate another thread's capture

    def allocate(self, n_bytes: int, stream: int) -> int:
        """Stream-ordered memory. During a capture it belongs to the graph."""
        return int(check(self.cuda.cuMemAllocAsync(max(n_bytes, 1), stream)))

    def free(self, address: int, stream: int) -> None:
        check(self.cuda.cuMemFreeAsync(address, stream))

    def zero(self, address: int, words: int, stream: int) -> None:
        check(self.cuda.cuMemsetD32Async(address, 0, words, stream))

    def copy(self, target: int, source: int, n_bytes: int, stream: int) -> None:
        check(self.cuda.cuMemcpyDtoDAsync(target, source, n_bytes, stream))

    def upload(self, address: int, array: NDArray[Any], stream: int) -> None:
        check(self.cuda.cuMemcpyHtoDAsync(address, array.ctypes.data, array.nbytes, stream))

    def download(self, array: NDArray[Any], address: int, stream: int) -> None:
        """Fill a contiguous host array, waiting for the stream."""
        check(self.cuda.cuMemcpyDtoHAsync(array.ctypes.data, address, array.nbytes, stream))
        self.wait(stream)

    def wait(self, stream: int) -> None:
        check(self.cuda.cuStreamSynchronize(stream))


_gpus: dict[int, Gpu] = {}


def gpu(ordinal: int) -> Gpu:
    """Return the one object for this GPU, even to threads that ask at once: it knows which kernels are loaded."""
    return _gpus.get(ordinal) or _gpus.setdefault(ordinal, Gpu(ordinal))


@cache
def described(ordinal: int) -> Card:
    """Return all that planning needs to know of a GPU. Only a context can count Hopper's clusters."""
    if not (found := card(ordinal)).is_hopper:
        return found
    gpu(ordinal).load([EMPTY])
    gpu(ordinal).set_up(partial(library.loaded().ape_describe_fully, ctypes.byref(raw := RawCard())))
    return raw.card()


def forget() -> None:
    """Drop all that belongs to this process's contexts and threads, as a child of a fork must."""
    _gpus.clear()
    for function in _driver_or_reason, card, described, background.pool:
        function.cache_clear()


def require_supported(card: Card) -> None:
    """Raise unless our kernels can be compiled for this card."""
    if card.capability < (8, 0):
        major, minor = card.capability
        raise UnavailableError(f"it needs compute capability 8.0 or later, and the {card.name} has {major}.{minor}")
    compiler.target(card)


def refusal(ordinal: int) -> str | None:
    """Return why our kernels cannot run on this GPU, or None."""
    try:
        require_supported(card(ordinal))
    except (UnavailableError, DeviceError) as error:
        return str(error)
    return None

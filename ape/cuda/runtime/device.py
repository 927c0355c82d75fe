"""A thin interface to one GPU, through the CUDA driver."""

import contextlib
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cache, partial
from typing import Any, TypeVar

from numpy.typing import NDArray

from ape.arrays.views import release_cached_memory
from ape.costs.cards import CLUSTER_SIZES, SHARED_BYTES, Card
from ape.cuda import INSTALL_HINT
from ape.cuda.runtime import background, compiler
from ape.cuda.runtime.compiler import Kernel
from ape.errors import ApeMemoryError, DeviceError, UnavailableError

_R = TypeVar("_R")

PER_THREAD_STREAM = 2
EMPTY = Kernel.of("empty")


def check(result: tuple[Any, ...]) -> Any:
    """Return the value of a driver call, or raise its status."""
    status = result[0]
    if not status:
        return result[1] if len(result) > 1 else None
    if status.name == "CUDA_ERROR_OUT_OF_MEMORY":
        raise ApeMemoryError("The GPU is out of memory. Free some, or lower ape.set_workspace_limit.")
    raise DeviceError(f"The CUDA driver reported {status.name}.")


def with_room(create: Callable[[], _R]) -> _R:
    """Make something that takes memory from the driver, which the frameworks' caches may have left with none."""
    try:
        return create()
    except ApeMemoryError:
        release_cached_memory()
    return create()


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


@cache
def card(ordinal: int) -> Card:
    """Describe a GPU without creating a context on it."""
    cuda = driver()
    device = check(cuda.cuDeviceGet(ordinal))

    def attribute(name: str) -> int:
        code = getattr(cuda.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(check(cuda.cuDeviceGetAttribute(code, device)))

    return Card(
        name=check(cuda.cuDeviceGetName(128, device)).partition(b"\0")[0].decode().strip(),
        capability=(attribute("COMPUTE_CAPABILITY_MAJOR"), attribute("COMPUTE_CAPABILITY_MINOR")),
        sms=attribute("MULTIPROCESSOR_COUNT"),
        clock=1e3 * attribute("CLOCK_RATE") or Card.clock,
        bandwidth=2e3 * attribute("MEMORY_CLOCK_RATE") * attribute("GLOBAL_MEMORY_BUS_WIDTH") / 8 or Card.bandwidth,
        has_memory_pools=bool(attribute("MEMORY_POOLS_SUPPORTED")),
    )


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
        self._functions: dict[Kernel, Any] = {}
        self._shared_bytes: dict[Kernel, int] = {}  # that each has been allowed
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

    def load(self, kernels: Iterable[Kernel]) -> None:
        """Compile and load those kernels that are not loaded yet."""
        with self._loading:
            missing = [kernel for kernel in dict.fromkeys(kernels) if kernel not in self._functions]
            if not missing:
                return
            images = compiler.cubins(missing, compiler.target(self.card))
            with self.current():
                for kernel, image in zip(missing, images, strict=True):
                    self._functions[kernel] = with_room(partial(self._loaded, kernel.name, image))

    def _loaded(self, name: str, image: bytes) -> Any:
        return check(self.cuda.cuModuleGetFunction(check(self.cuda.cuModuleLoadData(image)), name.encode()))

    def function(self, kernel: Kernel, shared_bytes: int) -> Any:
        """The handle of a loaded kernel, allowed this much dynamic shared memory."""
        function = self._functions[kernel]
        if shared_bytes > self._shared_bytes.get(kernel, 0):
            limit = self.cuda.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            with self.current():
                check(self.cuda.cuFuncSetAttribute(function, limit, shared_bytes))
            self._shared_bytes[kernel] = shared_bytes
        return function

    def resident_clusters(self, size: int) -> int:
        """Return how many clusters run at once, if each block takes all the shared memory that it can have."""
        self.load([EMPTY])
        config = self.launch_config((size, 1), 32, SHARED_BYTES, size, 0)
        with self.current():
            return int(check(self.cuda.cuOccupancyMaxActiveClusters(self.function(EMPTY, SHARED_BYTES), config)))

    def launch_config(self, grid: tuple[int, int], threads: int, shared_bytes: int, cluster: int, stream: int) -> Any:
        cuda = self.cuda
        config = cuda.CUlaunchConfig()
        config.gridDimX, config.gridDimY, config.gridDimZ = *grid, 1
        config.blockDimX, config.blockDimY, config.blockDimZ = threads, 1, 1
        config.sharedMemBytes = shared_bytes
        config.hStream = cuda.CUstream(stream)
        attributes = []
        if self.card.has_clusters:  # each kernel may start early, and waits for its predecessor by itself
            overlap = cuda.CUlaunchAttribute()
            overlap.id = cuda.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
            overlap.value.programmaticStreamSerializationAllowed = 1
            attributes.append(overlap)
        if cluster > 1:
            shape = cuda.CUlaunchAttribute()
            shape.id = cuda.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
            shape.value.clusterDim.x, shape.value.clusterDim.y, shape.value.clusterDim.z = cluster, 1, 1
            attributes.append(shape)
        if attributes:
            config.attrs, config.numAttrs = attributes, len(attributes)
        return config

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
        background.start(self._outlast, Event(stream), owner, threads=1)

    def _outlast(self, event: Event, owner: object) -> None:
        with self.current():
            event.wait()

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
    return replace(found, counted_clusters=(found.sms, *map(gpu(ordinal).resident_clusters, CLUSTER_SIZES[1:])))


def forget() -> None:
    """Drop all that belongs to this process's contexts and threads, as a child of a fork must."""
    _gpus.clear()
    for function in _driver_or_reason, card, described, background.pool:
        function.cache_clear()


def refusal(ordinal: int) -> str | None:
    """Return why our kernels cannot run on this GPU, or None."""
    try:
        found = card(ordinal)
        if found.capability < (8, 0):
            major, minor = found.capability
            return f"it needs compute capability 8.0 or later, and the {found.name} has {major}.{minor}"
        compiler.target(found)
    except (UnavailableError, DeviceError) as error:
        return str(error)
    return None

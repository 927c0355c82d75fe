"""One interface to each framework's arrays, streams and graphs."""

import contextlib
import gc
from types import SimpleNamespace

import numpy as np
import pytest

from tests.support.targets import CUBLAS, NUMPY


class NumPyKit:
    name, on_gpu = "numpy", False
    put, get = NUMPY.put, NUMPY.get

    def owns(self, x):
        return type(x) is np.ndarray

    def side_stream(self):
        return contextlib.nullcontext()


class CuPyKit:
    name, on_gpu = "cupy", True
    put, get = CUBLAS.put, CUBLAS.get

    def owns(self, x):
        return type(x) is CUBLAS.xp.ndarray

    def new_stream(self):
        """Return a function whose context makes a new stream current, and yields its handle. Nothing waits for it."""
        stream = CUBLAS.xp.cuda.Stream(non_blocking=True)

        @contextlib.contextmanager
        def current():
            with stream:
                yield stream.ptr

        return current

    @contextlib.contextmanager
    def side_stream(self):
        """Make current a stream that is not ordered with the default one, and yield its handle."""
        with self.new_stream()() as handle:
            yield handle
            CUBLAS.xp.cuda.get_current_stream().synchronize()

    def capture(self, function):
        """Inside `side_stream`: return the function's result, and a function that replays its work."""
        stream = CUBLAS.xp.cuda.get_current_stream()
        stream.begin_capture()
        try:
            result = function()
        finally:
            graph = stream.end_capture()
        return result, lambda: graph.launch(stream)


class TorchKit:
    def __init__(self, device):
        self.device, self.name, self.on_gpu = device, f"torch_{device}", device == "cuda"

    @property
    def torch(self):
        torch = pytest.importorskip("torch")
        if self.on_gpu and not torch.cuda.is_available():
            pytest.skip("PyTorch was built without CUDA")
        return torch

    def put(self, x):
        return self.torch.from_numpy(x.copy()).to(self.device)

    def get(self, x):
        return x.detach().resolve_neg().cpu().numpy()

    def owns(self, x):
        return type(x) is self.torch.Tensor and x.device.type == self.device

    def new_stream(self):
        stream = self.torch.cuda.Stream()

        @contextlib.contextmanager
        def current():
            with self.torch.cuda.stream(stream):
                yield stream.cuda_stream

        return current

    @contextlib.contextmanager
    def side_stream(self):
        if not self.on_gpu:
            yield None
            return
        with self.new_stream()() as handle:
            yield handle
            self.torch.cuda.current_stream().synchronize()

    def capture(self, function):
        graph, current = self.torch.cuda.CUDAGraph(), self.torch.cuda.current_stream()
        gc.disable()  # collecting an earlier test's graph or stream would invalidate the capture
        try:
            with self.torch.cuda.graph(graph, stream=current if current.cuda_stream else None):
                result = function()
        finally:
            gc.enable()
        return result, graph.replay


NUMPY_KIT, CUPY, TORCH_CPU, TORCH_CUDA = NumPyKit(), CuPyKit(), TorchKit("cpu"), TorchKit("cuda")


def using(*kits):
    return pytest.mark.parametrize(
        "kit", [pytest.param(x, id=x.name, marks=[pytest.mark.gpu] * x.on_gpu) for x in kits]
    )


class Foreign:
    """An array of a kind that ape has never heard of."""

    def __init__(self, array):
        self._array = array

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()


# It gives up after about ten seconds, so that a host that waits fails its test instead of hanging.
_GATE = """
extern "C" __global__ void gate(unsigned long long address) {
    const long long start = clock64();
    while (*reinterpret_cast<volatile int*>(address) == 0 && clock64() - start < 20000000000LL) {
        __nanosleep(1000);
    }
}
"""


@contextlib.contextmanager
def held(handle):
    """Hold up a stream for the length of the block, and fail if the host waited for it.

    Loading a kernel or growing a pool may wait for the device, so run the block's work once beforehand.
    """
    cupy = CUBLAS.xp
    stream = cupy.cuda.Stream.from_external(SimpleNamespace(__cuda_stream__=lambda: (0, handle)))
    pinned = cupy.cuda.alloc_pinned_memory(4)
    is_open = np.frombuffer(pinned, np.int32, 1)
    is_open[0] = 0
    with stream:
        cupy.RawKernel(_GATE, "gate")((1,), (1,), (np.uint64(pinned.ptr),))
    try:
        yield
        assert not stream.done, "the host waited for the stream"
    finally:
        is_open[0] = 1
        stream.synchronize()

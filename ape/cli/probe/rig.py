"""A GPU to experiment on: its memory, bare launches, and a clock. It needs the driver alone."""

import contextlib
import statistics
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ape.cuda.runtime import Gpu, Kernel, check
from ape.formats import BFLOAT16, FLOAT16, FLOAT32
from ape.measure import kernels
from ape.measure.timing import Step

STREAM = 0
STORAGE = {"fp16": FLOAT16, "bf16": BFLOAT16, "tf32": FLOAT32}

_ROUNDS = 7
_DELAY_BYTES = 128 << 20  # more than any L2 cache


class Rig:
    """Memory, launches and timing on a GPU whose context is current. Memory lasts until the innermost `scope` ends."""

    def __init__(self, gpu: Gpu) -> None:
        self.gpu = gpu
        self._owned: list[int] = []
        self._ballast = 0

    @classmethod
    @contextlib.contextmanager
    def on(cls, gpu: Gpu) -> Iterator["Rig"]:
        rig = cls(gpu)
        with gpu.current(), rig.scope():
            rig._ballast = rig.allocate(_DELAY_BYTES)
            yield rig

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        kept = len(self._owned)
        try:
            yield
        finally:
            while len(self._owned) > kept:
                self.gpu.free(self._owned.pop(), STREAM)

    def allocate(self, n_bytes: int) -> int:
        self._owned.append(self.gpu.allocate(n_bytes, STREAM))
        return self._owned[-1]

    def filled(self, n_bytes: int, pattern: NDArray[Any]) -> int:
        """New memory that holds the pattern over and over."""
        address, head = self.allocate(n_bytes), pattern.view(np.uint8)[:n_bytes]
        done = head.nbytes
        if done:
            self.gpu.upload(address, head, STREAM)
        while done < n_bytes:
            self.gpu.copy(address + done, address, min(done, n_bytes - done), STREAM)
            done *= 2
        return address

    def launcher(self, kernel: Kernel, blocks: int, threads: int, *arguments: int) -> Step:
        return kernels.launcher(self.gpu, kernel, blocks, threads, arguments, STREAM)

    def seconds(self, actions: Sequence[Step], delay: int = 8) -> list[float]:
        """Run the actions in order, several times over, and return the median time on the GPU of each.

        Each round starts by clearing some memory `delay` times. That empties the cache, and lets the host get ahead.
        """
        cuda = self.gpu.cuda
        with contextlib.ExitStack() as stack:
            marks = []
            for _ in range(len(actions) + 1):
                marks.append(check(cuda.cuEventCreate(0)))
                stack.callback(cuda.cuEventDestroy, marks[-1])
            rounds = []
            for _ in range(1 + _ROUNDS):
                for _ in range(delay):
                    self.gpu.zero(self._ballast, _DELAY_BYTES // 4, STREAM)
                check(cuda.cuEventRecord(marks[0], STREAM))
                for action, mark in zip(actions, marks[1:], strict=True):
                    action()
                    check(cuda.cuEventRecord(mark, STREAM))
                check(cuda.cuEventSynchronize(marks[-1]))
                rounds.append([check(cuda.cuEventElapsedTime(*pair)) / 1e3 for pair in pairwise(marks)])
        return [statistics.median(times) for times in zip(*rounds[1:], strict=True)]


def random_values(dtype: np.dtype, count: int) -> NDArray[Any]:
    """Draw from N(0,1), or integers that fill their type up to 25 bits, so that exact sums fit."""
    rng = np.random.default_rng(0)
    if dtype.kind != "i":
        return rng.standard_normal(count, np.float32).astype(dtype)
    bound = 1 << min(8 * dtype.itemsize - 1, 24)
    return rng.integers(-bound, bound, count).astype(dtype)

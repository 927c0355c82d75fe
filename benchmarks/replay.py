"""The GPU's time for a call, without Python's, from replays of a CUDA graph under PyTorch."""

import contextlib
import gc
import statistics
from collections.abc import Iterator, Sequence
from itertools import pairwise

import torch

from ape.measure.timing import Step

_FEWEST_REPLAYS, _MOST_REPLAYS = 3, 50


class Replayer:
    """A timer of graph replays. Keep one for a whole run: its graphs share a stream and a memory pool."""

    def __init__(self) -> None:
        self._stream = torch.cuda.Stream()
        self._latest: torch.cuda.CUDAGraph | None = None  # a pool lives only as long as one of its graphs

    def seconds(self, steps: Sequence[Step], budget: float = 0.01) -> float:
        """Return the time of one step, from the median replay of a graph of them all, over about `budget` seconds.

        The steps work on tensors, and need the same kernels. Give enough of them to outlast a graph's launch,
        about 10 microseconds. The first runs once beforehand, to compile and allocate.
        """
        torch.cuda.synchronize()
        with torch.cuda.stream(self._stream):
            steps[0]()
            graph = self._capture(steps)
            (estimate,) = _replay(graph, 1)
            count = min(max(round(budget / estimate), _FEWEST_REPLAYS), _MOST_REPLAYS)
            return statistics.median(_replay(graph, count)) / len(steps)

    def _capture(self, steps: Sequence[Step]) -> torch.cuda.CUDAGraph:
        # torch.cuda.graph would empty the allocator's cache each time, which takes longer than the measurement.
        graph, pool = torch.cuda.CUDAGraph(), None if self._latest is None else self._latest.pool()
        # Other libraries' threads and finalisers may wait for the GPU, which would invalidate the capture.
        with _uncollected():
            graph.capture_begin(pool=pool, capture_error_mode="thread_local")
            try:
                for step in steps:
                    step()
            finally:
                graph.capture_end()
        self._latest = graph
        return graph


@contextlib.contextmanager
def _uncollected() -> Iterator[None]:
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def _replay(graph: torch.cuda.CUDAGraph, count: int) -> list[float]:
    """The seconds that each of `count` replays took. One more goes first, so that the GPU never waits for the host."""
    events = [torch.cuda.Event(enable_timing=True) for _ in range(count + 1)]
    for event in events:
        graph.replay()
        event.record()
    events[-1].synchronize()
    return [max(start.elapsed_time(stop) / 1e3, 1e-7) for start, stop in pairwise(events)]

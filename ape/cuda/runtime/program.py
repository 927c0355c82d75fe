"""Kernel launches as data, and the program that queues them."""

from array import array
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ape.cuda.lower.layout import Layout
from ape.cuda.runtime.compiler import Kernel
from ape.cuda.runtime.device import Gpu, check
from ape.problem import Operands, Outcome

Step = Callable[[Operands], None]

_STREAMS_REMEMBERED = 8


@dataclass(frozen=True)
class Launch:
    kernel: Kernel
    layout: Layout
    grid: tuple[int, int]
    threads: int
    shared_bytes: int = 0
    cluster: int = 1


class Launches:
    """A step that queues several kernels, each of which takes the call and its own layout."""

    def __init__(self, gpu: Gpu, *launches: Launch) -> None:
        self._gpu = gpu
        self.launches = launches
        self._layouts = [launch.layout.encode() for launch in launches]
        self._functions = [gpu.function(x.layout.variant(x.kernel), x.shared_bytes) for x in launches]
        self._pack = launches[0].layout.call.pack
        self._queue = gpu.cuda.cuLaunchKernelEx
        self._by_stream: dict[int, list[tuple[Any, Any, int]]] = {}

    def __call__(self, operands: Operands) -> None:
        prepared = self._by_stream.get(operands.stream) or self._prepare(operands.stream)
        call = array("B", self._pack(*operands[:11]))
        arguments = array("Q", (call.buffer_info()[0], 0))
        address = arguments.buffer_info()[0]
        for config, function, layout in prepared:
            arguments[1] = layout  # the driver copies both structs before it returns
            result = self._queue(config, function, address, 0)
            if result[0]:
                check(result)

    def _prepare(self, stream: int) -> list[tuple[Any, Any, int]]:
        if len(self._by_stream) >= _STREAMS_REMEMBERED:
            self._by_stream.clear()
        self._by_stream[stream] = prepared = [
            (
                self._gpu.launch_config(x.grid, x.threads, x.shared_bytes, x.cluster, stream),
                function,
                layout.buffer_info()[0],
            )
            for x, function, layout in zip(self.launches, self._functions, self._layouts, strict=True)
        ]
        return prepared


@dataclass(frozen=True)
class Steps:
    """The program that every GPU engine builds."""

    steps: Sequence[Step]
    workspace: int = 0
    outcome: Callable[[Operands], Outcome] | None = None  # waits for the device

    def __call__(self, operands: Operands) -> None:
        for step in self.steps:
            step(operands)
        if operands.log is not None and self.outcome:
            operands.log.append(self.outcome(operands))

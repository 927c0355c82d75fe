"""The one executor of programs. It does beforehand all that it can, since a small product's time is the host's."""

import itertools
from array import array
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ape.cuda.runtime import cublas, structs
from ape.cuda.runtime.device import Gpu, check
from ape.cuda.runtime.program import CheckOverflow, Fill, GemmCall, Gemms, Launch, Program, Rebound, Ref, Step
from ape.epilogue import overflow_error
from ape.problem import Operands

_Run = Callable[[Operands], None]
_STREAMS_REMEMBERED = 8


class Executable:
    """A program with its kernels loaded."""

    def __init__(self, gpu: Gpu, program: Program) -> None:
        gpu.load(launch.kernel for launch in program.launches())
        self._gpu, self.program, self.workspace = gpu, program, program.workspace
        self._runs = _bound(gpu, program.steps)

    def __call__(self, operands: Any) -> None:
        """`operands` are of the type that the kernels' family takes."""
        if operands.log is None or self.program.report is None:
            for run in self._runs:
                run(operands)
            return
        gpu, stream, (offset, count) = self._gpu, operands.stream, self.program.report.place
        counter = gpu.allocate(8, stream)
        try:
            gpu.zero(counter, 2, stream)
            self(operands._replace(counter=counter, log=None))
            low, high = _read(gpu, counter, 2, stream)
        finally:
            gpu.free(counter, stream)
        words = _read(gpu, operands.workspace + offset, count, stream) if count else []
        operands.log.append(self.program.report.outcome(words, high << 32 | low))


def _read(gpu: Gpu, address: int, count: int, stream: int) -> list[int]:
    """Wait for the stream, and return some 32-bit words."""
    words = np.empty(count, np.uint32)
    gpu.download(words, address, stream)
    return words.tolist()


def _value(ref: Ref, operands: Operands) -> Any:
    return getattr(operands, ref.field) + ref.offset if ref.field else ref.offset


def _launches(gpu: Gpu, launches: Sequence[Launch]) -> _Run:
    """Neighbouring launches share one `Call`. The driver copies both arguments before it returns."""
    family, queue = launches[0].kernel.arguments, gpu.cuda.cuLaunchKernelEx
    call_format, length = structs.call_format(family, launches[0].has_integer_scalars), len(structs.call_fields(family))
    pack, encodings = call_format.pack_into, [structs.encoded(launch.args) for launch in launches]
    functions = [gpu.function(launch.kernel, launch.shared_bytes) for launch in launches]
    idle: dict[int, Any] = {}  # by stream. A thread takes its buffers out while it uses them.

    def buffers(stream: int) -> Any:
        if len(idle) >= _STREAMS_REMEMBERED:
            idle.clear()
        call = array("B", bytes(call_format.size))
        pointers = [array("Q", (call.buffer_info()[0], args.buffer_info()[0])) for args in encodings]
        configs = (gpu.launch_config(x.grid, x.threads, x.shared_bytes, x.cluster_size, stream) for x in launches)
        return call, list(zip(configs, functions, (x.buffer_info()[0] for x in pointers), strict=True)), pointers

    def run(operands: Operands) -> None:
        own = idle.pop(stream := operands.stream, None) or buffers(stream)
        pack(own[0], 0, *operands[:length])
        for config, function, pointers in own[1]:
            if (result := queue(config, function, pointers, 0))[0]:
                check(result)
        idle[stream] = own

    return run


def _gemms(gpu: Gpu, step: Gemms) -> _Run:
    first = step.calls[0]

    def run_one(x: Operands) -> None:
        with cublas.borrow(gpu, x.stream, x.workspace + step.scratch, step.scratch_bytes) as handle:
            first.gemm.queue(handle, x.a, x.b, x.out, x.alpha, x.beta)

    def run(x: Operands) -> None:
        calls, started = step.calls, set()
        if step.piece_counts is not None and not gpu.is_capturing(x.stream):  # a graph must keep every call
            in_a, in_b = _read(gpu, x.workspace + step.piece_counts, 2, x.stream)
            calls = tuple(call for call in calls if call.pieces[0] < in_a and call.pieces[1] < in_b)
        with cublas.borrow(gpu, x.stream, x.workspace + step.scratch, step.scratch_bytes) as handle:
            for gemm, a, b, out, repeats, operand_step, out_step, _, weight in calls:
                alpha = weight * x.alpha
                for _ in range(repeats):
                    gemm.queue(handle, x.a + a, x.b + b, x.out + out, alpha, 1 if out in started else x.beta)
                    started.add(out)
                    a, b, out = a + operand_step, b + operand_step, out + out_step

    return run_one if step.calls == (GemmCall(first.gemm),) else run


def _fill(gpu: Gpu, step: Fill) -> _Run:
    def run(x: Operands) -> None:
        if step.source:
            gpu.copy(x.workspace + step.offset, _value(step.source, x), 4 * step.words, x.stream)
        else:
            gpu.zero(x.workspace + step.offset, step.words, x.stream)

    return run


def _check_overflow(gpu: Gpu, step: CheckOverflow) -> _Run:
    def run(x: Operands) -> None:
        if any(_read(gpu, x.workspace + step.offset, 1, x.stream)):
            raise overflow_error(step.dtype)

    return run


def _rebound(gpu: Gpu, step: Rebound) -> _Run:
    runs = _bound(gpu, step.steps)

    def run(x: Operands) -> None:
        x = x._replace(**{name: _value(ref, x) for name, ref in step.bindings.items()})
        for inner in () if step.unless_in_place and x.c == x.out else runs:
            inner(x)

    return run


_BINDERS: dict[type, Callable[[Gpu, Any], _Run]] = {
    Gemms: _gemms,
    Fill: _fill,
    CheckOverflow: _check_overflow,
    Rebound: _rebound,
    Program: Executable,
}


def _bound(gpu: Gpu, steps: Sequence[Step]) -> list[_Run]:
    runs: list[_Run] = []
    for kind, alike in itertools.groupby(steps, type):
        group: list[Any] = list(alike)
        runs += [_launches(gpu, group)] if kind is Launch else [_BINDERS[kind](gpu, step) for step in group]
    return runs

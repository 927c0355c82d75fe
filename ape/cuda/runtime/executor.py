"""The one executor of programs. It does beforehand all that it can, since a small product's time is the host's."""

import itertools
from array import array
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

import numpy as np

from ape.arrays import HOST
from ape.cuda.runtime import cublas, device, structs
from ape.cuda.runtime.device import Gpu, check
from ape.cuda.runtime.program import (
    CheckOverflow,
    Fill,
    GemmCall,
    Gemms,
    HostStep,
    Launch,
    Program,
    Rebound,
    Ref,
    Repeat,
    Step,
)
from ape.epilogue import overflow_error
from ape.problem import SLOTS, Operands, Outcome, Table

Log = list[Outcome] | None  # when given, a program waits for its work and appends what happened

# Queues work, given the operands, a stream and a log. The GPU's context must be current.
Executable = Callable[[Table, int, Log], None]

_STREAMS_REMEMBERED = 8
_C, _OUT, _WORKSPACE = SLOTS["c"], SLOTS["out"], SLOTS["workspace"]
_OF_A_GEMM = itemgetter(*(SLOTS[name] for name in ("a", "b", "out", "workspace", "alpha", "beta")))


def load(program: Program, ordinal: int) -> Executable:
    """Compile and load the kernels that a program launches, and return what runs it on this device."""
    if ordinal != HOST:
        device.gpu(ordinal).load(launch.kernel for launch in program.launches())
    return _Binder(ordinal).program(program)


def _value(ref: Ref, table: Table) -> Any:
    return table[SLOTS[ref.operand]] + ref.offset if ref.operand else ref.offset


def _read(gpu: Gpu, address: int, count: int, stream: int) -> list[int]:
    """Wait for the stream, and return some 32-bit words."""
    words = np.empty(count, np.uint32)
    gpu.download(words, address, stream)
    return words.tolist()


class _Binder:
    """Turns the steps of one program into functions."""

    def __init__(self, ordinal: int) -> None:
        self._ordinal = ordinal
        self._programs: dict[int, Executable] = {}  # by identity, since many panels share each

    def steps(self, steps: Sequence[Step]) -> Executable:
        runs: list[Executable] = []
        for operands, alike in itertools.groupby(steps, lambda step: isinstance(step, Launch) and step.operands):
            group: list[Any] = list(alike)
            runs += [_launches(device.gpu(self._ordinal), group)] if operands else map(self._step, group)

        def in_turn(table: Table, stream: int, log: Log) -> None:
            for run in runs:
                run(table, stream, log)

        return runs[0] if len(runs) == 1 else in_turn

    def _step(self, step: Program | Rebound | Repeat | Gemms | Fill | CheckOverflow | HostStep) -> Executable:
        match step:
            case Program():
                return self._programs.get(id(step)) or self._programs.setdefault(id(step), self.program(step))
            case Rebound():
                return _rebound(step, self.steps(step.steps))
            case Repeat():
                return _repeated(step, self.steps(step.steps))
            case Gemms():
                return _gemms(device.gpu(self._ordinal), step)
            case Fill():
                return _fill(device.gpu(self._ordinal), step)
            case CheckOverflow():
                return _check_overflow(device.gpu(self._ordinal), step)
        return lambda table, stream, log: step.run(Operands._make(table), log)

    def program(self, program: Program) -> Executable:
        steps, reader = self.steps(program.steps), program.reader
        if reader is None:
            return steps
        gpu = device.gpu(self._ordinal)

        def run(table: Table, stream: int, log: Log) -> None:
            if log is None:
                return steps(table, stream, None)
            (offset, count), counter = reader.place, gpu.allocate(8, stream)
            try:
                gpu.zero(counter, 2, stream)
                steps(Operands._make(table)._replace(counter=counter), stream, None)
                low, high = _read(gpu, counter, 2, stream)
            finally:
                gpu.free(counter, stream)
            words = _read(gpu, table[_WORKSPACE] + offset, count, stream) if count else []
            log.append(reader.outcome(words, high << 32 | low))

        return run


def _rebound(step: Rebound, steps: Executable) -> Executable:
    def run(table: Table, stream: int, log: Log) -> None:
        own = list(table)
        for name, ref in step.bindings.items():
            own[SLOTS[name]] = _value(ref, table)
        if not (step.unless_in_place and own[_C] == own[_OUT]):
            steps(own, stream, log)

    return run


def _repeated(step: Repeat, steps: Executable) -> Executable:
    def run(table: Table, stream: int, log: Log) -> None:
        own = list(table)
        for _ in range(step.count):
            steps(own, stream, log)
            for name, advance in step.advances.items():
                own[SLOTS[name]] += advance

    return run


def _launches(gpu: Gpu, launches: Sequence[Launch]) -> Executable:
    """Neighbouring launches share one `Call`. The driver copies both arguments before it returns."""
    operands, queue = launches[0].operands, gpu.cuda.cuLaunchKernelEx
    call_format, pick = structs.call_format(operands), itemgetter(*(SLOTS[name] for name in operands))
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

    def run(table: Table, stream: int, log: Log) -> None:
        own = idle.pop(stream, None) or buffers(stream)
        pack(own[0], 0, *pick(table))
        for config, function, pointers in own[1]:
            if (result := queue(config, function, pointers, 0))[0]:
                check(result)
        idle[stream] = own

    return run


def _gemms(gpu: Gpu, step: Gemms) -> Executable:
    first = step.calls[0].gemm

    def run_one(table: Table, stream: int, log: Log) -> None:
        a, b, out, workspace, alpha, beta = _OF_A_GEMM(table)
        with cublas.borrow(gpu, stream, workspace + step.scratch, step.scratch_bytes) as handle:
            first.queue(handle, a, b, out, alpha, beta)

    def run(table: Table, stream: int, log: Log) -> None:
        (left, right, result, workspace, alpha, beta), calls, started = _OF_A_GEMM(table), step.calls, set()
        if step.piece_counts is not None and not gpu.is_capturing(stream):  # a graph must keep every call
            in_a, in_b = _read(gpu, workspace + step.piece_counts, 2, stream)
            calls = tuple(call for call in calls if call.pieces[0] < in_a and call.pieces[1] < in_b)
        with cublas.borrow(gpu, stream, workspace + step.scratch, step.scratch_bytes) as handle:
            for gemm, a, b, out, repeats, operand_step, out_step, _, weight in calls:
                for _ in range(repeats):
                    gemm.queue(handle, left + a, right + b, result + out, weight * alpha, 1 if out in started else beta)
                    started.add(out)
                    a, b, out = a + operand_step, b + operand_step, out + out_step

    return run_one if step.calls == (GemmCall(first),) else run


def _fill(gpu: Gpu, step: Fill) -> Executable:
    def run(table: Table, stream: int, log: Log) -> None:
        if step.source:
            gpu.copy(table[_WORKSPACE] + step.offset, _value(step.source, table), 4 * step.words, stream)
        else:
            gpu.zero(table[_WORKSPACE] + step.offset, step.words, stream)

    return run


def _check_overflow(gpu: Gpu, step: CheckOverflow) -> Executable:
    def run(table: Table, stream: int, log: Log) -> None:
        if any(_read(gpu, table[_WORKSPACE] + step.offset, 1, stream)):
            raise overflow_error(np.dtype(step.dtype))

    return run

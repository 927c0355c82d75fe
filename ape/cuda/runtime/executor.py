"""Running a program. libape queues all work on a GPU.

Python follows a program's loops itself only to reach what C cannot: work on host arrays, and the readings of `explain`.
"""

import ctypes
from collections.abc import Iterator
from functools import partial

import numpy as np

from ape.arrays import HOST
from ape.cuda.runtime import device
from ape.cuda.runtime.encoding import encode
from ape.cuda.runtime.program import (
    BlasCall,
    CheckOverflow,
    Fill,
    Gemms,
    Launch,
    Program,
    Rebound,
    Ref,
    Repeat,
    Skippable,
    Step,
)
from ape.native import library
from ape.problem import SLOTS, TABLE, Operands, Outcome, Table

Log = list[Outcome] | None  # when given, a program waits for its work and appends what happened


class Executable:
    """A program with its kernels compiled and loaded. It runs while its GPU's context is current."""

    handle: int | None = None  # libape's, unless the program works on host arrays

    def __init__(self, program: Program, ordinal: int) -> None:
        self._program, self._ordinal = program, ordinal
        self._parts: dict[int, Executable] = {}  # that run by themselves for a log, by the identity of their steps
        if ordinal != HOST:
            gpu, data, handle, native = device.gpu(ordinal), encode(program), ctypes.c_void_p(), library.loaded()
            gpu.load(launch.kernel for launch in program.launches())
            gpu.set_up(partial(native.ape_load_program, data, len(data) // 8, ctypes.byref(handle)))
            self.queue, self._release, self.handle = native.ape_run, native.ape_release_program, handle.value

    def __del__(self) -> None:
        if self.handle:
            self._release(self.handle)

    def __call__(self, table: Table, stream: int, log: Log) -> None:
        if self.handle and log is None:
            return library.check(self.queue(self.handle, TABLE.pack(*table), stream))
        for step, operands in _unrolled(self._program, Operands._make(table)):
            match step:
                case Program():
                    self._read(step, operands, stream, log)
                case Launch() | Gemms() | BlasCall() | Fill() | CheckOverflow() | Skippable():
                    self._part(step)(operands, stream, None)
                case _:
                    step.run(operands, log)  # type: ignore[union-attr]

    def _part(self, step: Step) -> "Executable":
        if id(step) not in self._parts:
            self._parts[id(step)] = Executable(Program((step,)), self._ordinal)
        return self._parts[id(step)]

    def _read(self, program: Program, operands: Operands, stream: int, log: Log) -> None:
        """Run a program that has a reader, and log what it did."""
        assert program.reader and log is not None
        gpu = device.gpu(self._ordinal)

        def download(address: int, count: int) -> list[int]:
            words = np.empty(count, np.uint32)
            gpu.download(words, address, stream)
            return words.tolist()

        (offset, count), counter = program.reader.place, gpu.allocate(8, stream)
        try:
            gpu.zero(counter, 2, stream)
            self._part(program)(operands._replace(counter=counter), stream, None)
            low, high = download(counter, 2)
        finally:
            gpu.free(counter, stream)
        words = download(operands.workspace + offset, count) if count else []
        log.append(program.reader.outcome(words, high << 32 | low))


def _value(ref: Ref, operands: Operands) -> object:
    return operands[SLOTS[ref.operand]] + ref.offset if ref.operand else ref.offset


def _unrolled(step: Step, operands: Operands) -> Iterator[tuple[Step, Operands]]:
    """Yield in order the steps that hold no others, and the programs that have a reader, each with what it sees."""
    match step:
        case Program(reader=None):
            turns = iter([operands])
        case Rebound():
            own = operands._replace(**{name: _value(ref, operands) for name, ref in step.bindings.items()})  # type: ignore[arg-type]
            turns = iter([] if step.unless_in_place and own.c == own.out else [own])
        case Repeat():
            turns = (_advanced(operands, step, turn) for turn in range(step.count))
        case _:
            yield step, operands
            return
    for own in turns:
        for inner in step.steps:
            yield from _unrolled(inner, own)


def _advanced(operands: Operands, step: Repeat, turns: int) -> Operands:
    return operands._replace(**{name: getattr(operands, name) + turns * x for name, x in step.advances.items()})

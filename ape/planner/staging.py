"""Running a product of host arrays on a GPU."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ape.arrays import Geometry
from ape.cuda.engines import Runnable
from ape.cuda.runtime import device
from ape.cuda.runtime.device import PER_THREAD_STREAM
from ape.errors import ApeMemoryError, DeviceError
from ape.problem import ADDENDS, Operands, Problem

GPU_ERRORS = (ApeMemoryError, DeviceError)  # it is full, another process has taken it, or it has failed


def _nesting(x: Geometry) -> tuple[int, ...]:
    """The axes, from the outermost in memory to the innermost."""
    return tuple(sorted(range(len(x.shape)), key=lambda axis: -abs(x.strides[axis])))


def _compact(x: Geometry, ordinal: int) -> Geometry:
    return x.compact(_nesting(x), x.dtype, ordinal)


def _in_memory_order(x: Geometry) -> Geometry:
    return x.distinct().permuted(_nesting(x))


def on_gpu(problem: Problem, ordinal: int) -> Problem:
    """The product of the operands' copies."""
    a, moved = _compact(problem.a, ordinal), problem.mapped(lambda x: _compact(x, ordinal))
    b = a.transposed() if problem.symmetric else _compact(problem.b, ordinal)  # one copy may serve as both
    return replace(moved, a=a, b=b, prepared=None)


class _Progress:
    has_written = False


@dataclass(frozen=True)
class Staged:
    """Copies the operands in, runs `program` on the copies, and waits for the result."""

    problem: Problem
    program: Runnable
    ordinal: int
    fallback: Callable[[Exception, Operands], None] | None  # for when the GPU fails

    @property
    def workspace(self) -> int:
        """Of GPU memory, the copies included. NumPy has no allocator for it, so the driver's serves."""
        arrays = (getattr(self.problem, name) for name in (*self._inputs, "out"))
        return self.program.workspace + sum(x.distinct().nbytes for x in arrays if x)

    @property
    def _inputs(self) -> tuple[str, ...]:
        return ("a",) if self.problem.symmetric else ("a", "b", *ADDENDS)

    def __call__(self, operands: Operands) -> None:
        progress = _Progress()
        try:
            self._run(operands, progress)
        except GPU_ERRORS as error:
            if not self.fallback or progress.has_written:  # `out` may be `c`
                raise
            self.fallback(error, operands)

    def _run(self, operands: Operands, progress: _Progress) -> None:
        gpu, stream, problem = device.gpu(self.ordinal), PER_THREAD_STREAM, self.problem
        with gpu.current(), contextlib.ExitStack() as allocations:

            def allocate(n_bytes: int) -> int:
                address = gpu.allocate(n_bytes, stream)
                allocations.callback(gpu.free, address, stream)
                return address

            def upload(x: Geometry | None, address: int) -> int:
                if x is None or x.size == 0:
                    return 0
                array = np.ascontiguousarray(_in_memory_order(x).at(address))
                copy = allocate(array.nbytes)
                gpu.upload(copy, array, stream)
                gpu.wait(stream)  # `array` may be a temporary
                return copy

            allocations.callback(gpu.wait, stream)  # the driver gives freed memory back at a wait
            out, workspace = allocate(problem.out.nbytes), allocate(self.program.workspace)
            copies: dict[str, Any] = {
                name: upload(getattr(problem, name), getattr(operands, name)) for name in self._inputs
            }
            copies.setdefault("b", copies["a"])
            self.program(operands._replace(**copies, out=out, workspace=workspace, prepared=0, stream=stream))
            target = _in_memory_order(problem.out).at(operands.out)
            destination = target if target.flags.c_contiguous else np.empty(target.shape, target.dtype)
            gpu.wait(stream)
            progress.has_written = True
            gpu.download(destination, out, stream)
            if destination is not target:
                target[...] = destination

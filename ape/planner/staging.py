"""Running a product of host arrays on a GPU."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from ape.arrays import HOST, Geometry
from ape.cuda.runtime import Program, device, executor
from ape.cuda.runtime.device import PER_THREAD_STREAM
from ape.errors import ApeMemoryError, DeviceError
from ape.problem import Operands, Outcome, Problem
from ape.reference import engine as reference

GPU = 0  # that takes host arrays
GPU_ERRORS = (ApeMemoryError, DeviceError)  # it is full, another process has taken it, or it has failed


def _nesting(x: Geometry) -> tuple[int, ...]:
    """Return the axes, from the outermost in memory to the innermost."""
    return tuple(sorted(range(len(x.shape)), key=lambda axis: -abs(x.strides[axis])))


def _compact(x: Geometry) -> Geometry:
    return x.compact(_nesting(x), x.dtype, GPU)


def _in_memory_order(x: Geometry) -> Geometry:
    return x.distinct().permuted(_nesting(x))


def refusal() -> str | None:
    """Return why host arrays cannot go to a GPU, or None."""
    if reason := device.refusal(GPU):
        return reason
    return None if device.card(GPU).has_memory_pools else "it has no memory pools, which the copies of host arrays need"


def on_gpu(problem: Problem) -> Problem:
    """Return the product of the operands' copies."""
    a = _compact(problem.a)
    b = a.transposed() if problem.symmetric else _compact(problem.b)  # one copy may serve as both
    return replace(problem.mapped(_compact), a=a, b=b, prepared=None)


def program(problem: Problem, on_copies: Program, fallback: Callable[[str], Program] | None) -> Program:
    """Its workspace is GPU memory, the copies included. NumPy has no allocator for that, so the driver's serves."""
    inputs = {"a": problem.a} if problem.symmetric else problem.inputs_by_name
    copies = sum(x.distinct().nbytes for x in (*inputs.values(), problem.out))
    return Program((Staged(inputs, problem.out, on_copies, fallback),), on_copies.workspace + copies)


@dataclass
class Staged:
    """Copies the inputs in, runs a program on the copies, and waits for the result."""

    inputs: dict[str, Geometry]
    out: Geometry
    on_copies: Program
    fallback: Callable[[str], Program] | None  # the CPU's program, given why the GPU failed
    _executable: executor.Executable | None = None
    _unloadable: str | None = None  # why its kernels could not be loaded, which is slow to try again

    def run(self, operands: Operands, log: list[Outcome] | None) -> None:
        if not (reason := self._unloadable or self._try_the_gpu(operands, log)):
            return
        assert self.fallback
        executor.Executable(self.fallback(reason), HOST)(operands, 0, log)
        if log:
            log[-1] = replace(log[-1], engine=reference.NAME, note=reason)

    def _try_the_gpu(self, operands: Operands, log: list[Outcome] | None) -> str | None:
        """Return None once `out` is written, or else why the CPU must stand in."""
        has_written = False
        try:
            self._executable = self._executable or executor.Executable(self.on_copies, GPU)
            with self._multiplied(self._executable, operands, log) as download:
                has_written = True
                download()
        except GPU_ERRORS as error:
            if not self.fallback or has_written:  # `out` may be `c`
                raise
            reason = f"the GPU failed ({error})"
            self._unloadable = None if self._executable else reason
            return reason
        return None

    @contextlib.contextmanager
    def _multiplied(
        self, multiply: executor.Executable, operands: Operands, log: list[Outcome] | None
    ) -> Iterator[Callable[[], None]]:
        """Yield, once the GPU has the result, the function that brings it to `out`."""
        gpu, stream = device.gpu(GPU), PER_THREAD_STREAM
        with gpu.current(), contextlib.ExitStack() as allocations:

            def allocate(n_bytes: int) -> int:
                address = gpu.allocate(n_bytes, stream)
                allocations.callback(gpu.free, address, stream)
                return address

            def upload(x: Geometry, address: int) -> int:
                if x.size == 0:
                    return 0
                array = np.ascontiguousarray(_in_memory_order(x).at(address))
                copy = allocate(array.nbytes)
                gpu.upload(copy, array, stream)
                gpu.wait(stream)  # `array` may be a temporary
                return copy

            def download() -> None:
                gpu.download(destination, out, stream)
                if destination is not target:
                    target[...] = destination

            allocations.callback(gpu.wait, stream)  # the driver gives freed memory back at a wait
            out, workspace = allocate(self.out.nbytes), allocate(self.on_copies.workspace)
            copies = {name: upload(x, getattr(operands, name)) for name, x in self.inputs.items()}
            copies.setdefault("b", copies["a"])
            multiply(operands._replace(**copies, out=out, workspace=workspace, prepared=0), stream, log)
            target = _in_memory_order(self.out).at(operands.out)
            destination = target if target.flags.c_contiguous else np.empty(target.shape, target.dtype)
            gpu.wait(stream)
            yield download

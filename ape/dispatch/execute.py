"""Running a plan on the caller's arrays: on their device and stream, with their allocator."""

import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ape.arrays import HOST, Framework, Geometry, View, device_name
from ape.cuda.runtime import Gpu, device
from ape.dispatch import checks, streams
from ape.errors import ApeError, ApeMemoryError, ApeValueError
from ape.planner import Plan
from ape.problem import Operands, Outcome

_LARGE_RESULT = 16 << 30  # in bytes


class Call(NamedTuple):
    """A plan and the arguments to run it on."""

    plan: Plan
    result: Geometry  # of a new result, with the caller's axes
    alpha: complex
    beta: complex
    a: View
    b: View
    c: View | None = None
    out: View | None = None
    bias: View | None = None
    grad_at: View | None = None
    prepared: Any = 0

    @property
    def views(self) -> tuple[View | None, ...]:
        return self.a, self.b, self.c, self.out, self.bias, self.grad_at


def execute(call: Call, log: list[Outcome] | None = None) -> Any:
    """Run the call, and return its result."""
    ordinal, framework, out = call.plan.problem.device, call.a.framework, call.out
    with on_device(framework, ordinal) as (gpu, stream):
        with streams.joined(gpu, stream, call.views, out) if gpu else contextlib.nullcontext():
            result = _run(call, gpu, stream, log)
        return returned(result, is_given=out is not None)


def returned(result: View, is_given: bool) -> Any:
    """What the caller gets. This may queue work on the result's own stream, which must have waited for ours."""
    if not is_given:
        return result.array if result.geometry.shape else result.framework.scalar(result.array)
    result.framework.mark_written(result.array)
    return result.array if result.foreign is None else result.foreign


@contextlib.contextmanager
def on_device(framework: Framework, ordinal: int) -> Iterator[tuple[Gpu | None, int]]:
    """Make the device current, and yield it and the framework's stream on it."""
    gpu = None if ordinal == HOST else device.gpu(ordinal)
    with gpu.current() if gpu else contextlib.nullcontext():
        yield gpu, framework.stream(ordinal) if gpu else 0


@contextlib.contextmanager
def framework_context(framework: Framework, first: View) -> Iterator[Callable[..., Any]]:
    """`on_device` for a block that calls the framework's own functions too, on the device of the first operand.

    It yields `streams.joined` for the framework's stream.
    """
    ordinal = first.geometry.device
    try:
        with on_device(framework, ordinal) as (gpu, stream), framework.device(ordinal), np.errstate(all="ignore"):
            yield partial(streams.joined, gpu, stream) if gpu else lambda *_: contextlib.nullcontext()
    except ApeError:
        raise
    except first.framework.memory_errors as error:
        raise ApeMemoryError(f"Out of memory on {device_name(ordinal)}: {error}") from error


def require_room(framework: Framework, result: Geometry) -> None:
    """Raise now if a very large new array does not fit, because planning for it could take a long time."""
    if result.nbytes < _LARGE_RESULT:
        return
    checks.fits_in_memory(result.shape, result.dtype)
    try:
        with on_device(framework, result.device):
            framework.empty(result)
    except framework.memory_errors as error:
        raise ApeMemoryError(
            f"Out of memory on {device_name(result.device)}: an array of shape {result.shape} takes {result.nbytes} "
            "bytes. Free some, or compute the result in parts."
        ) from error


def out_of_memory(ordinal: int, result_bytes: int, workspace_bytes: int) -> ApeMemoryError:
    return ApeMemoryError(
        f"Out of memory on {device_name(ordinal)}: the result takes {result_bytes} bytes and the workspace "
        f"{workspace_bytes}. Free some, or lower the workspace with ape.set_workspace_limit."
    )


def _run(call: Call, gpu: Gpu | None, stream: int, log: list[Outcome] | None) -> View:
    capturing = gpu if gpu and gpu.is_capturing(stream) else None
    plan, framework, copy_back = call.plan.for_capture if capturing else call.plan, call.a.framework, None
    problem, addresses = plan.problem, [x.address if x else 0 for x in call.views]
    if problem.exact_bits and capturing:
        raise ApeValueError(
            f"An entry might not fit {problem.dtype}, and `algo` '{problem.algo}' waits for the GPU to find out, so it "
            "cannot be captured in a CUDA graph. Use algo='int16', which wraps, or a wider result."
        )
    if call.out and (problem.exact_bits or plan.overwrites_an_input(addresses)):
        plan, copy_back = plan.via_temporary  # with `exact_bits`, an overflow must leave `out` as it was
    scratch_bytes = max(plan.workspace, (copy_back or plan).workspace) if gpu else 0  # NumPy allocates as it goes
    n_bytes = scratch_bytes + (problem.out.nbytes if copy_back else 0)
    try:
        result = call.out or framework.empty(call.result)
    except framework.memory_errors as error:
        raise out_of_memory(problem.device, problem.out.nbytes, n_bytes) from error
    with scratch(framework, problem.out, n_bytes, capturing, stream) as workspace:
        (a, b, c, _, bias, grad_at), destination = addresses, workspace + scratch_bytes if copy_back else result.address
        memory = a, b, c if problem.c else 0, destination, workspace, call.prepared if plan.reuses_b else 0
        if plan.program:
            plan.program(Operands(*memory, 0, call.alpha, call.beta, bias, grad_at, stream, log))
        if copy_back and copy_back.program:
            copy_back.program(Operands(0, 0, destination, result.address, workspace, 0, 0, 0, 1, stream=stream))
    return result


@contextlib.contextmanager
def scratch(framework: Framework, out: Geometry, n_bytes: int, capturing: Gpu | None, stream: int) -> Iterator[int]:
    """Yield the address of a workspace for the work that the block queues to make `out`."""
    workspace, graph = 0, None
    try:
        if n_bytes and capturing and not streams.is_reserved(capturing, framework, stream):
            # The framework would hand this memory out again between replays, so the graph owns it instead.
            workspace, graph = capturing.allocate(n_bytes, stream), capturing
        elif n_bytes:
            _owner, workspace = framework.scratch(n_bytes, out.device)()
    except framework.memory_errors as error:
        raise out_of_memory(out.device, out.nbytes, n_bytes) from error
    try:
        yield workspace
    except MemoryError as error:
        raise ApeMemoryError(f"Out of memory: {error}") from error
    finally:
        if graph:
            graph.free(workspace, stream)

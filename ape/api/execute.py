"""Running a plan on the caller's arrays: on their device and stream, with their allocator."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from ape.api import streams
from ape.arrays import HOST, Framework, Geometry, View, device_name
from ape.cuda.runtime import device
from ape.cuda.runtime.device import Gpu
from ape.errors import ApeMemoryError, ApeValueError
from ape.planner import Plan
from ape.problem import ADDENDS, Operands, Outcome


class Call(NamedTuple):
    """A plan and the arguments to run it on."""

    plan: Plan
    result: Geometry  # of a new result, with the caller's axes
    a: View
    b: View
    c: View | None
    out: View | None
    alpha: float
    beta: float
    prepared: Any = 0
    bias: View | None = None
    grad_at: View | None = None


def execute(call: Call, log: list[Outcome] | None = None) -> Any:
    """Run the call, and return its result."""
    ordinal = call.plan.problem.device
    if ordinal == HOST:
        return _returned(call, _run(call, None, 0, log))
    gpu, framework = device.gpu(ordinal), call.a.framework
    pushed = gpu.enter()
    try:
        stream = framework.stream(ordinal)
        views = [x for x in (call.a, call.b, call.c, call.out, call.bias, call.grad_at) if x]
        if all(streams.is_at_home(x, framework, stream) for x in views):
            return _returned(call, _run(call, gpu, stream, log))
        with streams.joined(gpu, stream, views, call.out):
            result = _run(call, gpu, stream, log)
        return _returned(call, result)
    finally:
        if pushed:
            gpu.leave()


def _returned(call: Call, result: Any) -> Any:
    """What the caller gets. The framework of `out` may work on it here, so its stream must have waited for ours."""
    if call.out is None:
        return result if call.result.shape else call.a.framework.scalar(result)
    call.out.framework.mark_written(result)
    return result if call.out.foreign is None else call.out.foreign


@contextlib.contextmanager
def on_device(framework: Framework, ordinal: int) -> Iterator[int]:
    """Make the device current, and yield the framework's stream on it."""
    if ordinal == HOST:
        yield 0
    else:
        with device.gpu(ordinal).current():
            yield framework.stream(ordinal)


def out_of_memory(ordinal: int, result_bytes: int, workspace_bytes: int) -> ApeMemoryError:
    return ApeMemoryError(
        f"Out of memory on {device_name(ordinal)}: the result takes {result_bytes} bytes and the workspace "
        f"{workspace_bytes}. Free some, or lower the workspace with ape.set_workspace_limit."
    )


def _run(call: Call, gpu: Gpu | None, stream: int, log: list[Outcome] | None) -> Any:
    plan, geometry, a, b, c, out, alpha, beta, prepared, bias, grad_at = call
    problem, framework, copy_back = plan.problem, a.framework, None
    if problem.exact_bits and gpu and gpu.is_capturing(stream):
        raise ApeValueError(
            f"An entry might not fit {problem.dtype}, and `algo` '{problem.algo}' waits for the GPU to find out, so it "
            "cannot be captured in a CUDA graph. Use algo='int16', which wraps, or a wider result."
        )
    if out and (problem.exact_bits or _out_overlaps_an_input(call, out)):  # an overflow must leave `out` as it was
        plan, copy_back = plan.via_temporary
    program = plan.program
    # On the host, NumPy allocates as it goes.
    scratch_bytes = max(x.workspace for x in (plan, copy_back or plan)) if gpu else 0
    temporary_bytes = problem.out.nbytes if copy_back else 0
    n_bytes, workspace, graph_owned = scratch_bytes + temporary_bytes, 0, None
    try:
        result, target = (out.array, out.address) if out else framework.empty(geometry)
        if gpu and n_bytes and gpu.is_capturing(stream) and not streams.is_reserved(gpu, framework, stream):
            # The framework would hand this memory out again between replays, so the graph owns it instead.
            workspace, graph_owned = gpu.allocate(n_bytes, stream), gpu
        elif n_bytes:
            _owner, workspace = framework.workspace(n_bytes, problem.device)
    except framework.memory_errors as error:
        raise out_of_memory(problem.device, problem.out.nbytes, n_bytes) from error
    try:
        destination = workspace + scratch_bytes if copy_back else target
        c_address = c.address if c and problem.c else 0
        addends = bias.address if bias else 0, grad_at.address if grad_at else 0
        if program:
            program(
                Operands(
                    a.address,
                    b.address,
                    c_address,
                    destination,
                    workspace,
                    prepared,
                    0,
                    alpha,
                    beta,
                    *addends,
                    stream,
                    log,
                )
            )
        if copy_back and copy_back.program:
            copy_back.program(Operands(0, 0, destination, target, workspace, 0, 0, 0, 1, stream=stream))
    except MemoryError as error:
        raise ApeMemoryError(f"Out of memory: {error}") from error
    finally:
        if graph_owned:
            graph_owned.free(workspace, stream)
    return result


def _out_overlaps_an_input(call: Call, out: View) -> bool:
    """Whether writing an entry of `out` could change what a later entry reads."""
    problem, (*extents, (low, high)) = call.plan.problem, call.plan.extents
    low, high = low + out.address, high + out.address
    views = call.a, call.b, call.c, call.bias, call.grad_at
    for name, view, (start, end) in zip(("a", "b", *ADDENDS), views, extents, strict=True):
        if view and view.address + start < high and low < view.address + end and (x := getattr(problem, name)):
            in_step = (view.address, x.strides, x.dtype.itemsize) == (
                out.address,
                problem.out.strides,
                problem.dtype.itemsize,
            )
            is_read_first = in_step and name in ADDENDS and not problem.symmetric
            if not is_read_first and x.overlaps(view.address, problem.out, out.address):
                return True
    return False

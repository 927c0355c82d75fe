"""Running a planned call on the caller's arrays: on their device and stream, with their allocator."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ape.arrays import HOST, Framework, Geometry, View, device_name
from ape.cuda.runtime import Gpu, device
from ape.cuda.runtime.executor import Log
from ape.dispatch import checks, streams
from ape.dispatch.cache import cached
from ape.dispatch.plans import CachedPlan, plan_for_calls
from ape.errors import ApeError, ApeMemoryError, ApeValueError
from ape.problem import SLOTS, Operands, Outcome, Problem, Routine

_LARGE_RESULT = 16 << 30  # in bytes
USUAL_SCALARS = {beta: Operands.of_scalars(1, beta) for beta in (0, 1)}  # by beta
COPYING = Operands.of_scalars(alpha=0, beta=1)  # the scalars of a `Product.copying`


@dataclass
class PlannedCall:
    """A plan and the arguments to run it on. The arrays go by their names in `Operands`."""

    plan: CachedPlan
    arrays: dict[str, View | None]  # that the caller gives or leaves out, in the order of the fast path's
    results: dict[str, Geometry]  # the new arrays, with the caller's axes
    scalars: Operands

    def __post_init__(self) -> None:
        self.given = {name: x for name, x in self.arrays.items() if x}
        self.framework = next(iter(self.given.values())).framework  # whose stream and allocator the call uses
        self.out = self.given.get("out") if self.plan.problem.writes_out else None  # the caller's, for the result

    def is_used(self, name: str) -> bool:
        """Whether the program may see this array's address. It must not see that of a `c` whose beta is 0."""
        return name != "c" or self.plan.problem.always_reads_c or bool(self.scalars.beta or self.scalars.beta_imaginary)

    def execute(self, log: Log = None) -> Any:
        """Run the call. Return `out`, or the new array, or a list if there are several."""
        plan, framework, out, arrays = self.plan, self.framework, self.out, self.given.copy()
        with on_device(framework, plan.problem.device) as (gpu, stream):
            with streams.joined(gpu, stream, [*arrays.values()], out) if gpu else contextlib.nullcontext():
                try:
                    for name, geometry in self.results.items():
                        arrays[name] = framework.empty(geometry)
                except framework.memory_errors as error:
                    raise out_of_memory(plan.problem.device, plan.problem.out.nbytes, plan.workspace) from error
                self.queue(arrays, gpu if gpu and gpu.is_capturing(stream) else None, stream, log)
            if out:
                return returned(out, is_given=True)
            results = [returned(arrays[name], is_given=False) for name in self.results]
        return results[0] if len(results) == 1 else results

    def table(self, arrays: dict[str, View]) -> list[Any]:
        table: list[Any] = [*self.scalars]
        for name, x in arrays.items():
            table[SLOTS[name]] = x.address if self.is_used(name) else 0
        return table

    def queue(self, arrays: dict[str, View], capturing: Gpu | None, stream: int, log: Log) -> None:
        """Queue the work on arrays that are all there. The device is current."""
        plan, table, copy_back = self.plan.for_capture() if capturing else self.plan, self.table(arrays), None
        problem, own_log = plan.problem, None if log is None else list[Outcome]()
        if problem.exact_bits and capturing:
            raise ApeValueError(
                f"An entry might not fit {problem.dtype}, and `algo` '{problem.algo}' waits for the GPU to find out, "
                "so it cannot be captured in a CUDA graph. Use algo='int16', which wraps, or a wider result."
            )
        if plan.program:
            if self.out and (problem.exact_bits or plan.overwrites_an_input(table)):
                plan, copy_back = plan.via_temporary()  # with `exact_bits`, an overflow must leave `out` as it was
            run, copy = plan.executable(), copy_back and copy_back.executable()
            is_own = problem.device == HOST and isinstance(problem, Problem)  # NumPy allocates that as it goes
            scratch_bytes = 0 if is_own else max(plan.workspace, (copy_back or plan).workspace)
            n_bytes = scratch_bytes + (problem.out.nbytes if copy else 0)
            with _scratch(self.framework, problem.out, n_bytes, capturing, stream) as workspace:
                out, table[SLOTS["workspace"]] = table[SLOTS["out"]], workspace
                target = table[SLOTS["out"]] = workspace + scratch_bytes if copy else out
                run(table, stream, own_log)
                if copy:
                    copy(COPYING._replace(c=target, out=out, workspace=workspace), stream, None)
        if log is not None:
            products = int(isinstance(problem, Problem) and problem.k > 0 and plan.program is not None)
            log += (replace(x, engine=x.engine or plan.engine) for x in own_log or [Outcome(plan.algo, products)])


def returned(result: View, is_given: bool) -> Any:
    """Return what the caller gets. This may queue work on the result's own stream, which must have waited for ours."""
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


@cached
def checked_plan(
    check: Callable[..., tuple[Problem | Routine, Geometry]], maker: Framework | None, limit: int, *arguments: Any
) -> tuple[CachedPlan, Geometry]:
    """Check and plan a call. `maker` is the framework that will allocate the result, unless the caller gives `out`."""
    problem, result = check(*arguments)
    if maker:
        require_room(maker, result)
    return plan_for_calls(problem, limit), result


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


@contextlib.contextmanager
def _scratch(framework: Framework, out: Geometry, n_bytes: int, capturing: Gpu | None, stream: int) -> Iterator[int]:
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

"""The short path of a repeated call on a GPU: one look-up, the allocation, and the launches.

The first call with some geometries and options takes the general path, which checks them. So does any call that is
unusual in another way: a lazy, foreign or prepared operand, an `out` that overlaps an input, or a graph capture.
"""

from collections.abc import Callable
from operator import lt
from typing import Any, NamedTuple

from ape.api import settings
from ape.api.execute import Call, execute
from ape.api.uncompiled import uncompiled
from ape.arrays import Framework, Geometry
from ape.arrays.views import FRAMEWORKS
from ape.cuda.runtime import device
from ape.cuda.runtime.device import Gpu
from ape.planner import PLANS_KEPT, Plan
from ape.problem import Operands


class _Shortcut(NamedTuple):
    gpu: Gpu
    plan: Plan
    result: Geometry
    alpha: float
    beta: float
    spans: list[int]  # the bytes that each array needs from its address on


SHORTCUTS: dict[tuple[Any, ...], _Shortcut] = {}


@uncompiled
def run(planned: Callable[..., Call], arrays: tuple[Any, ...], options: tuple[Any, ...]) -> Any:
    """Return the result of `planned(arrays, *options)`. The arrays are in the order of `ape.problem.ARRAYS`."""
    framework = FRAMEWORKS.get(type(arrays[0]))
    if not (framework and (identity := framework.identify(arrays))):
        return execute(planned(arrays, *options))
    geometries, addresses, rooms = identity
    key = (planned, settings.override, settings.workspace_limit, *geometries, *options, *map(type, options))
    try:
        shortcut = SHORTCUTS.get(key)
    except TypeError:  # an option is a list or an array
        return execute(planned(arrays, *options))
    if shortcut and not any(map(lt, rooms, shortcut.spans)):
        result = _take(shortcut, framework, addresses, arrays[3])
        if result is not None:
            return result
    call = planned(arrays, *options)
    if not shortcut and call.plan.program and not call.plan.problem.exact_bits:
        if len(SHORTCUTS) >= PLANS_KEPT:
            SHORTCUTS.clear()
        spans = [x.geometry.extent()[1] for x in call.views if x]
        SHORTCUTS[key] = _Shortcut(device.gpu(call.result.device), call.plan, call.result, call.alpha, call.beta, spans)
    return execute(call)


def _take(shortcut: _Shortcut, framework: Framework, addresses: list[int], out: Any) -> Any:
    """Return the result, or None to leave the call to the general path."""
    gpu, plan, geometry, alpha, beta, _ = shortcut
    (a, b, c, target, bias, grad_at), result, workspace = addresses, out, 0
    pushed = gpu.enter()
    try:
        stream = framework.stream(gpu.ordinal)
        if (stream and gpu.is_capturing(stream)) or (out is not None and plan.spoils_an_input(addresses)):
            return None
        try:
            if out is None:
                result, target = framework.empty(geometry)
            if plan.workspace:
                _owner, workspace = framework.workspace(plan.workspace, gpu.ordinal)
        except framework.memory_errors:
            return None
        plan.program(Operands(a, b, c if beta else 0, target, workspace, 0, 0, alpha, beta, bias, grad_at, stream))  # type: ignore[misc]
        if out is not None:
            framework.mark_written(out)
        return result
    finally:
        if pushed:
            gpu.leave()

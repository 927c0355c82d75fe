"""The short path of a repeated call on a GPU: one look-up, the allocation, and the launches.

The first call with some geometries and options takes the general path, which checks them. So does any call that is
unusual in another way: a lazy, foreign or prepared operand, an `out` that overlaps an input, or a graph capture.
"""

from collections.abc import Callable
from operator import lt
from typing import Any

from ape.api import settings
from ape.api.execute import Call, execute
from ape.api.uncompiled import uncompiled
from ape.arrays.views import FRAMEWORKS
from ape.cuda.runtime import device
from ape.engines import Runnable
from ape.planner import PLANS_KEPT
from ape.problem import Operands

_new = tuple.__new__  # twice as fast as a named tuple's own constructor

# Runs a call, given its addresses, the room after each, and `out`. It returns None to leave it to the general path.
_Shortcut = Callable[[list[int], list[int], Any], Any]

SHORTCUTS: dict[tuple[Any, ...], _Shortcut] = {}


@uncompiled
def run(planned: Callable[..., Call], arrays: tuple[Any, ...], options: tuple[Any, ...]) -> Any:
    """Return the result of `planned(arrays, *options)`. The arrays are in the order of `ape.problem.ARRAYS`."""
    framework = FRAMEWORKS.get(type(arrays[0]))
    if not (framework and (identity := framework.identify(arrays))):
        return execute(planned(arrays, *options))
    geometries, addresses, rooms = identity
    geometries += planned, options, settings.override, settings.workspace_limit
    try:
        shortcut = SHORTCUTS.get(key := tuple(geometries))
    except TypeError:  # an option is an array
        return execute(planned(arrays, *options))
    if shortcut and (result := shortcut(addresses, rooms, arrays[3])) is not None:
        return result
    call = planned(arrays, *options)
    if not shortcut and call.plan.program and not call.plan.problem.exact_bits:
        if len(SHORTCUTS) >= PLANS_KEPT:
            SHORTCUTS.clear()
        SHORTCUTS[key] = _shortcut_for(call, call.plan.program)
    return execute(call)


def _shortcut_for(call: Call, program: Runnable) -> _Shortcut:
    """Whatever it keeps must not refer to the call's arrays."""
    plan, framework, alpha, beta, ordinal = call.plan, call.a.framework, call.alpha, call.beta, call.result.device
    gpu, spans = device.gpu(ordinal), [x.geometry.extent()[1] for x in call.views if x]
    new_result = framework.allocator(call.result)
    new_workspace = framework.scratch(plan.workspace, ordinal) if plan.workspace else None
    current_stream, queue = framework.stream, program.__call__

    def shortcut(addresses: list[int], rooms: list[int], out: Any) -> Any:
        (a, b, c, target, bias, grad_at), result, workspace = addresses, out, 0
        if True in map(lt, rooms, spans) or (out is not None and plan.spoils_an_input(addresses)):
            return None
        pushed = gpu.enter()
        try:
            if (stream := current_stream(ordinal)) and gpu.is_capturing(stream):
                return None
            try:
                if out is None:
                    result, target = new_result()
                if new_workspace:
                    _owner, workspace = new_workspace()
            except framework.memory_errors:
                return None
            queue(
                _new(
                    Operands,
                    (a, b, c if beta else 0, target, workspace, 0, 0, alpha, beta, bias, grad_at, stream, None),
                )
            )
            if out is not None:
                framework.mark_written(out)
            return result
        finally:
            if pushed:
                gpu.leave()

    return shortcut

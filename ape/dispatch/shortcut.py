"""The short path of a repeated call on a GPU: one look-up, the allocation, and the launches.

The first call with some geometries and options takes the general path, which checks them. So does any call that is
unusual in another way: a lazy, foreign or prepared operand, an `out` that overlaps an input, or a graph capture.
"""

from collections.abc import Callable
from typing import Any

from ape.arrays import HOST
from ape.cuda.runtime import device
from ape.dispatch import settings
from ape.dispatch.execute import Call, execute
from ape.dispatch.uncompiled import uncompiled
from ape.planner import PLANS_KEPT
from ape.problem import Operands

_new = tuple.__new__  # twice as fast as a named tuple's own constructor

_VARIANTS_KEPT = 8  # of one set of shapes and options: other dtypes, strides or devices
_UNLIKE = object()

# Each takes a call's arrays and runs it. It returns _UNLIKE if it was made for others, or None if it is unusual.
SHORTCUTS: dict[tuple[Any, ...], tuple[Callable[[tuple[Any, ...]], Any], ...]] = {}


def run_in_a_kernel(planned: Callable[..., Call], arrays: tuple[Any, ...], options: tuple[Any, ...]) -> Any:
    """Return the result of `planned(arrays, *options)`. The arrays are in the order of `ape.problem.ARRAYS`.

    Dynamo must not be watching. The public functions call `run`, which sees to that.
    """
    a, b, c, out, bias, grad_at = arrays
    try:
        others = c is None, out is None, bias is None, grad_at is None
        key = a.shape, b.shape, others, planned, options, settings.override, settings.workspace_limit
        variants = SHORTCUTS.get(key, ())
    except (AttributeError, RuntimeError, TypeError):  # an operand has no shape, or an option is an array
        return execute(planned(arrays, *options))
    for shortcut in variants:
        if (result := shortcut(arrays)) is not _UNLIKE:
            return execute(planned(arrays, *options)) if result is None else result
    call = planned(arrays, *options)
    # Another thread may have set the limit since the key was made.
    if call.plan.limit <= key[-1] == settings.workspace_limit and (new := _shortcut_for(call, arrays)):
        remember(key, (new, *variants))
    return execute(call)


run = uncompiled(run_in_a_kernel)


def remember(key: tuple[Any, ...], variants: tuple[Callable[[tuple[Any, ...]], Any], ...]) -> None:
    if len(SHORTCUTS) >= PLANS_KEPT:
        SHORTCUTS.clear()
    SHORTCUTS[key] = variants[:_VARIANTS_KEPT]


def _shortcut_for(call: Call, arrays: tuple[Any, ...]) -> Callable[[tuple[Any, ...]], Any] | None:
    """What it returns must keep none of the arrays alive."""
    plan, framework, alpha, beta, ordinal = call.plan, call.a.framework, call.alpha, call.beta, call.result.device
    if ordinal == HOST or plan.program is None or plan.problem.exact_bits:
        return None
    matchers = []
    for index, (array, x) in enumerate(zip(arrays, call.views, strict=True)):
        if x:
            is_plain = x.array is array and x.framework is framework and x.geometry.size and not x.is_lazy
            if not (is_plain and (match := framework.matcher(x))):
                return None
            matchers.append((index, match))
    gpu, current_stream, queue = device.gpu(ordinal), framework.stream, plan.program.__call__
    new_result = framework.allocator(call.result)
    new_workspace = framework.scratch(plan.workspace, ordinal) if plan.workspace else None

    def shortcut(arrays: tuple[Any, ...]) -> Any:
        addresses = [0, 0, 0, 0, 0, 0]
        for index, match in matchers:
            if not (address := match(arrays[index])):
                return _UNLIKE
            addresses[index] = address
        (a, b, c, target, bias, grad_at), result, workspace = addresses, arrays[3], 0
        pushed = gpu.enter()
        try:
            stream = current_stream(ordinal)
            if (stream and gpu.is_capturing(stream)) or (target and plan.overwrites_an_input(addresses)):
                return None
            try:
                if not target:
                    result, target = new_result()
                if new_workspace:
                    _owner, workspace = new_workspace()
            except framework.memory_errors:
                return None
            operands = a, b, c if beta else 0, target, workspace, 0, 0, alpha, beta, bias, grad_at, stream, None
            queue(_new(Operands, operands))
            if addresses[3]:
                framework.mark_written(result)
            return result
        finally:
            if pushed:
                gpu.leave()

    return shortcut

"""The entrance of every call, and the short way of a repeated one on a GPU: a look-up, allocation and launches.

The first call with some geometries and options is checked and planned. So is any call that is unusual in another way:
a lazy, foreign or prepared operand, an `out` that overlaps an input, or a graph capture.
"""

from array import array
from collections.abc import Callable
from typing import Any

from ape.arrays import HOST
from ape.cuda.runtime import device
from ape.dispatch import settings
from ape.dispatch.cache import CACHE
from ape.dispatch.execute import PlannedCall, on_device
from ape.dispatch.uncompiled import uncompiled
from ape.native import library
from ape.problem import SLOTS, TABLE

_VARIANTS_KEPT = 8  # of one set of shapes and options: other dtypes, strides or devices
_UNLIKE = object()
_WORKSPACE = SLOTS["workspace"]

# It takes a call's arrays and runs it. It returns _UNLIKE if it was made for others, or None if the call is unusual.
_Shortcut = Callable[[tuple[Any, ...]], Any]


def run_uncompiled(planned: Callable[..., PlannedCall], arrays: tuple[Any, ...], options: tuple[Any, ...]) -> Any:
    """Return the result of `planned(*arrays, *options)`, whose own `arrays` must start with these, in this order.

    Dynamo must not be watching, as it is not inside an operator. The public functions call `run`, which sees to that.
    """
    limit = settings.workspace_limit
    try:
        key = planned, arrays[0].shape, arrays[1].shape, options, settings.override, limit
        variants = CACHE[key] or ()
    except (AttributeError, RuntimeError, TypeError):  # an operand has no shape, or an option is an array
        return planned(*arrays, *options).execute()
    for shortcut in variants:
        if (result := shortcut(arrays)) is not _UNLIKE:
            return planned(*arrays, *options).execute() if result is None else result
    call = planned(*arrays, *options)
    # Another thread may have set the limit since the key was made.
    if call.plan.limit <= limit == settings.workspace_limit and (shortcut := _shortcut_for(call, arrays)):
        CACHE.keep(key, (shortcut, *variants)[:_VARIANTS_KEPT])
        if (result := shortcut(arrays)) is not _UNLIKE and result is not None:
            return result
    return call.execute()


run = uncompiled(run_uncompiled)


def _shortcut_for(call: PlannedCall, arrays: tuple[Any, ...]) -> _Shortcut | None:
    """Return the short way for calls like this one, if there can be one. It must keep none of the arrays alive."""
    plan, framework, ordinal = call.plan, call.framework, call.plan.problem.device
    if ordinal == HOST or plan.program is None or plan.problem.exact_bits:
        return None
    matchers, absent = [], [index for index, given in enumerate(arrays) if given is None]
    for index, (given, (name, x)) in enumerate(zip(arrays, call.arrays.items(), strict=False)):
        if given is not None:
            if not (x and x.array is given and x.framework is framework and x.geometry.size and not x.is_lazy):
                return None
            if not (match := framework.matcher(x)):
                return None
            matchers.append((index, SLOTS[name], call.is_used(name), match))
    out_index = list(call.arrays).index("out") if call.out else None
    with on_device(framework, ordinal) as (_, stream):
        if (gpu := device.gpu(ordinal)).is_capturing(stream):  # which may take another plan, and so other kernels
            return None
    current_stream, executable, template = framework.stream, plan.executable(), array("Q", TABLE.pack(*call.scalars))
    allocators = [(SLOTS[name], framework.allocator(x)) for name, x in call.results.items()]
    new_workspace = framework.scratch(plan.workspace, ordinal) if plan.workspace else None

    def shortcut(arrays: tuple[Any, ...]) -> Any:
        table, results = template[:], []
        for index, slot, is_used, match in matchers:
            if not (address := match(arrays[index])):
                return _UNLIKE
            if is_used:
                table[slot] = address
        for index in absent:
            if arrays[index] is not None:
                return _UNLIKE
        pushed = gpu.enter()
        try:
            stream = current_stream(ordinal)
            if (stream and gpu.is_capturing(stream)) or (out_index and plan.overwrites_an_input(table)):
                return None
            try:
                for slot, allocate in allocators:
                    result, table[slot] = allocate()
                    results.append(result)
                if new_workspace:
                    _owner, table[_WORKSPACE] = new_workspace()
            except framework.memory_errors:
                return None
            if status := executable.queue(executable.handle, table.tobytes(), stream):
                library.check(status)
            if out_index:
                framework.mark_written(result := arrays[out_index])
            return results if len(results) > 1 else result
        finally:
            if pushed:
                gpu.leave()

    return shortcut

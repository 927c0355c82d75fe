"""The short path of a repeated call of the fused kernels, as `ape.dispatch.shortcut` is for a product."""

from collections.abc import Callable
from typing import Any

from ape.cuda.runtime import device
from ape.cuda.runtime.executor import Executable
from ape.dispatch import passes, settings
from ape.dispatch.passes import Arrays, Options
from ape.dispatch.shortcut import SHORTCUTS, remember
from ape.problem import AttentionOperands

# It returns None for arrays that it was not made for, and for a call that is unusual in another way.
_Shortcut = Callable[[tuple[Any, ...]], list[Any] | None]


def run(completed: Callable[[tuple[Any, ...]], Arrays], inputs: tuple[Any, ...], options: Options) -> list[Any]:
    """Run a pass, and return the arrays that it made.

    `inputs` are in the order of `Arrays`, with None for each result. `completed` views them and allocates the results.
    """
    try:
        key = completed, inputs[0].shape, inputs[1].shape, inputs[3] is None, options, settings.workspace_limit
        variants = SHORTCUTS.get(key, ())
    except (AttributeError, RuntimeError, TypeError):  # an operand has no shape
        key, variants = None, ()
    for shortcut in variants:
        if results := shortcut(inputs):
            return results  # type: ignore[no-any-return]
    arrays = completed(inputs)
    program = passes.run(arrays, options)
    if key and program and (new := _shortcut_for(program, arrays, inputs, options)):
        remember(key, (new, *variants))
    return [x.array for x, given in zip(arrays, inputs, strict=True) if x and given is None]


def _shortcut_for(program: Executable, arrays: Arrays, inputs: tuple[Any, ...], options: Options) -> _Shortcut | None:
    """What it returns must keep none of the arrays alive."""
    framework, ordinal, matchers, allocators = arrays.q.framework, arrays.q.geometry.device, [], []
    for index, (x, given) in enumerate(zip(arrays, inputs, strict=True)):
        if x and given is None:
            allocators.append((index, framework.allocator(x.geometry)))
        elif x:
            if not (x.array is given and x.framework is framework and (match := framework.matcher(x))):
                return None
            matchers.append((index, match))
    gpu, new_workspace = device.gpu(ordinal), framework.scratch(program.workspace, ordinal)
    scalars = options.scale_for(arrays.q.geometry.shape[-1]), options.dropout

    def shortcut(inputs: tuple[Any, ...]) -> list[Any] | None:
        addresses: Any = [0] * len(inputs)
        for index, match in matchers:
            if not (address := match(inputs[index])):
                return None
            addresses[index] = address
        pushed, results = gpu.enter(), []
        try:
            if gpu.is_capturing(stream := framework.stream(ordinal)):
                return None
            try:
                for index, allocate in allocators:
                    result, addresses[index] = allocate()
                    results.append(result)
                _owner, workspace = new_workspace()
            except framework.memory_errors:
                return None
            program(AttentionOperands._make((*addresses, workspace, *scalars, stream, None)))
            return results
        finally:
            if pushed:
                gpu.leave()

    return shortcut

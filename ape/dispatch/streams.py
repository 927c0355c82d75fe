"""Keeping a call in order with the other streams that its arrays belong to, and their memory alive."""

import contextlib
from collections.abc import Iterator, Sequence

from ape.arrays import Framework, View
from ape.cuda.runtime.device import PER_THREAD_STREAM, Gpu
from ape.errors import ApeValueError


def is_reserved(gpu: Gpu, framework: Framework, stream: int) -> bool:
    """Whether the stream is being captured, and memory that the framework frees meanwhile stays with the graph."""
    return gpu.is_capturing(stream) and framework.reserves_for(gpu.capture_id(stream), gpu.ordinal)


@contextlib.contextmanager
def joined(gpu: Gpu, stream: int, arrays: Sequence[View | None], out: View | None) -> Iterator[None]:
    """Order the block's work on `stream` after that of the arrays' own streams, and theirs after it."""
    views = [x for x in arrays if x]
    others = {x.framework.stream(gpu.ordinal) for x in views} - {stream}
    if gpu.is_capturing(stream):
        others = set(filter(gpu.is_capturing, others))
        _refuse_lazy_arrays(gpu, views)
    for other in others:
        gpu.order(other, stream)
    is_running = not gpu.is_capturing(stream)  # waiting for a captured stream joins its capture
    away = [x for x in views if x.made and (x.made.stream != stream or stream == PER_THREAD_STREAM)]
    for x in away if is_running else ():
        x.made.hold_back(stream)
    try:
        yield
    finally:
        for other in others:
            gpu.order(stream, other)
        # DLPack tells of no stream that could wait for ours, and its exporters reuse memory as soon as it is let go.
        if is_running and out and out.foreign is not None:
            gpu.wait(stream)
        elif is_running and (borrowed := away + [x for x in views if x.foreign is not None]):
            gpu.keep(borrowed, stream)


def _refuse_lazy_arrays(gpu: Gpu, views: Sequence[View]) -> None:
    if any(x.is_lazy and not is_reserved(gpu, x.framework, x.framework.stream(gpu.ordinal)) for x in views):
        raise ApeValueError(
            "An operand is a lazily conjugated, negated or zero tensor, or a JAX array, so ape reads a copy of it, "
            "which this graph cannot own. Pass a plain tensor or CuPy array, or capture tensors with torch.cuda.graph."
        )

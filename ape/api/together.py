"""For a function of several steps, some of which are a framework's own: one framework, device and stream for all."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from ape.api import streams
from ape.api.execute import on_device
from ape.arrays import HOST, Framework, Geometry, View, device_name
from ape.arrays.views import framework_of
from ape.errors import ApeError, ApeMemoryError


def new(framework: Framework, geometry: Geometry) -> View:
    array, address = framework.allocator(geometry)()
    return View(array, framework, address, geometry)


def framework_for(views: Sequence[View | None]) -> Framework:
    """One that can make windows on all these arrays."""
    first, *others = {x.framework: x.geometry.device for x in views if x}.items()
    return framework_of("numpy" if first[1] == HOST else "cupy") if others else first[0]


@contextlib.contextmanager
def working_with(framework: Framework, first: View) -> Iterator[Callable[..., Any]]:
    """Make the device of the first operand current. What this yields is `streams.joined` for the framework's stream."""
    ordinal = first.geometry.device
    try:
        with on_device(framework, ordinal) as (gpu, stream), framework.device(ordinal), np.errstate(all="ignore"):
            yield partial(streams.joined, gpu, stream) if gpu else lambda *_: contextlib.nullcontext()
    except ApeError:
        raise
    except first.framework.memory_errors as error:
        raise ApeMemoryError(f"Out of memory on {device_name(ordinal)}: {error}") from error


def returned(result: View, is_given: bool) -> Any:
    """What the caller gets, once the result has been written."""
    if not is_given:
        return result.array if result.geometry.shape else result.framework.scalar(result.array)
    result.framework.mark_written(result.array)
    return result.array if result.foreign is None else result.foreign

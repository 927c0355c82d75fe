"""Recomputing a non-reentrant checkpoint under the `precision` that it first ran under.

PyTorch restores autocast and the random state there, and has no hook for anything else. So the attribute in which it
keeps the function to recompute becomes a property.
"""

import functools
import inspect
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from torch.utils import checkpoint

_FUNCTION, _CONTEXT = "recompute_fn", "ape_context"

Context = Callable[[], AbstractContextManager[object]]


@functools.cache
def recompute_within(as_now: Callable[[], Context], outside: Context) -> None:
    """`as_now` is called as each checkpoint begins. Those that began before this call get `outside`."""
    frames: Any = getattr(checkpoint, "_CheckpointFrame", None)
    if frames is None or _FUNCTION not in inspect.signature(frames).parameters:
        message = "ape.torch.precision cannot follow this PyTorch's checkpoints. Put the `with` inside their functions."
        warnings.warn(message, RuntimeWarning, stacklevel=4)
        return

    def remember(frame: Any, function: Callable[..., Any]) -> None:
        vars(frame).update({_FUNCTION: function, _CONTEXT: as_now()})

    def recompute(frame: Any, *args: Any) -> Any:
        with vars(frame).get(_CONTEXT, outside)():
            return vars(frame)[_FUNCTION](*args)

    setattr(frames, _FUNCTION, property(lambda frame: functools.partial(recompute, frame), remember))

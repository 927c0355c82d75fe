"""Recomputing a non-reentrant checkpoint under the `precision` that it first ran under.

PyTorch restores autocast and the random state there, and has no hook for anything else. So the attribute in which it
keeps the function to recompute becomes a property.
"""

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from ape.arrays.of_torch import private
from ape.routing import aten

_FUNCTION, _CONTEXT = private.RECOMPUTE, "ape_context"

Context = Callable[[], AbstractContextManager[object]]


@functools.cache
def recompute_within(as_now: Callable[[], Context]) -> None:
    """Recompute each checkpoint in the context that `as_now` returns as it begins, and any older one in no scope."""

    def remember(frame: Any, function: Callable[..., Any]) -> None:
        vars(frame).update({_FUNCTION: function, _CONTEXT: as_now()})

    def recompute(frame: Any, *args: Any) -> Any:
        with vars(frame)[_CONTEXT]() if _CONTEXT in vars(frame) else aten.scope(None):
            return vars(frame)[_FUNCTION](*args)

    setattr(private.CheckpointFrame, _FUNCTION, property(lambda frame: functools.partial(recompute, frame), remember))

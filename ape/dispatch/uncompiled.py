"""Keeping `torch.compile` out of the public functions."""

import sys
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

from ape.arrays.torch_private import DYNAMO, hide_from_dynamo, never_inlined

_P = ParamSpec("_P")
_R = TypeVar("_R")


def uncompiled(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Make a call a graph break. Dynamo would rewrite ape's NumPy code as PyTorch's, which rounds in its own way."""

    @wraps(function)
    def call(*arguments: _P.args, **options: _P.kwargs) -> _R:
        return _hidden_from_dynamo(function)(*arguments, **options)

    return never_inlined(call)


@never_inlined
def _hidden_from_dynamo(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Dynamo never traces this: it is marked against inlining, and as a frame of its own it holds no tensor."""
    if DYNAMO not in sys.modules:
        return function
    is_watched, hidden = hide_from_dynamo(function)
    return hidden if is_watched() else function

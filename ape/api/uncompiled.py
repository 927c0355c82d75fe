"""Keeping `torch.compile` out of the public functions."""

import sys
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

_P = ParamSpec("_P")
_R = TypeVar("_R")


def uncompiled(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Make a call a graph break. Dynamo would rewrite ape's NumPy code as PyTorch's, which rounds in its own way."""

    @wraps(function)
    def call(*arguments: _P.args, **options: _P.kwargs) -> _R:
        return _out_of_sight(function)(*arguments, **options)

    call._torchdynamo_disable = True  # type: ignore[attr-defined]
    return call


def _out_of_sight(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Dynamo never traces this: it is marked against inlining, and as a frame of its own it holds no tensor."""
    if "torch._dynamo" not in sys.modules:
        return function
    library = sys.modules["torch"]
    if not library._C._dynamo.eval_frame.get_eval_frame_callback():
        return function
    return library.compiler.disable(function)  # type: ignore[no-any-return]


_out_of_sight._torchdynamo_disable = True  # type: ignore[attr-defined]

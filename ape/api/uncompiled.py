"""Keeping `torch.compile` out of the public functions."""

import sys
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

_P = ParamSpec("_P")
_R = TypeVar("_R")


def uncompiled(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Make a call a graph break. Dynamo would rewrite ape's NumPy code as PyTorch's, which rounds in its own way."""

    @wraps(function)
    def call(*arguments: _P.args, **options: _P.kwargs) -> _R:
        if "torch._dynamo" in sys.modules and _is_watched(sys.modules["torch"]):
            return _disabled(function)(*arguments, **options)  # type: ignore[no-any-return]
        return function(*arguments, **options)

    call._torchdynamo_disable = True  # type: ignore[attr-defined]
    return call


def _is_watched(torch: Any) -> bool:
    return bool(torch.compiler.is_dynamo_compiling() or torch._C._dynamo.eval_frame.get_eval_frame_callback())


def _disabled(function: Callable[..., Any]) -> Any:
    return sys.modules["torch"].compiler.disable(function)

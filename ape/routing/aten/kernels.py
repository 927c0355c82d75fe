"""What the replaced kernels share: their types, and the `algo` and the transforms that are in force."""

from collections.abc import Callable
from typing import Any

import torch

from ape.algos import Algo
from ape.arrays.of_torch import private
from ape.routing import router, switch, verdict
from ape.routing.aten import scopes

AtenKernel = Callable[..., Any]

# Makes a kernel from the one that it replaces, the keys to call that with, and whether it is for CUDA.
Maker = Callable[[AtenKernel, Any, bool], AtenKernel]

SINGLES = tuple(getattr(torch, name) for name in verdict.SINGLE_NAMES)  # the types that scopes and TF32 affect
FLOATS = SINGLES + tuple(getattr(torch, name) for name in verdict.DOUBLE_NAMES)


def algo_for(dtype: torch.dtype) -> tuple[Algo | None, bool]:
    """Return the `algo` that is in force, if any, and whether it is a scope's."""
    if scopes.were_used and dtype in SINGLES and (scope := scopes.current()):
        return scope.algo, True
    return switch.algo, False


def is_transformed() -> bool:
    """Whether forward mode or a transform of `torch.func` is running."""
    return bool(private.is_in_forward_mode() or private.are_transforms_active())


def name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


class AtenCandidate(router.Candidate):
    memory_error = torch.OutOfMemoryError

"""From the verdict, PyTorch's flags and the scope, to a call's running through ape or not."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ape.algos import AUTOMATIC, Algo
from ape.aten import private, scopes
from ape.errors import ApeMemoryError, ApeTypeError, ApeValueError
from ape.planner import PLANS_KEPT
from ape.routing import switch, tally, verdict
from ape.routing.tally import Tally

Kernel = Callable[..., Any]
Maker = Callable[[Kernel, Any, bool], Kernel]  # of the kernel to replace, the keys to call it with, and whether on CUDA

FLOATS = tuple(getattr(torch, name) for name in verdict.FLOATS)

FORCED_TF32 = {"0": False, "1": True}.get(os.environ.get("NVIDIA_TF32_OVERRIDE", ""))


def algo_for(dtype: torch.dtype) -> tuple[Algo | None, bool]:
    """Return the `algo` that is in force, if any, and whether it is a scope's."""
    if scopes.were_used and (scope := scopes.current()):
        scopes.mark_running_functions(scope)
        if dtype in FLOATS:
            return scope.algo, True
    return switch.algo, False


def allows_tf32(operation: str, is_cuda: bool) -> bool:
    """Whether PyTorch's own "matmul" or "conv" may be less accurate than FP32."""
    if is_cuda and FORCED_TF32 is not None:
        return FORCED_TF32
    return private.fp32_precision("cuda" if is_cuda else "mkldnn", operation) in ("tf32", "bf16")


@cache
def at_a_glance(algo: Algo, dtype: torch.dtype, is_cuda: bool) -> tuple[str, float]:
    return verdict.at_a_glance(algo, str(dtype).removeprefix("torch."), is_cuda)


class Outcome(NamedTuple):
    result: Tensor | None  # None if the call is left to PyTorch
    tally: Tally
    flops: int
    is_settled: bool  # whether every call like it will be left too


def counted(
    operation: str, reason: str | None, flops: int, result: Tensor | None = None, is_settled: bool = True
) -> Outcome:
    return Outcome(result, tally.count(operation, reason, flops), flops, is_settled)


class Left(dict[Hashable, list[Outcome]]):
    """The kinds of call that a kernel is sure to leave to PyTorch, so that it need only count them."""

    def remember(self, key: Hashable, outcomes: list[Outcome]) -> None:
        if outcomes and all(outcome.is_settled for outcome in outcomes):
            if len(self) >= PLANS_KEPT:
                self.clear()
            self[key] = outcomes

    def counts(self, key: Hashable) -> bool:
        """Count a call, if it is of one of those kinds."""
        outcomes = self.get(key, ())
        for _, own, flops, _ in outcomes:
            own.calls += 1
            own.flops += flops
        return bool(outcomes)


class Candidate(ABC):
    """A call that ape has a route for. If it is wrong or unusual, its methods raise ape's TypeError or ValueError."""

    operation: str
    flops: int
    dtype: torch.dtype
    is_cuda: bool

    @abstractmethod
    def allows_tf32(self) -> bool:
        """Whether the program would accept less than FP32 here."""

    def loses_if_left(self) -> bool:
        """Whether it would then get less."""
        return self.allows_tf32()

    @abstractmethod
    def key(self) -> Hashable:
        """All that `gain` depends on, but for the `algo`."""

    @abstractmethod
    def gain(self, algo: Algo) -> float: ...

    @abstractmethod
    def run(self, algo: Algo) -> Tensor: ...

    def attempt(self, algo: Algo, is_scoped: bool) -> Outcome:
        """Run the call if ape takes it, and count it."""
        result, is_float = None, self.dtype in FLOATS
        try:
            reason = self._verdict(algo, is_scoped)
            if reason is None or (is_scoped and self.flops and self.loses_if_left()):
                reason, result = None, self.run(algo if is_float else Algo.AUTO)
        except (ApeTypeError, ApeValueError):
            reason = verdict.ODD_ARGUMENTS
        except ApeMemoryError as error:
            if not is_float or (is_scoped and self.loses_if_left()):
                raise (error.__cause__ or error) from None  # programs catch PyTorch's own error
            reason = verdict.NO_MEMORY
        is_settled = reason not in (None, *verdict.PASSING) and not (is_scoped and self.allows_tf32())
        return counted(self.operation, reason, self.flops, result, is_settled)

    def _verdict(self, algo: Algo, is_scoped: bool) -> str | None:
        reason, least = at_a_glance(algo, self.dtype, self.is_cuda)
        if self.flops < least:
            return reason
        if algo not in AUTOMATIC or self.dtype not in FLOATS:
            return None
        if not is_scoped and self.allows_tf32():
            return verdict.TF32_ALLOWED
        return verdict.SCALES.weighed((self.key(), algo), self.flops, lambda: self.gain(algo))

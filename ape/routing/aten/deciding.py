"""From the verdict, PyTorch's flags and the scope, to a call's running through ape or not."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, NamedTuple

import torch

from ape.algos import Algo
from ape.errors import ApeMemoryError, ApeOverflowError, ApeTypeError, ApeValueError
from ape.routing import switch, tally, verdict
from ape.routing.aten import scopes
from ape.routing.tally import Tally
from ape.routing.verdict import Cutoff, Verdict

Kernel = Callable[..., Any]
Runner = Callable[..., Any]
Maker = Callable[[Kernel, Any, bool], Kernel]  # of the kernel to replace, the keys to call it with, and whether on CUDA

SINGLES = tuple(getattr(torch, name) for name in verdict.SINGLES)  # which scopes and TF32 are about
FLOATS = SINGLES + tuple(getattr(torch, name) for name in verdict.DOUBLES)


def algo_for(dtype: torch.dtype) -> tuple[Algo | None, bool]:
    """Return the `algo` that is in force, if any, and whether it is a scope's."""
    if scopes.were_used and dtype in SINGLES and (scope := scopes.current()):
        return scope.algo, True
    return switch.algo, False


def name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


class Candidate(ABC):
    """A call that ape may take. If it is wrong or unusual, the methods raise ape's TypeError or ValueError."""

    operation: str
    flops: int
    dtype: torch.dtype
    is_cuda: bool
    may_round: bool  # whether a flag allows PyTorch less than FP32 here
    unrouted: str | None = None  # why no `algo` can take it
    must_run = False  # once it has been decided on, even if memory is short
    is_promised = False  # whether an earlier call has left ape no choice

    def loses_if_left(self) -> bool:
        """Whether PyTorch would then give less than FP32, even to a scope."""
        return self.may_round

    def flops_if_left(self) -> int | None:
        """With None, the call is not counted then."""
        return self.flops

    def cutoff(self, algo: Algo) -> Cutoff:
        return verdict.cutoff(algo, name_of(self.dtype), self.is_cuda)

    def weighed(self, algo: Algo) -> Verdict:
        return verdict.PLANNING.weighed(self.flops, lambda: self.gain(algo))

    @abstractmethod
    def gain(self, algo: Algo) -> float: ...

    @abstractmethod
    def runner(self, algo: Algo) -> Runner:
        """It serves every call with the same key, and must keep no tensor alive."""


class _Decision(NamedTuple):
    run: Runner | None  # None leaves the call to PyTorch
    tally: Tally
    flops: int
    saves: float = 0  # seconds
    must_run: bool = False


Decisions = dict[Hashable, _Decision]
_DECISIONS: Decisions = {}


def attempt(
    key: tuple[Any, ...],
    operands: tuple[Any, ...],
    candidate: Callable[[], Candidate],
    decisions: Decisions = _DECISIONS,
) -> Any:
    """Count a call, and return its result, or None if it is left to PyTorch.

    The key starts with the `algo` and whether that is a scope's, and holds all else that the decision depends on.
    """
    run, counts, flops, saves, must_run = decisions.get(key) or _decide(key, candidate(), decisions)
    result = None
    if run:
        try:
            result = run(*operands)
            verdict.PLANNING.credit += saves
        except (ApeOverflowError, ApeTypeError, ApeValueError):
            counts = tally.tally_of(candidate().operation, verdict.ODD_ARGUMENTS)
        except ApeMemoryError as error:
            if must_run:
                raise pytorchs_own(error) from None
            counts = tally.tally_of(candidate().operation, verdict.NO_MEMORY)
            if not isinstance(error.__cause__, torch.OutOfMemoryError):  # it could not load, which is slow to try
                decisions[key] = _Decision(None, counts, flops)
    counts.calls += 1
    counts.flops += flops
    return result


def pytorchs_own(error: ApeMemoryError) -> BaseException:
    """Return the error that programs catch."""
    kind: type[BaseException] = torch.OutOfMemoryError
    return error.__cause__ if isinstance(error.__cause__, kind) else kind(str(error))


def _decide(key: tuple[Any, ...], call: Candidate, decisions: Decisions) -> _Decision:
    algo, is_scoped = key[:2]
    is_float = call.dtype in FLOATS
    try:
        must_run = call.is_promised or bool(is_scoped and call.flops and not call.unrouted and call.loses_if_left())
        reason, saves = (None, 0) if must_run else _verdict(call, algo, is_scoped)
        run = None if reason else call.runner(algo if is_float else Algo.AUTO)
        flops = call.flops_if_left() if reason else call.flops
    except (ApeTypeError, ApeValueError):  # which may be for something that the key leaves out
        return _Decision(None, tally.tally_of(call.operation, verdict.ODD_ARGUMENTS), call.flops)
    counts = Tally() if flops is None else tally.tally_of(call.operation, reason)
    decision = _Decision(run, counts, flops or 0, saves, must_run or call.must_run or not is_float)
    verdict.remember(decisions, key, decision, reason)
    return decision


def _verdict(call: Candidate, algo: Algo, is_scoped: bool) -> Verdict:
    if call.unrouted:
        return call.unrouted, 0
    may_round, weigh = call.may_round and not is_scoped, partial(call.weighed, algo)
    return verdict.decide(algo, name_of(call.dtype), call.flops, call.cutoff(algo), may_round, weigh)

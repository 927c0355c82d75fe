"""The one router: it decides on a framework's call, remembers that, runs the call or leaves it, and counts it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, NamedTuple

from ape.algos import AUTOMATIC, Algo
from ape.costs import host as costs
from ape.dispatch import settings
from ape.dispatch.cache import CACHE
from ape.dispatch.gain import Gain
from ape.errors import ApeMemoryError, ApeOverflowError, ApeTypeError, ApeValueError
from ape.routing import tally, verdict
from ape.routing.tally import Tally
from ape.routing.verdict import Cutoff, Verdict

Runner = Callable[..., Any]


class LeftError(Exception):
    """A runner leaves its call to the framework after all. If that is `for_good`, the calls like it are left too."""

    def __init__(self, reason: str, for_good: bool = False) -> None:
        self.reason, self.for_good = reason, for_good


class Candidate(ABC):
    """A call that ape may take. If it is wrong or unusual, the methods raise ape's TypeError or ValueError."""

    operation: str
    flops: int
    dtype: str
    is_on_a_gpu: bool
    may_round: bool  # whether the program allows its framework less than FP32 here
    unrouted: str | None = None  # why no `algo` can take it
    must_run = False  # once it has been decided on, even if memory is short
    is_promised = False  # whether an earlier call has left ape no choice
    price = costs.PLANNING  # of weighing it, in seconds
    memory_error: type[BaseException] = MemoryError  # that the framework's allocator raises, and programs catch

    def loses_if_left(self) -> bool:
        """Whether the framework would then give less than FP32, even in a `precision` block."""
        return self.may_round

    def flops_if_left(self) -> int | None:
        """Return what to count if the call is left, or None not to count it."""
        return self.flops

    def cutoff(self, algo: Algo) -> Cutoff:
        return verdict.cutoff(algo, self.dtype, self.is_on_a_gpu)

    def weighed(self, algo: Algo) -> Verdict:
        return verdict.PLANNING.weighed(self.flops, lambda: self.gain(algo), self.price)

    def verdict(self, algo: Algo, is_scoped: bool = False) -> Verdict:
        """`is_scoped` says that a `precision` block overrules the program's flags."""
        if self.unrouted:
            return Verdict(self.unrouted)
        if self.flops < (below := self.cutoff(algo)).flops:
            return Verdict(below.reason)
        if algo not in AUTOMATIC or self.dtype in verdict.INTEGER_NAMES:
            return Verdict(None)
        if self.may_round and not is_scoped and self.dtype in verdict.SINGLE_NAMES:
            return Verdict(verdict.TF32_ALLOWED)
        return self.weighed(algo)

    @abstractmethod
    def gain(self, algo: Algo) -> Gain:
        """Return what ape's plan would save."""

    @abstractmethod
    def runner(self, algo: Algo) -> Runner:
        """Return what runs every call with the same key. It must keep no array alive."""


class _Decision(NamedTuple):
    run: Runner | None  # None leaves the call to its framework
    tally: Tally
    flops: int
    gain: Gain = Gain()
    must_run: bool = False


def attempt(
    algo: Algo, is_scoped: bool, kind: Hashable, operands: tuple[Any, ...], candidate: Callable[[], Candidate]
) -> Any:
    """Count a call, and return its result, or None if it is left. `kind` holds all else that decides it."""
    key = algo, is_scoped, settings.workspace_limit, kind
    run, counts, flops, gain, must_run = CACHE[key] or _decide(key, candidate(), algo, is_scoped)
    result = None
    if run:
        try:
            result = run(*operands)
            verdict.PLANNING.credit += gain.saves
        except LeftError as left:
            counts, flops = _count_of(candidate(), left.reason)
            if left.for_good:
                CACHE.keep(key, _Decision(None, counts, flops))
        except (ApeOverflowError, ApeTypeError, ApeValueError):
            counts = tally.tally_of(candidate().operation, verdict.ODD_ARGUMENTS)
        except ApeMemoryError as error:
            call = candidate()
            if must_run:
                raise frameworks_own(error, call.memory_error) from None
            counts = tally.tally_of(call.operation, verdict.NO_MEMORY)
            if not isinstance(error.__cause__, call.memory_error):  # it could not load, which is slow to try
                CACHE.keep(key, _Decision(None, counts, flops))
    counts.add(flops, gain)
    return result


def counter_if_left(algo: Algo, is_scoped: bool, kind: Hashable) -> Callable[[int], None] | None:
    """If `attempt` will leave every such call, return a function that counts a number of them as it would."""
    decision = CACHE[algo, is_scoped, settings.workspace_limit, kind]
    if decision is None or decision.run:
        return None
    return partial(decision.tally.add, decision.flops, decision.gain)


def frameworks_own(error: ApeMemoryError, kind: type[BaseException]) -> BaseException:
    """Return the error that the framework's programs catch."""
    return error.__cause__ if isinstance(error.__cause__, kind) else kind(str(error))


def _count_of(call: Candidate, reason: str | None) -> tuple[Tally, int]:
    flops = call.flops_if_left() if reason else call.flops
    return (Tally(), 0) if flops is None else (tally.tally_of(call.operation, reason), flops)


def _decide(key: Hashable, call: Candidate, algo: Algo, is_scoped: bool) -> _Decision:
    is_exact = call.dtype in verdict.INTEGER_NAMES
    try:
        must_run = call.is_promised or bool(is_scoped and call.flops and not call.unrouted and call.loses_if_left())
        reason, gain = Verdict(None) if must_run else call.verdict(algo, is_scoped)
        run = None if reason else call.runner(Algo.AUTO if is_exact else algo)
        counts, flops = _count_of(call, reason)
    except (ApeTypeError, ApeValueError):  # which may be for something that the key leaves out
        return _Decision(None, tally.tally_of(call.operation, verdict.ODD_ARGUMENTS), call.flops)
    decision = _Decision(run, counts, flops, gain, must_run or call.must_run or is_exact)
    if reason != verdict.NEW_SHAPE:  # which only waits for its turn to be planned
        CACHE.keep(key, decision)
    return decision

"""Whether ape takes a framework's call. A verdict is the reason to leave it, in the report's words, or None."""

import math
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from ape.algos import AUTOMATIC, FLOAT32_ALGOS, FLOAT64_ALGOS, Algo
from ape.costs import host as costs
from ape.errors import UnavailableError
from ape.planner import PLANS_KEPT

_Decision = TypeVar("_Decision")

WORKSPACE_LIMIT = 960 << 20  # so that a program's peak memory grows by less than 1 GiB

TOO_SMALL = "too small"
NO_GAIN = "no gain expected at this shape"
NEW_SHAPE = "shapes change too often to repay planning"
TF32_ALLOWED = "TF32 is allowed by a flag"
ON_THE_CPU = "on the CPU"
NO_ROUTE = "no route for this operation"
ODD_ARGUMENTS = "no route for these arguments"
TOO_WIDE = "a head is wider than 128"
MASK_GRADIENT = "the mask may need a gradient"
SECOND_DERIVATIVES = "second derivatives are wanted"
FOREIGN_DROPOUT = "PyTorch draws its dropout here"
BACKEND_CHOSEN = "a flag chooses PyTorch's kernel"
BATCHED = "a batch of systems"
FAILED = "singular or indefinite"
NOT_REFINED = "refinement did not converge"
CAPTURED = "a graph is being captured"
SHARDED = "sharded automatically, or exported"
NO_MEMORY = "no memory for ape's workspace"

SINGLES, DOUBLES = ("float32", "complex64"), ("float64", "complex128")
INTEGERS = tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))


def no_route(dtype: str) -> str:
    return f"no route for {dtype}"


def at_a_glance(algo: Algo, dtype: str, is_on_a_gpu: bool) -> tuple[str, float]:
    """Return a reason, and the FLOPs under which it holds. Other automatic calls in floats must be `weighed`."""
    if dtype in INTEGERS:
        return ON_THE_CPU, 0 if is_on_a_gpu or algo is Algo.INT16 else math.inf
    if dtype not in SINGLES + DOUBLES:
        return no_route(dtype), math.inf
    if algo not in (FLOAT64_ALGOS if dtype in DOUBLES else FLOAT32_ALGOS):
        return f"algo '{algo}' is not for {dtype}", math.inf
    if algo not in AUTOMATIC:
        return TOO_SMALL, 1
    return (TOO_SMALL, costs.LEAST_ROUTED_FLOPS) if is_on_a_gpu else (ON_THE_CPU, math.inf)


class Planning:
    """Keeps the time that new shapes take to plan under that which ape has saved, plus an allowance.

    It goes by estimates and never by a clock, so a program gets the same verdicts in every run.
    """

    def __init__(self) -> None:
        self.credit = costs.PLANNING_ALLOWANCE  # in seconds. Each call that ape takes adds what it saves.

    def weighed(self, flops: int, gain: Callable[[], float], price: float = costs.PLANNING) -> tuple[str | None, float]:
        """Return the verdict on a new kind of call, and the seconds that each will save, which `gain` estimates."""
        self.credit += costs.PLANNING_PER_FLOP * flops
        if self.credit < price:
            return NEW_SHAPE, 0
        self.credit -= price
        try:
            seconds = gain()
        except UnavailableError as error:
            return f"ape cannot run here: {error}", 0
        return (None, seconds) if seconds > 0 else (NO_GAIN, 0)


PLANNING = Planning()


def remember(decisions: dict[Any, _Decision], key: Hashable, decision: _Decision, reason: str | None) -> None:
    """Keep a decision for later calls, unless it only waits for its turn to be planned."""
    if reason != NEW_SHAPE:
        if len(decisions) >= PLANS_KEPT:
            decisions.clear()
        decisions[key] = decision


def on_a_float_call(
    algo: Algo,
    dtype: str,
    is_on_a_gpu: bool,
    flops: int,
    may_round: bool,
    gain: Callable[[], float],
    price: float = costs.PLANNING,
) -> tuple[str | None, float]:
    """The whole verdict, and the seconds that each such call will save. Integers are left."""
    reason, least = (no_route(dtype), math.inf) if dtype in INTEGERS else at_a_glance(algo, dtype, is_on_a_gpu)
    if flops < least:
        return reason, 0
    if algo not in AUTOMATIC:
        return None, 0
    return (TF32_ALLOWED, 0) if may_round and dtype in SINGLES else PLANNING.weighed(flops, gain, price)

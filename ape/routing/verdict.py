"""The reasons to leave a framework's call, and the rules that need no plan."""

import math
from collections.abc import Callable
from typing import NamedTuple

from ape.algos import AUTOMATIC, Algo
from ape.algos.recipes import float_algos
from ape.costs import host as costs
from ape.dispatch.gain import Gain
from ape.errors import ApeMemoryError, DeviceError, UnavailableError

TOO_SMALL = "too small"
NO_GAIN = "no gain expected at this shape"
NEW_SHAPE = "shapes change too often to repay planning"
TF32_ALLOWED = "TF32 is allowed by a flag"
MODE_CHOSEN = "a pedantic or emulating mode is set"
DEVICE_SCALARS = "its scalars are on the device"
NARROW_TYPE = "no route for narrow types"
ON_THE_CPU = "on the CPU"
NO_ROUTE = "no route for this operation"
ODD_ARGUMENTS = "no route for these arguments"
TOO_WIDE = "a head is wider than 128"
MASK_GRADIENT = "the mask may need a gradient"
SECOND_DERIVATIVES = "second derivatives are wanted"
LEFT_BEFORE = "its forward pass was left"
BACKEND_CHOSEN = "a flag chooses PyTorch's kernel"
INTERPOSED = "its products have rows of their own"
BATCHED = "a batch of systems"
FAILED = "singular or indefinite"
NOT_FINITE = "a NaN or an infinity"
NOT_CONVERGED = "an iteration did not converge"
GRADED = "graded or zero columns"
CAPTURED = "a graph is being captured"
SHARDED = "sharded automatically, or exported"
NO_MEMORY = "no memory for ape's workspace"

SINGLE_NAMES, DOUBLE_NAMES = ("float32", "complex64"), ("float64", "complex128")
INTEGER_NAMES = tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))


class Verdict(NamedTuple):
    reason: str | None  # to leave the call, in the report's words
    gain: Gain = Gain()

    @classmethod
    def by(cls, gain: Gain) -> "Verdict":
        return cls(None if gain.saves > 0 else NO_GAIN, gain)


def no_route(dtype: str) -> str:
    return f"no route for {dtype}"


def cannot_run(cause: object) -> str:
    return f"ape cannot run here: {cause}"


def flops_per_term(is_complex: bool) -> int:
    return 8 if is_complex else 2


class Cutoff(NamedTuple):
    """Calls with fewer FLOPs than this are left for this reason, whatever their shapes."""

    reason: str
    flops: float = math.inf


def cutoff(algo: Algo, dtype: str, is_on_a_gpu: bool) -> Cutoff:
    if dtype in INTEGER_NAMES:
        return Cutoff(ON_THE_CPU, 0 if is_on_a_gpu or algo is Algo.INT16 else math.inf)
    if dtype not in SINGLE_NAMES + DOUBLE_NAMES:
        return Cutoff(no_route(dtype))
    if algo not in float_algos(dtype in DOUBLE_NAMES):
        return Cutoff(f"algo '{algo}' is not for {dtype}")
    if algo not in AUTOMATIC:
        return Cutoff(TOO_SMALL, 1)
    return Cutoff(TOO_SMALL, costs.LEAST_ROUTED_FLOPS) if is_on_a_gpu else Cutoff(ON_THE_CPU)


class Planning:
    """A budget that keeps the time that new shapes take to plan under that which ape has saved, plus an allowance.

    It goes by estimates and never by a clock, so a program gets the same verdicts in every run.
    """

    def __init__(self) -> None:
        self.credit = costs.PLANNING_ALLOWANCE  # in seconds. Each call that ape takes adds what it saves.

    def weighed(self, flops: int, gain: Callable[[], Gain], price: float = costs.PLANNING) -> Verdict:
        """Return the verdict on a new kind of call. `gain` estimates what each will save."""
        self.credit += costs.PLANNING_PER_FLOP * flops
        if self.credit < price:
            return Verdict(NEW_SHAPE)
        self.credit -= price
        try:
            return Verdict.by(gain())
        except (DeviceError, UnavailableError) as error:
            return Verdict(cannot_run(error))
        except ApeMemoryError:
            return Verdict(NO_MEMORY)


PLANNING = Planning()

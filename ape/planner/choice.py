"""Which engine runs a problem, and whether it emulates."""

import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from ape.algos import AUTOMATIC, NATIVE, AnyRecipe
from ape.arrays import HOST
from ape.costs import host as costs
from ape.cuda.engines import Engine
from ape.cuda.engines.cublas import CublasEngine
from ape.cuda.engines.hopper import HopperEngine
from ape.cuda.runtime import device
from ape.errors import ApeValueError, UnavailableError
from ape.planner import doubles
from ape.problem import Problem
from ape.reference import NumpyEngine

HOPPER, CUBLAS, NUMPY = HopperEngine(), CublasEngine(), NumpyEngine()
ENGINES: dict[str, Engine] = {engine.name: engine for engine in (HOPPER, CUBLAS, NUMPY)}

GPU_FOR_HOST_ARRAYS = 0
_MANY_ROWS = 1024


@dataclass(frozen=True)
class Choice:
    engine: Engine
    recipe: AnyRecipe
    reason: str

    def placed(self, problem: Problem) -> Problem:
        """The problem as the engine sees it."""
        if problem.device != HOST or self.engine is NUMPY:
            return problem
        return replace(problem, out=problem.out._replace(device=GPU_FOR_HOST_ARRAYS))

    def refusal(self, problem: Problem) -> str | None:
        placed = self.placed(problem)
        reason = self.engine.refusal(placed, self.recipe)
        if not reason and placed.device != problem.device and not device.card(placed.device).has_memory_pools:
            return "the GPU has no memory pools, which the copies of host arrays need"
        return reason


def choices(problem: Problem, limit: int = sys.maxsize) -> Iterator[Choice]:
    """Yield the ways that can run a problem, best first. If there is none, raise the reasons."""
    recipe = problem.recipe
    if problem.engine is not None:
        choice = Choice(ENGINES[problem.engine], recipe, "the engine was named")
        native = replace(
            choice, recipe=NATIVE, reason="the engine was named, and here the native product is the fastest"
        )
        is_free = problem.algo in AUTOMATIC and recipe.kind == "residues"
        choice = native if is_free and not _residues_pay(problem, choice, limit) else choice
        if reason := choice.refusal(problem):
            kind = ApeValueError if choice.engine is NUMPY else UnavailableError
            raise kind(f"`engine` '{problem.engine}' cannot run this product: {reason}.")
        yield choice
        if is_free and choice is not native:
            yield native
        return
    reasons = []
    for choice in _candidates(problem, recipe, limit):
        reasons.append(choice.refusal(problem))
        if not reasons[-1]:
            yield choice
    if all(reasons):
        raise UnavailableError(f"No engine can run this product: {'; '.join(map(str, dict.fromkeys(reasons)))}.")


def _residues_pay(problem: Problem, choice: Choice, limit: int) -> bool:
    if choice.engine is NUMPY or choice.refusal(problem) or not problem.out.size:
        return False
    return doubles.seconds_saved(choice.placed(problem), choice.engine, limit) > 0


def _candidates(problem: Problem, recipe: AnyRecipe, limit: int) -> Iterator[Choice]:
    """Yield the ways to run a problem, best first. Nothing is loaded for a way that is not reached."""
    if problem.device != HOST:
        yield from _gpu_candidates(problem, recipe, limit)
        return
    # For batch invariance the choice must not depend on the rows, so it is made as for many.
    shape = (*[1] * len(problem.batch), _MANY_ROWS, problem.n)
    rows = problem.part((0,) * len(shape), shape)[0] if problem.batch_invariant else problem
    if not costs.copies_pay(rows, NUMPY.estimate(rows, on_the_cpu(problem, "").recipe)):
        reason = "the operands are on the host, and too small for copying to a GPU to pay"
    elif not _may_offload():
        reason = "APE_OFFLOAD is 0, which keeps host arrays on the host"
    elif unusable := device.refusal(GPU_FOR_HOST_ARRAYS):
        reason = f"no GPU can be used ({unusable})"
    else:
        yield from _gpu_candidates(problem, recipe, limit)
        reason = "no GPU engine can run it"
    yield on_the_cpu(problem, reason)


def _may_offload() -> bool:
    value = os.environ.get("APE_OFFLOAD") or "1"
    if value not in ("0", "1"):
        raise ApeValueError(f"APE_OFFLOAD is {value!r}. Set it to 0 to keep host arrays on the host, or else to 1.")
    return value == "1"


def on_the_cpu(problem: Problem, reason: str) -> Choice:
    """The fastest way to run a product of host arrays where they are."""
    recipe: Any = problem.recipe
    if problem.algo in AUTOMATIC and problem.is_integer:
        paired = replace(recipe, scheme=recipe.scheme.paired())
        return Choice(NUMPY, paired, f"{reason}; the host's floating-point BLAS is exact here")
    if problem.algo in AUTOMATIC and not problem.batch_invariant:
        return Choice(NUMPY, NATIVE, f"{reason}; on a CPU the native product is the fastest")
    return Choice(NUMPY, recipe, reason)


def _gpu_candidates(problem: Problem, recipe: AnyRecipe, limit: int) -> Iterator[Choice]:
    if recipe is NATIVE:
        yield Choice(CUBLAS, NATIVE, "the native product is cuBLAS's")
        return
    if problem.algo in AUTOMATIC and recipe.kind == "residues":
        engine = CUBLAS if HOPPER.card_refusal(max(problem.device, GPU_FOR_HOST_ARRAYS)) else HOPPER
        choice = Choice(engine, recipe, "at this size, on this GPU, residues are the fastest")
        if _residues_pay(problem, choice, limit):
            yield choice
        yield Choice(CUBLAS, NATIVE, "at this size, on this GPU, cuBLAS's own product is the fastest")
        return
    must_emulate = problem.is_integer or problem.batch_invariant or (problem.amplifies and problem.is_complex)
    may_go_native = problem.algo in AUTOMATIC and not must_emulate
    for engine in (HOPPER, CUBLAS):
        choice = Choice(engine, recipe, f"{engine.name} is the fastest engine that this GPU runs")
        if may_go_native and problem.out.size and not choice.refusal(problem):
            yield from _native_if_faster(choice.placed(problem), choice)
        yield choice
    if may_go_native:
        yield Choice(CUBLAS, NATIVE, "no emulation fits the workspace limit")


def _native_if_faster(problem: Problem, emulating: Choice) -> Iterator[Choice]:
    engine = emulating.engine
    emulated, native = engine.estimate(problem, emulating.recipe), engine.estimate(problem, NATIVE)
    if emulated is None or native is None:
        return
    pays = costs.emulation_pays(problem, emulated, native, device.card(problem.device))
    if problem.override.kernel == "native" if problem.override else not pays:
        plain = "cuBLAS's own product" if native.gemms else "plain FP64" if problem.amplifies else "plain FP32"
        reason = f"at this size, on this GPU, {plain} is the fastest"
        yield Choice(CUBLAS if native.gemms else engine, NATIVE, reason)

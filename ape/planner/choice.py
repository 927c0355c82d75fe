"""Which engine runs a problem, and whether it emulates."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace

from ape.algos import AUTOMATIC, NATIVE, AnyRecipe, IntegerRecipe
from ape.arrays import HOST, device_name
from ape.costs import Card, Estimate
from ape.costs import host as costs
from ape.cuda.engines.cublas import CublasEngine
from ape.cuda.engines.hopper import HopperEngine
from ape.cuda.lower import table
from ape.cuda.lower.main_loops import Draft, MainLoops
from ape.cuda.runtime import Program, cublas, device
from ape.errors import ApeError, ApeValueError, UnavailableError
from ape.planner import staging
from ape.problem import Problem, Product
from ape.reference import engine as reference

HOPPER, CUBLAS = HopperEngine(), CublasEngine()
GPU_ENGINES = {engine.name: engine for engine in (HOPPER, CUBLAS)}
ENGINES = (*GPU_ENGINES, reference.NAME)

_MANY_ROWS = 1024
MAX_K = 2**31 - 2**16  # the kernels count along k in 32 bits, a little past its end


@dataclass
class OnTheCpu:
    recipe: AnyRecipe
    reason: str

    engine = reference.NAME

    def lower(self, panel: Problem) -> Draft:
        step = reference.step(panel, self.recipe)
        return Draft(costs.on_the_cpu(panel, len(self.recipe.scheme.terms)), lambda: Program((step,), step.workspace))

    def still_pays(self, in_panels: Estimate) -> bool:
        return True


@dataclass
class OnAGpu:
    problem: Problem
    card: Card
    loops: MainLoops
    recipe: AnyRecipe
    reason: str
    rival: Estimate | None = None  # which all its panels together must still beat
    _whole: Draft | None = None

    @property
    def engine(self) -> str:
        return self.loops.name

    def refusal(self) -> str | None:
        problem = self.problem
        if reason := self.loops.refusal(self.card):
            return reason
        if problem.k > (most := MAX_K // (1 + problem.is_complex)):
            return f"k is {problem.k}, and the most is {most}"
        return cublas.refusal() if table.calls_cublas(problem, self.recipe, self.loops) else None

    def lower(self, panel: Problem) -> Draft:
        """The whole problem is lowered only once, so the draft that was weighed is the one that runs."""
        if panel is self.problem and self._whole:
            return self._whole
        draft = table.lower(
            staging.on_gpu(panel) if panel.device == HOST else panel, self.recipe, self.card, self.loops
        )
        if panel is self.problem:
            self._whole = draft
        return draft

    @property
    def estimate(self) -> Estimate:
        return self.lower(self.problem).estimate

    def still_pays(self, in_panels: Estimate) -> bool:
        return self.rival is None or costs.emulation_pays(self.problem, in_panels, self.rival, self.card)


Choice = OnTheCpu | OnAGpu


def choices(problem: Problem, card: Card | None) -> Iterator[Choice]:
    """Yield the ways that can run a problem, best first. If there is none, raise the reasons.

    A problem on a GPU comes with its card. For host arrays no GPU is asked for until a way on it is reached.
    """
    reasons = []
    for choice in _of_host_arrays(problem) if card is None else _on_a_card(problem, card):
        reasons.append(choice.refusal() if isinstance(choice, OnAGpu) else None)
        if not reasons[-1]:
            yield choice
    if all(reasons):
        raise refusal(problem.engine, "; ".join(map(str, dict.fromkeys(reasons))))


def refusal(engine: str | None, reason: str) -> ApeError:
    if engine is None:
        return UnavailableError(f"No engine can run this product: {reason}.")
    kind = ApeValueError if engine == reference.NAME else UnavailableError
    return kind(f"`engine` '{engine}' cannot run this product: {reason}.")


def require_a_gpu_engine(engine: str | None, ordinal: int) -> None:
    """Raise unless the named engine, or else any, may run on this GPU."""
    if engine == reference.NAME:
        raise refusal(
            engine, f"the operands are on {device_name(ordinal)}, and a GPU array is never computed on the CPU"
        )
    if reason := device.refusal(ordinal):
        raise refusal(engine, reason)


def may_stay_on_the_host(problem: Problem) -> bool:
    """Whether the CPU may stand in for a GPU that fails. Its bits differ, which batch invariance forbids."""
    return problem.engine is None and not problem.batch_invariant


def on_the_cpu(problem: Problem, reason: str) -> OnTheCpu:
    """Return the fastest way to run a product of host arrays where they are."""
    recipe = problem.recipe
    if problem.algo in AUTOMATIC and isinstance(recipe, IntegerRecipe):
        paired = replace(recipe, scheme=recipe.scheme.paired())
        return OnTheCpu(paired, f"{reason}; the host's floating-point BLAS is exact here")
    if problem.algo in AUTOMATIC and not problem.batch_invariant:
        return OnTheCpu(NATIVE, f"{reason}; on a CPU the native product is the fastest")
    return OnTheCpu(recipe, reason)


_NAMED, _NAMED_NATIVE = "the engine was named", "the engine was named, and here the native product is the fastest"


def _may_leave_residues(problem: Problem, recipe: AnyRecipe) -> bool:
    return problem.algo in AUTOMATIC and recipe.kind == "residues"


def _of_host_arrays(problem: Problem) -> Iterator[Choice]:
    recipe = problem.recipe
    if problem.engine == reference.NAME:
        yield OnTheCpu(NATIVE, _NAMED_NATIVE) if _may_leave_residues(problem, recipe) else OnTheCpu(recipe, _NAMED)
    elif problem.engine:
        if reason := staging.refusal():
            raise refusal(problem.engine, reason)
        yield from _on_a_card(problem, device.described(staging.GPU))
    else:
        try:
            if not (reason := _why_not_offloaded(problem)):
                yield from _on_a_card(problem, device.described(staging.GPU))
        except staging.GPU_ERRORS as error:
            if not may_stay_on_the_host(problem):
                raise
            reason = f"the GPU failed ({error})"
        yield on_the_cpu(problem, reason or "no GPU engine can run it")


def _why_not_offloaded(problem: Problem) -> str | None:
    # For batch invariance the choice must not depend on the rows, so it is made as for many.
    shape = (*[1] * len(problem.batch), _MANY_ROWS, problem.n)
    rows = problem.part((0,) * len(shape), shape)[0] if problem.batch_invariant else problem
    if not costs.copies_pay(rows, costs.on_the_cpu(rows, len(on_the_cpu(problem, "").recipe.scheme.terms))):
        return "the operands are on the host, and too small for copying to a GPU to pay"
    value = os.environ.get("APE_OFFLOAD") or "1"
    if value not in ("0", "1"):
        raise ApeValueError(f"APE_OFFLOAD is {value!r}. Set it to 0 to keep host arrays on the host, or else to 1.")
    if value == "0":
        return "APE_OFFLOAD is 0, which keeps host arrays on the host"
    return (unusable := staging.refusal()) and f"no GPU can be used ({unusable})"


def _on_a_card(problem: Problem, card: Card) -> Iterator[OnAGpu]:
    recipe, named = problem.recipe, GPU_ENGINES.get(problem.engine or "")
    if _may_leave_residues(problem, recipe):
        yield from _in_fp64(problem, card, named)
    elif named:
        yield OnAGpu(problem, card, named, recipe, _NAMED)
    elif recipe is NATIVE:
        yield OnAGpu(problem, card, CUBLAS, NATIVE, "the native product is cuBLAS's")
    else:
        yield from _emulating(problem, card, recipe)


def _in_fp64(problem: Problem, card: Card, named: MainLoops | None) -> Iterator[OnAGpu]:
    """Each panel of residues packs its operands again, so they are weighed once more when the panels are known."""
    loops, where = named or (HOPPER if card.is_hopper else CUBLAS), "at this size, on this GPU,"
    residues = OnAGpu(problem, card, loops, problem.recipe, _NAMED if named else f"{where} residues are the fastest")
    reason = _NAMED_NATIVE if named else f"{where} cuBLAS's own product is the fastest"
    native = OnAGpu(problem, card, named or CUBLAS, NATIVE, reason)
    if problem.out.size and not residues.refusal():
        if problem.counts_host and not native.estimate.gemms:
            native.reason = f"{where} plain FP64 is the fastest"
        residues.rival = None if native.refusal() else native.estimate
        if costs.emulation_pays(problem, residues.estimate, native.estimate, card):
            yield residues
    yield native


def _emulating(problem: Problem, card: Card, recipe: AnyRecipe) -> Iterator[OnAGpu]:
    must_emulate = problem.is_integer or problem.batch_invariant or (problem.amplifies and problem.is_complex)
    may_go_native = problem.algo in AUTOMATIC and not must_emulate
    for loops in (HOPPER, CUBLAS):
        emulating = OnAGpu(problem, card, loops, recipe, f"{loops.name} is the fastest engine that this GPU runs")
        if may_go_native and problem.out.size and problem.k and not emulating.refusal():
            yield from _native_if_faster(emulating)
        yield emulating
    if may_go_native:
        yield OnAGpu(problem, card, CUBLAS, NATIVE, "no emulation fits the workspace limit")


def _native_if_faster(emulating: OnAGpu) -> Iterator[OnAGpu]:
    problem, card = emulating.problem, emulating.card
    native = OnAGpu(problem, card, emulating.loops, NATIVE, "")
    if problem.override:
        is_faster = problem.override.kernel == "native"
    else:
        is_faster = not costs.emulation_pays(problem, emulating.estimate, native.estimate, card)
    if is_faster:
        is_cublas = native.estimate.gemms > 0
        is_fp64 = problem.amplifies or isinstance(problem, Product)
        plain = "cuBLAS's own product" if is_cublas else "plain FP64" if is_fp64 else "plain FP32"
        reason = f"at this size, on this GPU, {plain} is the fastest"
        yield replace(native, loops=CUBLAS if is_cublas else native.loops, reason=reason)

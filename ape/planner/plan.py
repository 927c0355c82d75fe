"""A plan: all that was decided for an operation, and the program that runs it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from ape.algos import FP32F
from ape.arrays import HOST
from ape.costs import Card, Estimate
from ape.costs import attention as attention_costs
from ape.cuda.lower import attention as attention_lowering
from ape.cuda.lower.main_loops import UNKNOWN, Draft
from ape.cuda.lower.product import scaled_sum
from ape.cuda.runtime import Program, Step, cublas, device, rebound
from ape.cuda.runtime.program import ONE, ZERO
from ape.errors import ApeValueError
from ape.planner import level3, staging, tuning
from ape.planner.attention import why_composed
from ape.planner.choice import (
    HOPPER,
    Choice,
    OnAGpu,
    choices,
    may_stay_on_the_host,
    on_the_cpu,
    require_a_gpu_engine,
)
from ape.planner.panels import LimitTooLowError, within_limit
from ape.problem import Attention, Operation, Problem, Routine
from ape.reference import engine as reference

_MAX_K = 2**36  # only a broadcast is likely to be longer, and its sum would run for hours


@dataclass(frozen=True)
class Plan:
    problem: Operation
    limit: int
    engine: str
    algo: str  # what runs, unless the values decide otherwise
    reason: str
    program: Program | None  # None if the result is empty, or for attention that is composed of other calls
    panels: int = 1
    estimate: Estimate = UNKNOWN  # of that program, which is what routing weighs
    entries: int = 0  # of its products, as the kernels count those that they redo

    @property
    def workspace(self) -> int:
        """The bytes of scratch memory, on the device that multiplies."""
        return self.program.workspace if self.program else 0


def plan(problem: Operation, limit: int, card: Card | None = None) -> Plan:
    """Plan an operation within a workspace limit. Unless it is given, the driver describes the arrays' `card`."""
    if isinstance(problem, Attention):
        return _of_attention(problem, limit, card)
    if isinstance(problem, Routine):
        return _of_a_routine(problem, limit, card or card_of(problem))
    assert isinstance(problem, Problem)
    if problem.out.size:
        require_short_sums(problem.k)
    card = card or card_of(problem)
    return _of_sums(tuning.applied(problem, card), limit, card)


def require_short_sums(k: int) -> None:
    if k > _MAX_K:
        raise ApeValueError(f"Each entry would sum k = {k} terms, and the most is {_MAX_K}. Multiply in parts.")


def card_of(problem: Operation) -> Card | None:
    """Return the description of the arrays' GPU, if they are on one."""
    if problem.device == HOST:
        return None
    require_a_gpu_engine(problem.engine, problem.device)
    return device.described(problem.device)


def _of_a_routine(problem: Routine, limit: int, card: Card | None) -> Plan:
    if not problem.out.size:
        return Plan(problem, limit, problem.engine or "", problem.algo, "the result is empty", None)
    require_short_sums(problem.a.shape[1])
    return Plan(problem, limit, *level3.plan_routine(problem, limit, card, partial(plan, card=card)))


def _of_attention(problem: Attention, limit: int, card: Card | None) -> Plan:
    if reason := why_composed(problem, limit, card):
        return Plan(problem, limit, "", problem.algo, f"it is composed of products, because {reason}", None)
    card, regrouped = card or device.card(problem.device), problem.with_groups_as_queries()
    program, estimate = attention_lowering.program(regrouped, card, limit), attention_costs.fused(card, regrouped)
    reason = "the fused kernels can run it"
    return Plan(problem, limit, HOPPER.name, FP32F.name, reason, program, len(program.steps), Estimate(estimate))


def _of_sums(problem: Problem, limit: int, card: Card | None) -> Plan:
    whole, too_large = problem, []
    if limit < cublas.LOW_WORKSPACE or problem.symmetric:  # whose mirror adds `c`
        whole = replace(problem, low_workspace=limit < cublas.LOW_WORKSPACE, c=None if problem.symmetric else problem.c)
    for choice in choices(whole, card):
        try:
            if found := _by_choice(problem, whole, choice, limit):
                return found
        except LimitTooLowError as error:
            too_large.append(error)
        if problem.batch_invariant:  # whether a panel fits must not decide the bits
            break
    raise min(too_large, key=lambda error: error.needed)


def _by_choice(problem: Problem, whole: Problem, choice: Choice, limit: int) -> Plan | None:
    """Return None if the choice's panels are slower than its rival."""
    algo = choice.recipe.scheme.name
    if problem.out.size == 0:
        return Plan(problem, limit, choice.engine, algo, "the result is empty", None)
    lower: Callable[[Problem], Draft] = choice.lower
    if isinstance(choice, OnAGpu) and problem.device == HOST:
        lower = partial(_staged, choice, limit)
    fitted = within_limit(whole, lower, limit)
    if not choice.still_pays(fitted.estimate):
        return None
    mirrors = problem.symmetric and not problem.is_triangle
    program = _mirrored(fitted.program, replace(whole, c=problem.c), choice) if mirrors else fitted.program
    reason = choice.reason if problem.k else "k or alpha is 0, so there is nothing to multiply"
    entries = problem.out.size * (1 + problem.is_complex)
    return Plan(problem, limit, choice.engine, algo, reason, program, fitted.panels, fitted.estimate, entries)


def _mirrored(triangle: Program, problem: Problem, choice: Choice) -> Program:
    """Return one triangle of a symmetric product, and then a pass that fills in the other and adds `c` to both."""
    card = choice.card if isinstance(choice, OnAGpu) and problem.device != HOST else None
    mirror: Step = scaled_sum.mirror(problem, card) if card else reference.mirror(problem)
    first = rebound(triangle, c=ZERO, beta=ZERO, beta_imaginary=ZERO)
    second = rebound(mirror, alpha=ONE, alpha_imaginary=ZERO, turn_real=ONE, turn_imaginary=ZERO)
    return Program((first, second), triangle.workspace)


def _staged(choice: OnAGpu, limit: int, panel: Problem) -> Draft:
    def fallback(reason: str) -> Program:
        return within_limit(panel, on_the_cpu(panel, reason).lower, limit).program

    draft = choice.lower(panel)
    instead = fallback if may_stay_on_the_host(panel) else None
    return Draft(draft.estimate, lambda: staging.program(panel, draft.program(), instead))

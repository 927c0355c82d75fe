"""An emulated FP32 product: the choice of its main loop, and its passes."""

from dataclasses import replace
from functools import cache, partial

from ape.algos import AUTOMATIC, Algo, Recipe, Scheme, certificate
from ape.costs import Card
from ape.costs import device as costs
from ape.cuda.lower.arguments import FloatArgs, Operand, Role, Strides
from ape.cuda.lower.main_loops import UNKNOWN, Draft, FloatLoop, MainLoops
from ape.cuda.lower.packing import Packer
from ape.cuda.lower.product.float_kernels import (
    FINISH,
    FORESEE,
    SLOT_BYTES,
    FailureReader,
    block_count,
    finish_launch,
    may_abandon,
    pack_kernel,
    records,
    repair_kernel,
    repair_launch,
    repair_wave,
    with_planes,
)
from ape.cuda.runtime import Arena, Kernel, Launch, Program, Step
from ape.problem import Outcome, Pieces, Product


class _DoublesReader:
    place = (0, 0)

    def outcome(self, words: list[int], counted: int) -> Outcome:
        return Outcome(Algo.NATIVE, 1, note="for batch invariance, this engine multiplies in FP64 with its own kernel")


def _in_doubles(problem: Product, scheme: Scheme, card: Card) -> Program:
    """Return the whole product by the repair kernel, which needs no workspace and adds in the order of k."""
    a, b = (Operand(Strides.of(x)) for x in (problem.a, problem.b.transposed()))
    args = FloatArgs.of(problem, a=a, b=b, k=problem.k)
    return Program((repair_launch(Packer(problem), scheme, args, card),), reader=_DoublesReader())


def schemes_of(recipe: Recipe, loops: MainLoops) -> list[Scheme]:
    """Return the schemes that an engine may pack for."""
    if loops.calls_cublas or not recipe.fallback:
        return [recipe.in_one_pass().scheme]
    return [recipe.scheme, recipe.fallback]


def packed_kernels(recipe: Recipe, loops: MainLoops, has_taps: bool = False) -> list[Kernel]:
    schemes = schemes_of(recipe, loops)
    mains = [kernel for scheme in schemes for kernel in loops.float_kernels(scheme, has_taps)]
    return [*mains, *map(pack_kernel, schemes), FINISH, repair_kernel(recipe.scheme)]


def kernels(recipe: Recipe, loops: MainLoops) -> list[Kernel]:
    """Return every kernel that the recipe can need, at any shape."""
    found = packed_kernels(recipe, loops) + loops.streamed_kernels(recipe)
    return found if loops.calls_cublas else [*found, FORESEE]


def draft(problem: Product, recipe: Recipe, card: Card, loops: MainLoops) -> Draft:
    if problem.batch_invariant and loops.calls_cublas:
        return Draft(UNKNOWN, partial(_in_doubles, problem, recipe.scheme, card))
    if not (streamed := loops.streamed_loop(problem, recipe, card)):
        return packed(Packer(problem), recipe, card, loops)
    # Under batch invariance the choice must not depend on m.
    if problem.batch_invariant or (problem.override and problem.override.kernel == streamed.kernel):
        return streamed.draft
    return min(packed(Packer(problem), recipe, card, loops), streamed.draft, key=lambda x: x.estimate.seconds(problem))


def fitted(packer: Packer, recipe: Recipe, card: Card, first: FloatLoop) -> Recipe:
    """Return the recipe, with its fallback only if the product takes far longer than those usually idle launches.

    Where the `first` pass cuts k, the result is small, and packing again would take all that the fallback gains.
    """
    problem = packer.product
    is_long = problem.out.size * problem.k >= costs.LEAST_WORK_FOR_FALLBACK * card.rates.fp64_per_sm
    pays = is_long and problem.k >= costs.LEAST_K_FOR_FALLBACK and not first.planes
    return recipe if pays and packer.can_repack and not problem.batch_invariant else recipe.in_one_pass()


def packed(packer: Packer, recipe: Recipe, card: Card, loops: MainLoops) -> Draft:
    """Return the way that packs both operands first."""
    problem, loop_for = packer.product, cache(partial(loops.float_loop, packer, card))
    recipe = fitted(packer, recipe, card, loop_for(recipe.scheme))
    likely = recipe.in_one_pass() if recipe.strict else recipe  # a few lost values send a strict one to its fallback
    # Preparing B does not change the kernel of a named scheme, and so not its bits.
    is_ready = problem.algo in AUTOMATIC and problem.prepared == Pieces(loops.name, likely.split)
    estimate = loop_for(likely.scheme).estimate(is_ready, bool(likely.fallback))
    return Draft(estimate, partial(_passes, packer, recipe, card, loops, loop_for(recipe.scheme)))


def _fallback_threshold(problem: Product, card: Card) -> int:
    """Return how many blocks the repair kernel redoes in the time that a wave of the fallback takes."""
    blocks = min(block_count(problem) * costs.FALLBACK_OVER_REPAIR, repair_wave(card))
    return round(blocks * card.rates.fp64_per_sm)


def _foreseeing(
    problem: Product, scheme: Scheme, card: Card, loop: FloatLoop, arena: Arena, fields: dict[str, object]
) -> list[Launch]:
    """Return the launches that pack the start of k, in the room of the whole, and forecast from that."""
    start = Packer(problem.with_k(costs.FORESEEN_K))
    packs, args = start.pack(pack_kernel(scheme), loop.packing, card, arena, fields)
    return [*packs, args.launch(FORESEE, (1, 1), certificate.SAMPLES)]


def _passes(packer: Packer, recipe: Recipe, card: Card, loops: MainLoops, first: FloatLoop) -> Program:
    problem, shared = packer.product, packer.arena(first.packing, card)
    passes, fields = {Role.ONLY: (recipe.scheme, first)}, records(problem, recipe, card, shared)
    if recipe.fallback:
        second = loops.float_loop(packer, card, recipe.fallback, is_fallback=True)
        passes = {Role.FIRST: (recipe.scheme, first), Role.SECOND: (recipe.fallback, second)}
        fields["fallback_threshold"] = _fallback_threshold(problem, card)
    steps, arguments, workspace = list[Step](), [], 0
    abandons = type(packer) is Packer and not loops.calls_cublas and may_abandon(problem, recipe)
    fields["may_abandon"] = abandons
    if abandons and first.planes and costs.is_worth_foreseeing(card.rates, problem):
        steps += _foreseeing(problem, recipe.scheme, card, first, arena := Arena(shared.size), fields)
        fields["is_foreseen"], workspace = True, arena.size
    for role, (scheme, loop) in passes.items():
        arena = Arena(shared.size)  # the second pass's pieces replace the first's
        reuses_b = problem.prepared == Pieces(loops.name, Recipe(scheme, strict=recipe.strict).split)
        wanted = replace(loop.packing, reuses_b=True) if reuses_b else loop.packing
        packs, args = packer.pack(pack_kernel(scheme), wanted, card, arena, {**fields, "role": role})
        if loop.planes:
            args = with_planes(args, loop.planes, arena)
        steps += *packs, loop.step(args, arena)
        if loop.planes:
            steps.append(finish_launch(args, card))
        arguments.append(args)
        workspace = max(workspace, arena.size)
    repair = repair_launch(packer, recipe.scheme, arguments[0], card)
    workspace = max(workspace, repair.args.slots + repair.args.slot_count * SLOT_BYTES)
    return Program((*steps, repair), workspace, FailureReader(recipe, arguments[0]))

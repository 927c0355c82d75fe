"""The kernels that surround an FP32 main loop on every GPU engine: pack, finish and repair."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from ape.algos import Recipe, Scheme, Term, certificate
from ape.arrays import ceil_div
from ape.costs import Card, Estimate
from ape.cuda.lower import packing, passes, unfolding
from ape.cuda.lower.arguments import FloatArgs, Operand, Role, Strides, type_code, variant
from ape.cuda.lower.main_loops import MainLoops
from ape.cuda.runtime import Arena, Kernel, Launch, Program
from ape.problem import Outcome, Problem, Product

_CONSTANTS = ("PARTIAL_BOUND_TERMS", "PARTIAL_BOUND_RATIO", "SAMPLES", "HARD_SHARE")
CERTIFICATE = {name: getattr(certificate, name) for name in _CONSTANTS}
FINISH = Kernel.of("finish", FloatArgs, **CERTIFICATE)

# As in failure_counts.cuh.
_PATCH = (16, 32)  # the part of the result that one warp finishes at a time
_BLOCK = (64, 128)  # the part of the result that has one count of failures, and is repaired together
HEAD_WORDS = ("marked", "for_fallback", "predicted")  # that precede the blocks' counts

_FINISH_WARPS = 4
_REPAIR_THREADS = 128
_REPAIR_SHARED_BYTES = 2 * sum(_BLOCK) * 20 * 8  # two buffers of 20 doubles for each row and column


def program(problem: Product, recipe: Recipe, card: Card, loops: MainLoops) -> Program:
    return loops.multiply_floats(problem, recipe, card)


def kernels(problem: Product, recipe: Recipe, loops: MainLoops) -> list[Kernel]:
    own = [variant(kernel, has_epilogue=bool(problem.epilogue)) for kernel in loops.float_kernels(recipe)]
    return [*own, *passes.KERNELS, *[passes.APPLY_EPILOGUE] * problem.attenuates]


def estimate(problem: Product, recipe: Recipe, card: Card, loops: MainLoops) -> Estimate:
    return loops.estimate_floats(problem, recipe, card)


def format_name(scheme: Scheme) -> str:
    """Of the struct in pieces.cuh."""
    return scheme.format.name.capitalize()


def term_list(terms: Iterable[Term]) -> str:
    return ",".join(f"{{{term.a},{term.b}}}" for term in terms)


@cache
def pack_kernel(scheme: Scheme) -> Kernel:
    limits = {"TOP": scheme.exponents.top, "LOSS_WEIGHT": certificate.loss_weight(scheme), "BLEND": scheme.blend}
    a, b = (f"{type_code(scheme.operands[side])},{scheme.counts[side]},{scheme.floor(side)}" for side in (0, 1))
    return Kernel.of("pack", FloatArgs, FORMAT=format_name(scheme), **limits, A_SIDE=a, B_SIDE=b)


@cache
def repair_kernel(scheme: Scheme) -> Kernel:
    a, b = map(type_code, scheme.operands)
    return Kernel.of("repair", FloatArgs, A_TYPE=a, B_TYPE=b)


def _cells(x: Problem | FloatArgs, cell: tuple[int, int]) -> int:
    return x.matrices * ceil_div(x.m, cell[0]) * ceil_div(x.n, cell[1])


def block_count(problem: Problem) -> int:
    return _cells(problem, _BLOCK)


def repair_wave(card: Card) -> int:
    """How many blocks the repair kernel works on at once."""
    return 2 * card.sms


def records(problem: Problem, recipe: Recipe, arena: Arena) -> dict[str, Any]:
    """Make room for the record of failed entries, and return the fields of `FloatArgs` that describe it."""
    words = len(HEAD_WORDS) + block_count(problem)
    return {
        "strict": recipe.strict,
        "invariant": problem.batch_invariant,
        "failure_counts": arena.take(4 * words),
        "failure_words": words,
        "mask": arena.take(_cells(problem, _PATCH) * _PATCH[0] * _PATCH[1] // 8),
    }


def pack(
    problem: Product, scheme: Scheme, wanted: packing.Packing, card: Card, arena: Arena, fields: dict[str, Any]
) -> tuple[list[Launch], FloatArgs]:
    """Return the launches that pack both operands, and the arguments of those that follow, with `fields` set."""
    if problem.unfolding:
        return unfolding.pack(problem, scheme, pack_kernel(scheme), wanted, card, arena, fields)
    args = FloatArgs.of(problem, **packing.lay_out(problem, wanted, card, arena), **fields)
    return [packing.launch(pack_kernel(scheme), args, card, args.role == Role.SECOND)], args


def with_planes(args: FloatArgs, count: int, arena: Arena) -> FloatArgs:
    """Make room for partial sums that the finish kernel adds up."""
    return replace(args, planes=arena.take(count * args.plane_bytes), plane_count=count)


def finish_launch(args: FloatArgs, card: Card) -> Launch:
    blocks = min(ceil_div(_cells(args, _PATCH), _FINISH_WARPS), 64 * card.sms)
    return args.launch(FINISH, (blocks, 1), 32 * _FINISH_WARPS)


def repair_launch(scheme: Scheme, args: FloatArgs, card: Card) -> Launch:
    blocks = min(_cells(args, _BLOCK), repair_wave(card))
    return args.launch(repair_kernel(scheme), (blocks, 1), _REPAIR_THREADS, _REPAIR_SHARED_BYTES)


def in_doubles(problem: Product, scheme: Scheme, card: Card) -> Launch:
    """The whole product by the repair kernel, which needs no workspace and adds in the order of k."""
    a, b = (Operand(Strides.of(x)) for x in (problem.a, problem.b.transposed()))
    return repair_launch(scheme, FloatArgs.of(problem, a=a, b=b, k=problem.k), card)


@dataclass(frozen=True)
class FailureReport:
    recipe: Recipe
    args: FloatArgs

    @property
    def place(self) -> tuple[int, int]:
        return self.args.failure_counts, self.args.failure_words

    def outcome(self, words: list[int], counted: int) -> Outcome:
        _, for_fallback, predicted, *blocks = words
        redone = self.args.role != Role.ONLY and for_fallback > self.args.fallback_threshold
        return Outcome.of(self.recipe, sum(x & 0xFFFF for x in blocks), predicted=bool(predicted), redone=redone)

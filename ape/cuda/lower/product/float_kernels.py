"""The kernels that surround an FP32 main loop on every GPU engine: pack, finish and repair."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache
from typing import TypeVar

from ape.algos import AUTOMATIC, Recipe, Scheme, Term, certificate
from ape.arrays import ceil_div
from ape.costs import Card
from ape.cuda.lower.arguments import FloatArgs, Role, type_code
from ape.cuda.lower.packing import Packer
from ape.cuda.runtime import Arena, Kernel, Launch
from ape.problem import Outcome, Problem

_Args = TypeVar("_Args", bound=FloatArgs)

_CONSTANTS = "PEAK_TERMS", "SAMPLES", "PROBED_TERMS", "HARD_SHARE", "FP64_SHARE", "EMPTY_SHARE", "WIDE_REACH"
CERTIFICATE = {name: getattr(certificate, name) for name in _CONSTANTS}
FORESEE = Kernel.of("foresee", FloatArgs, **CERTIFICATE)
FINISH = Kernel.of("finish", FloatArgs, **CERTIFICATE)

# As in failure_counts.cuh.
_PATCH = (16, 32)  # the part of the result that one warp finishes at a time
_BLOCK = (64, 128)  # the part of the result that has one count of failures, and is repaired together
HEAD_WORDS = ("listed", "for_fallback", "forecast")  # that precede the blocks' counts
_NEEDS_RANGE, _NEEDS_FP64 = 1, 2  # a Forecast

_FINISH_WARPS = 4
_REPAIR_THREADS = 256
_REPAIR_SHARED_BYTES = 3 * sum(_BLOCK) * 36 * 4 + 128  # a Sweep: three slots of 36 floats for each row and column
SLOT_BYTES = 8 * _BLOCK[0] * _BLOCK[1]


def may_abandon(problem: Problem, recipe: Recipe) -> bool:
    """Whether a kernel may go by a sample, and leave the rest of its work to FP64. A strict loss has no size."""
    return problem.algo in AUTOMATIC and not (problem.batch_invariant or recipe.strict)


def format_name(scheme: Scheme) -> str:
    """Return the name of the scheme's format in pieces.cuh."""
    return scheme.format.name.capitalize()


def term_list(terms: Iterable[Term]) -> str:
    return ",".join(f"{{{term.a},{term.b},{float(term.weight)}f}}" for term in terms)


def split_defines(scheme: Scheme) -> dict[str, object]:
    """The parameters of split.cuh."""
    gains = ",".join(f"{float(piece.gain)}f" for piece in scheme.pieces)
    return {"FORMAT": format_name(scheme), "GAINS": gains, "TOP": scheme.exponents.top}


@cache
def pack_kernel(scheme: Scheme, interleaves: bool = False) -> Kernel:
    def side(at: int) -> str:
        kind, loss = type_code(scheme.operands[at]), certificate.loss_weight(scheme, at)
        return f"{kind},{scheme.counts[at]},{scheme.floor(at)},{loss}f,{int(scheme.keeps_infinities(at))}"

    own = {"BLEND": scheme.blend, "A_SIDE": side(0), "B_SIDE": side(1), "INTERLEAVES": int(interleaves)}
    return Kernel.of("pack", FloatArgs, **split_defines(scheme), **own)


@cache
def repair_kernel(scheme: Scheme) -> Kernel:
    a, b = map(type_code, scheme.operands)
    return Kernel.of("repair", FloatArgs, A_TYPE=a, B_TYPE=b, SHARED_BYTES=_REPAIR_SHARED_BYTES)


def _cells(x: Problem | FloatArgs, cell: tuple[int, int]) -> int:
    return x.matrices * ceil_div(x.m, cell[0]) * ceil_div(x.n, cell[1])


def block_count(problem: Problem) -> int:
    return _cells(problem, _BLOCK)


def repair_wave(card: Card) -> int:
    """How many blocks the repair kernel works on at once."""
    return 2 * card.sms


def _most_slots(card: Card) -> int:
    return 2 * repair_wave(card)


def records(problem: Problem, recipe: Recipe, card: Card, arena: Arena) -> dict[str, object]:
    """Make room for the record of failed entries, and return the fields of `FloatArgs` that describe it."""
    counted = len(HEAD_WORDS) + block_count(problem)
    words = counted + _most_slots(card)
    start = arena.take(4 * words)
    return {
        "strict": recipe.strict,
        "invariant": problem.batch_invariant,
        "failure_counts": start,
        "failure_words": words,
        "arrivals": start + 4 * counted,
        "failed_blocks": arena.take(4 * block_count(problem)),
        "mask": arena.take(_cells(problem, _PATCH) * _PATCH[0] * _PATCH[1] // 8),
        "slots": arena.size,
    }


def with_planes(args: _Args, count: int, arena: Arena) -> _Args:
    """Make room for partial sums that the finish kernel adds up."""
    return replace(args, planes=arena.take(count * args.plane_bytes), plane_count=count)


def finish_launch(args: FloatArgs, card: Card) -> Launch:
    blocks = min(ceil_div(_cells(args, _PATCH), _FINISH_WARPS), 64 * card.sms)
    return args.launch(FINISH, (blocks, 1), 32 * _FINISH_WARPS)


def repair_launch(packer: Packer, scheme: Scheme, args: FloatArgs, card: Card) -> Launch:
    """Return the repair, which cuts k as far as its partial sums fit in the pieces of one A: every layout has those."""
    room = packer.values() * scheme.counts[0] * scheme.itemsize if args.failure_words and not args.invariant else 0
    slots = min(room // SLOT_BYTES, _most_slots(card))
    blocks, args = min(max(_cells(args, _BLOCK), slots), repair_wave(card)), replace(args, slot_count=slots)
    return args.launch(repair_kernel(scheme), (blocks, 1), _REPAIR_THREADS, _REPAIR_SHARED_BYTES)


@dataclass(frozen=True)
class FailureReader:
    recipe: Recipe
    args: FloatArgs

    @property
    def place(self) -> tuple[int, int]:
        return self.args.failure_counts, len(HEAD_WORDS)

    def outcome(self, words: list[int], counted: int) -> Outcome:
        _, for_fallback, forecast = words
        if forecast == _NEEDS_FP64:
            return Outcome.abandoned(counted)
        redone = self.args.role != Role.ONLY and for_fallback > self.args.fallback_threshold
        return Outcome.of(self.recipe, counted, predicted=forecast == _NEEDS_RANGE, redone=redone)

"""The kernels that surround an FP32 main loop on every GPU engine: pack, finish and repair."""

from collections.abc import Iterable
from functools import cache
from typing import Any

import numpy as np

from ape.algos import Recipe, Scheme, Term, certificate
from ape.costs.cards import Card
from ape.cuda.lower import packing, unfolding
from ape.cuda.lower.layout import BLOCK, PATCH, Arena, FailureCounts, Layout, Role, ceil_div, type_code
from ape.cuda.runtime.compiler import Kernel
from ape.cuda.runtime.device import Gpu
from ape.cuda.runtime.program import Launch
from ape.problem import Operands, Outcome, Problem

CERTIFICATE = {
    name: getattr(certificate, name) for name in ("PARTIAL_BOUND_TERMS", "PARTIAL_BOUND_RATIO", "SAMPLES", "HARD_SHARE")
}

FINISH = Kernel.of("finish", **CERTIFICATE)

_FINISH_WARPS = 4
_REPAIR_THREADS = 128
_REPAIR_SHARED_BYTES = 2 * sum(BLOCK) * 20 * 8  # two buffers of 20 doubles for each row and column


def format_name(scheme: Scheme) -> str:
    """Of the struct in pieces.cuh."""
    return scheme.format.name.capitalize()


def term_list(terms: Iterable[Term]) -> str:
    return ",".join(f"{{{term.a},{term.b}}}" for term in terms)


@cache
def pack_kernel(scheme: Scheme) -> Kernel:
    window = {"TOP": scheme.exponents.top, "LOSS_WEIGHT": certificate.loss_weight(scheme), "BLEND": scheme.blend}
    a, b = (f"{type_code(scheme.operands[side])},{scheme.counts[side]},{scheme.floor(side)}" for side in (0, 1))
    return Kernel.of("pack", FORMAT=format_name(scheme), **window, A_SIDE=a, B_SIDE=b)


@cache
def repair_kernel(scheme: Scheme) -> Kernel:
    a, b = map(type_code, scheme.operands)
    return Kernel.of("repair", A_TYPE=a, B_TYPE=b)


def _cells(m: int, n: int, cell: tuple[int, int]) -> int:
    return ceil_div(m, cell[0]) * ceil_div(n, cell[1])


def block_count(problem: Problem) -> int:
    return problem.matrices * _cells(problem.m, problem.n, BLOCK)


def repair_wave(card: Card) -> int:
    """How many blocks the repair kernel works on at once."""
    return 2 * card.sms


def records(problem: Problem, recipe: Recipe, arena: Arena) -> dict[str, Any]:
    """Make room for the record of failed entries, and return the fields of `Layout` that describe it."""
    words = len(FailureCounts._fields) + block_count(problem)
    mask_bytes = problem.matrices * _cells(problem.m, problem.n, PATCH) * PATCH[0] * PATCH[1] // 8
    failure_counts, mask = arena.take(4 * words), arena.take(mask_bytes)
    return {
        "strict": recipe.strict,
        "invariant": problem.batch_invariant,
        "failure_counts": failure_counts,
        "failure_words": words,
        "mask": mask,
    }


def pack(
    problem: Problem, wanted: packing.Packing, card: Card, arena: Arena, fields: dict[str, Any]
) -> tuple[list[Launch], Layout]:
    """Return the launches that pack both operands, and the layout of those that follow, with `fields` set."""
    assert isinstance(wanted.scheme, Scheme)
    kernel = pack_kernel(wanted.scheme)
    if isinstance(problem, unfolding.Unfolded):
        return unfolding.pack(problem, kernel, wanted, card, arena, fields)
    layout = packing.lay_out(problem, wanted, card, arena)._replace(**fields)
    return [packing.launch(kernel, layout, card)], layout


def with_planes(layout: Layout, count: int, arena: Arena) -> Layout:
    """Make room for partial sums that the finish kernel adds up."""
    return layout._replace(planes=arena.take(count * layout.plane_bytes), plane_count=count)


def finish_launch(layout: Layout, card: Card) -> Launch:
    patches = layout.matrices * _cells(layout.a.rows, layout.b.rows, PATCH)
    return Launch(FINISH, layout, (min(ceil_div(patches, _FINISH_WARPS), 64 * card.sms), 1), 32 * _FINISH_WARPS)


def repair_launch(scheme: Scheme, layout: Layout, card: Card) -> Launch:
    blocks = min(layout.matrices * _cells(layout.a.rows, layout.b.rows, BLOCK), repair_wave(card))
    return Launch(repair_kernel(scheme), layout, (blocks, 1), _REPAIR_THREADS, _REPAIR_SHARED_BYTES)


def in_doubles(problem: Problem, scheme: Scheme, card: Card) -> Launch:
    """The whole product by the repair kernel, which needs no workspace and adds in the order of k."""
    return repair_launch(scheme, Layout.unpacked(problem), card)


def outcome(gpu: Gpu, layout: Layout, recipe: Recipe, operands: Operands) -> Outcome:
    """Wait for a run, and read what it did from its failure_counts."""
    words = np.empty(layout.failure_words, np.uint32)
    gpu.download(words, operands.workspace + layout.failure_counts, operands.stream)
    head = len(FailureCounts._fields)
    failure_counts, repaired = FailureCounts(*words[:head]), int((words[head:] & 0xFFFF).sum())
    redone = layout.role != Role.ONLY and failure_counts.needy > layout.fallback_threshold
    return Outcome.of(recipe, repaired, predicted=bool(failure_counts.predicted), redone=redone)

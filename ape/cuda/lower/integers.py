"""The kernels that surround an integer main loop on every GPU engine: pack and finish."""

import numpy as np

from ape.algos import IntegerRecipe, IntegerScheme
from ape.costs.cards import Card
from ape.cuda.lower import packing
from ape.cuda.lower.layout import LINE_BYTES, Arena, Integers, Layout, PieceCounts, ceil_div
from ape.cuda.runtime.compiler import Kernel
from ape.cuda.runtime.device import Gpu
from ape.cuda.runtime.program import Launch, Launches, Step, Steps
from ape.epilogue import overflow_error
from ape.problem import Operands, Outcome, Problem

# Each in a light form, and in one for the rare case that takes more registers.
_PACK = [Kernel.of("pack_integers", WIDE=wide) for wide in (0, 1)]
_FINISH = [Kernel.of("finish_integers", EXACT_WORDS=words, SATURATES=0) for words in (1, 3)]
_SATURATE = Kernel.of("finish_integers", EXACT_WORDS=1, SATURATES=1)
KERNELS = (*_PACK, *_FINISH, _SATURATE)

_FINISH_THREADS = 256
_FINISH_PATCH = (8, 32)


def pack_kernel(scheme: IntegerScheme) -> Kernel:
    return _PACK[max(scheme.counts) > 2]


def longest_slice(scheme: IntegerScheme) -> int:
    """How many lines of k a 32-bit accumulator can take without wrapping."""
    return scheme.longest_sum(2**31 - 1) // LINE_BYTES


def completed(
    layout: Layout, problem: Problem, recipe: IntegerRecipe, arena: Arena, slices: int, folds: bool
) -> Layout:
    """Make room for the piece counts and the planes: one for each slice and, unless it `folds` them, each level."""
    levels, words = len(recipe.scheme.levels), ceil_div(problem.exact_bits, 64)
    return layout._replace(
        integers=Integers(levels, folds, recipe.narrows, words),
        failure_counts=arena.take(4 * len(PieceCounts._fields)),
        planes=arena.take(slices * (1 if folds else levels) * layout.plane_bytes),
        plane_count=slices,
    )


def _finish_launch(layout: Layout, card: Card) -> Launch:
    kernel = _FINISH[layout.integers.words > 1] if layout.epilogue.is_plain else _SATURATE
    patches = layout.matrices * ceil_div(layout.a.rows, _FINISH_PATCH[0]) * ceil_div(layout.b.rows, _FINISH_PATCH[1])
    return Launch(
        kernel,
        layout,
        (min(ceil_div(32 * patches, _FINISH_THREADS), 64 * card.sms), 1),
        _FINISH_THREADS,
    )


def read_piece_counts(gpu: Gpu, layout: Layout, operands: Operands) -> PieceCounts:
    """Wait for the stream, and read what the kernels have found so far."""
    words = np.empty(len(PieceCounts._fields), np.uint32)
    gpu.download(words, operands.workspace + layout.failure_counts, operands.stream)
    return PieceCounts(*map(int, words))


def program(
    gpu: Gpu, problem: Problem, recipe: IntegerRecipe, layout: Layout, multiply: Step | None, size: int
) -> Steps:
    """Pack, `multiply` into the planes, finish, and then wait for the verdict if an entry may not fit."""

    def clear(operands: Operands) -> None:
        if layout.b.is_prepared:  # its own piece_counts has counted B's pieces
            gpu.copy(
                operands.workspace + layout.failure_counts,
                operands.prepared,
                4 * len(PieceCounts._fields),
                operands.stream,
            )
        else:
            gpu.zero(operands.workspace + layout.failure_counts, len(PieceCounts._fields), operands.stream)

    def report_overflow(operands: Operands) -> None:
        if read_piece_counts(gpu, layout, operands).overflowed:
            raise overflow_error(problem.out.dtype)

    def outcome(operands: Operands) -> Outcome:
        piece_counts = read_piece_counts(gpu, layout, operands)
        return Outcome.of_integers(recipe, recipe.scheme.narrowed((piece_counts.a_pieces, piece_counts.b_pieces)))

    steps: list[Step] = [clear]
    if multiply:
        steps += [Launches(gpu, packing.launch(pack_kernel(recipe.scheme), layout, gpu.card)), multiply]
    steps.append(Launches(gpu, _finish_launch(layout, gpu.card)))
    if problem.exact_bits:
        steps.append(report_overflow)
    return Steps(steps, size, outcome if multiply else None)


def scale_only(gpu: Gpu, problem: Problem, recipe: IntegerRecipe) -> Steps:
    """out = beta * c."""
    gpu.load([*_FINISH, _SATURATE])
    arena = Arena()
    layout = completed(Layout.of_problem(problem), problem, recipe, arena, slices=0, folds=True)
    return program(gpu, problem, recipe, layout, None, arena.size)

"""The kernels that surround an integer main loop on every GPU engine: pack and finish."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ape.algos import IntegerRecipe, IntegerScheme
from ape.arrays import ceil_div
from ape.costs import Card
from ape.cuda.lower import packing
from ape.cuda.lower.arguments import LINE_BYTES, IntegerArgs, Operand
from ape.cuda.lower.main_loops import UNKNOWN, Draft, MainLoops
from ape.cuda.lower.packing import PIECE_COUNTS
from ape.cuda.runtime import Arena, Fill, Kernel, Program, Ref, Step
from ape.cuda.runtime.program import CheckOverflow
from ape.problem import Outcome, Pieces, Product

# The wide forms serve rare cases, and take more registers.
_PACK, _WIDE_PACK = (Kernel.of("pack_integers", IntegerArgs, WIDE=wide) for wide in (0, 1))
_FINISH, _WIDE_FINISH = (Kernel.of("finish_integers", IntegerArgs, EXACT_WORDS=words, SATURATES=0) for words in (1, 3))
_SATURATE = Kernel.of("finish_integers", IntegerArgs, EXACT_WORDS=1, SATURATES=1)
KERNELS = (_PACK, _WIDE_PACK, _FINISH, _WIDE_FINISH, _SATURATE)

_FINISH_THREADS = 256
_FINISH_PATCH = (8, 32)  # of one warp


def pack_kernel(scheme: IntegerScheme) -> Kernel:
    return _WIDE_PACK if max(scheme.counts) > 2 else _PACK


def longest_slice(scheme: IntegerScheme) -> int:
    """How many lines of k a 32-bit accumulator can take without wrapping."""
    return scheme.longest_sum(2**31 - 1) // LINE_BYTES


def _arguments(
    problem: Product, recipe: IntegerRecipe, packed: dict[str, object], arena: Arena, slices: int, folds: bool
) -> IntegerArgs:
    """Make room for the piece counts and the planes: one for each slice and, unless it `folds` them, each level."""
    levels, words = len(recipe.scheme.levels), ceil_div(problem.exact_bits, 64)
    args = IntegerArgs.of(problem, **packed, narrows=recipe.narrows, levels=levels, folds=folds, exact_words=words)
    piece_counts = arena.take(4 * len(PIECE_COUNTS))
    planes = arena.take(slices * (1 if folds else levels) * args.plane_bytes)
    return replace(args, piece_counts=piece_counts, planes=planes, plane_count=slices)


@dataclass(frozen=True)
class _PieceReader:
    recipe: IntegerRecipe
    place: tuple[int, int]

    def outcome(self, words: list[int], counted: int) -> Outcome:
        return Outcome.of_integers(self.recipe, self.recipe.scheme.narrowed((words[0], words[1])))


def _around(
    multiply: Step | None, problem: Product, recipe: IntegerRecipe, args: IntegerArgs, card: Card, size: int
) -> Program:
    """Pack, `multiply` into the planes, finish, and then check for overflow if an entry may not fit."""
    steps: list[Step] = [Fill(args.piece_counts, len(PIECE_COUNTS), Ref("prepared") if args.b.is_prepared else None)]
    if multiply:
        steps += [packing.launch(pack_kernel(recipe.scheme), args, card), multiply]
    patches = args.matrices * ceil_div(args.m, _FINISH_PATCH[0]) * ceil_div(args.n, _FINISH_PATCH[1])
    finish = _SATURATE if problem.epilogue else _WIDE_FINISH if args.exact_words > 1 else _FINISH
    steps.append(args.launch(finish, (min(ceil_div(32 * patches, _FINISH_THREADS), 64 * card.sms), 1), _FINISH_THREADS))
    if problem.exact_bits:
        steps.append(CheckOverflow(args.piece_counts + 4 * PIECE_COUNTS.index("overflowed"), problem.dtype.name))
    return Program(tuple(steps), size, _PieceReader(recipe, (args.piece_counts, 2)) if multiply else None)


def draft(problem: Product, recipe: IntegerRecipe, card: Card, loops: MainLoops) -> Draft:
    loop, arena = loops.integer_loop(problem, recipe.scheme, card), Arena()
    wanted = replace(loop.packing, reuses_b=problem.prepared == Pieces(loops.name, recipe.split))
    args = _arguments(problem, recipe, packing.lay_out(problem, wanted, card, arena), arena, loop.slices, loop.folds)
    has_whole_digits = problem.a.dtype == problem.b.dtype == np.int8  # and so no offsets
    if has_whole_digits and loop.folds and loop.slices == 1 and problem.dtype.itemsize == 4 and not problem.c:
        args = replace(args, is_direct=True)
    multiply = loop.step(args, arena)
    return Draft(UNKNOWN, partial(_around, multiply, problem, recipe, args, card, arena.size))


def scaling(problem: Product, recipe: IntegerRecipe, card: Card, loops: MainLoops) -> Draft:
    """Return the way to out = beta * c."""
    arena = Arena()
    args = _arguments(problem, recipe, {"a": Operand(), "b": Operand(), "k": 0}, arena, slices=0, folds=True)
    return Draft(UNKNOWN, partial(_around, None, problem, recipe, args, card, arena.size))

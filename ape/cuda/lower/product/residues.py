"""The kernels around an engine's products of residues: scan, pack, combine, and FP64 for the squares that fail."""

from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from ape.algos import ResidueRecipe, ResidueScheme
from ape.algos.residues import MAGNITUDE_LIMIT, MEAN_MAGNITUDE_BITS, tolerance
from ape.arrays import Geometry, ceil_div, round_up
from ape.costs import Card, Estimate
from ape.costs import device as costs
from ape.cuda.lower import passes
from ape.cuda.lower.arguments import LINE_BYTES, SQUARE, Operand, ResidueArgs, Strides
from ape.cuda.lower.main_loops import Draft, MainLoops
from ape.cuda.lower.packing import is_triangular
from ape.cuda.runtime import Arena, Fill, Kernel, Launch, Program, Ref, Step, in_workspace, rebound
from ape.problem import Outcome, Product

STEP = 2 * LINE_BYTES  # k is padded to a multiple

_SCAN_BYTES = 32
_SCANNED_ROWS, _SCAN_THREADS, _PACKED_ROWS = 16, 512, 32
_COMBINED_WORDS = 4
_REDO_SIDE, _REDO_SHARED_BYTES = 128, 80 << 10
_PART_ENTRIES, _LEAST_PART = 1 << 24, 1024  # of a part of the result, and its columns


def _in_cuda(x: object) -> str:
    if isinstance(x, tuple):
        return "{" + ",".join(map(_in_cuda, x)) + "}"
    return x.hex() if isinstance(x, float) else f"{x}u"


@cache
def kernel(name: str, scheme: ResidueScheme, **others: object) -> Kernel:
    tables = {"PARTS": scheme.parts, "MODULI": _in_cuda(scheme.table)[1:-1]}
    if name == "scan_rows":
        tables |= {"ROOT": _in_cuda(scheme.root), "MEAN_MAGNITUDE_BITS": MEAN_MAGNITUDE_BITS}
    if name == "pack_residues":
        tables["MAGNITUDE_LIMIT"] = MAGNITUDE_LIMIT
    if name == "combine_residues":
        tables |= {"WEIGHTS": _in_cuda(sum(scheme.weights, ()))[1:-1], "PRODUCT": _in_cuda(scheme.product_limbs)[1:-1]}
    return Kernel.of(name, ResidueArgs, **tables, **others)


def kernels(recipe: ResidueRecipe, loops: MainLoops) -> list[Kernel]:
    own = (kernel(name, recipe.scheme) for name in ("scan_rows", "pack_residues", "combine_residues", "redo_squares"))
    return [*own, *loops.residue_kernels(recipe.scheme)]


def over_words(name: str, scheme: ResidueScheme, args: ResidueArgs, words: int = 1) -> Launch:
    """Return a launch with a thread for each `words` words of four entries."""
    return args.launch(kernel(name, scheme), (args.plane_bytes // (16 * words * 256), 1), 256)


def _operand(x: Geometry, scheme: ResidueScheme, is_swizzled: bool, arena: Arena, rows_at_once: int = 0) -> Operand:
    """Lay out an operand. All its rows get scans, and `rows_at_once` of them pieces."""
    *_, rows, k = x.shape
    padded, length = round_up(rows, SQUARE), round_up(k, STEP)
    matrices, held = x.size // (rows * k) if any(x.strides[:-2]) else 1, rows_at_once or padded
    matrix_bytes = (len(scheme.terms) + scheme.parts) * held * length
    places = arena.take(matrices * padded * _SCAN_BYTES), arena.take(matrices * matrix_bytes)
    distances = (held * LINE_BYTES, LINE_BYTES) if is_swizzled else (LINE_BYTES, length)
    return Operand(Strides.of(x), rows, padded, matrices, 1, 1, *places, matrix_bytes, held * length, *distances)


def _on_operands(name: str, scheme: ResidueScheme, args: ResidueArgs, sides: list[int]) -> list[Step]:
    """Scan or pack A (0), B (1), both or neither."""
    rows = max((x.matrices * x.padded_rows for x in ((args.a, args.b)[side] for side in sides)), default=0)
    blocks, threads = rows // _PACKED_ROWS * (args.lines * LINE_BYTES // STEP), 256
    if name == "scan_rows":
        blocks, threads = rows // _SCANNED_ROWS, _SCAN_THREADS
    return [replace(args, first_side=x).launch(kernel(name, scheme), (blocks, len(sides)), threads) for x in sides[:1]]


def _arguments(problem: Product, scheme: ResidueScheme, a: Operand, b: Operand, is_swizzled: bool) -> ResidueArgs:
    sizes = {"k": problem.k, "lines": round_up(problem.k, STEP) // LINE_BYTES, "triangular": is_triangular(problem)}
    allowed = tolerance(scheme.parts * problem.k)
    return ResidueArgs.of(
        problem, a=a, b=b, swizzle=is_swizzled, tolerance=allowed, conjugates=problem.conjugates, **sizes
    )


def presplit(problem: Product, recipe: ResidueRecipe, loops: MainLoops) -> Program:
    """Scan and pack B alone, into a workspace that outlives the call."""
    scheme, arena = recipe.scheme, Arena()
    b = _operand(problem.b.transposed(), scheme, loops.swizzles, arena)
    args = _arguments(problem, scheme, Operand(), b, loops.swizzles)
    steps = (step for name in ("scan_rows", "pack_residues") for step in _on_operands(name, scheme, args, [1]))
    return Program(tuple(steps), arena.size)


def _reuses_b(problem: Product, recipe: ResidueRecipe, loops: MainLoops) -> bool:
    return problem.prepared == (loops.name, recipe.split) and problem.b.dtype == problem.dtype


def _part_width(problem: Product) -> int:
    """Return how many columns of B are packed at a time. In a panel the workspace is short, so they are fewer."""
    padded = round_up(problem.n, SQUARE)
    if problem.matrices > 1 or problem.owes_a_triangle:
        return padded
    wanted = problem.m // 4 if problem.whole_n else max(_PART_ENTRIES // problem.m, 2 * _LEAST_PART)
    return round_up(ceil_div(padded, max(padded // max(wanted, _LEAST_PART), 1)), SQUARE)


def _estimate(problem: Product, recipe: ResidueRecipe, card: Card, loops: MainLoops) -> Estimate:
    scheme, count = recipe.scheme, ceil_div(problem.n, _part_width(problem))
    m, n = round_up(problem.m, SQUARE), round_up(problem.n, SQUARE)
    rows = m if problem.symmetric or _reuses_b(problem, recipe, loops) else m + n
    squares = problem.matrices * ((m * (m + SQUARE) // 2 if problem.owes_a_triangle else m * n) // SQUARE**2)
    each = loops.estimate_residues(scheme, ceil_div(squares, count), round_up(problem.k, STEP), card)
    launches = 2 + count * (3 + each.launches)
    around = costs.around_residues(
        card.rates,
        values=scheme.parts * problem.matrices * rows * round_up(problem.k, STEP),
        entries=scheme.parts * squares * SQUARE**2,
        k=problem.k,
        pieces=len(scheme.moduli) + 1,
        launches=launches,
    )
    return Estimate(count * each.device + around, launches, count * each.gemms)


def draft(problem: Product, recipe: ResidueRecipe, card: Card, loops: MainLoops) -> Draft:
    return Draft(_estimate(problem, recipe, card, loops), partial(_program, problem, recipe, card, loops))


@dataclass(frozen=True)
class _SquareReader:
    scheme: ResidueScheme
    sides: tuple[int, int]  # of the result
    place: tuple[int, int]

    def outcome(self, words: list[int], counted: int) -> Outcome:
        heights, widths = (np.diff([*range(0, side, SQUARE), side]) for side in self.sides)
        entries = np.reshape(words, (-1, len(heights), len(widths))) * np.outer(heights, widths)
        return Outcome.of_residues(self.scheme, int(entries.sum()))


def _program(problem: Product, recipe: ResidueRecipe, card: Card, loops: MainLoops) -> Program:
    """Return the product, after a cast of any operand of another type."""
    arena, casts, places = Arena(), [], {}
    for name in "ab":
        if (x := getattr(problem, name)).dtype != problem.dtype:
            copy = x.compact(tuple(range(len(x.shape))), problem.dtype, x.device)
            places[name] = in_workspace(arena.take(copy.distinct().nbytes))
            casts.append(passes.copy(card, x.distinct(), Ref(name), copy.distinct(), places[name]))
            problem = replace(problem, **{name: copy}, prepared=None if name == "b" else problem.prepared)
    steps, reader = _steps(problem, recipe, card, loops, arena)
    return Program((*casts, rebound(*steps, **places)) if places else tuple(steps), arena.size, reader)


def _steps(
    problem: Product, recipe: ResidueRecipe, card: Card, loops: MainLoops, arena: Arena
) -> tuple[list[Step], _SquareReader]:
    scheme, width = recipe.scheme, _part_width(problem)
    a = b = _operand(problem.a, scheme, loops.swizzles, arena)
    if _reuses_b(problem, recipe, loops):
        b = _operand(problem.b.transposed(), scheme, loops.swizzles, Arena())._replace(is_prepared=True)
    elif not problem.symmetric:
        b = _operand(problem.b.transposed(), scheme, loops.swizzles, arena, width)
    of_b = [] if b is a or b.is_prepared else [1]
    across, entries = b.padded_rows // SQUARE, problem.matrices * a.padded_rows * width
    squares = problem.matrices * a.padded_rows // SQUARE * across
    failures = arena.take(2 * 4 * squares)
    whole = _arguments(problem, scheme, a, b, loops.swizzles)
    whole = replace(whole, residues=arena.take(len(scheme.terms) * entries), squares_across=across)
    steps, spare = [Fill(failures, 2 * squares), *_on_operands("scan_rows", scheme, whole, [0, *of_b])], arena.size
    for first in range(0, problem.n, width):
        n, at, own = min(width, problem.n - first), failures + 4 * (first // SQUARE), Arena(spare)
        scans, pieces = b.scans + first * _SCAN_BYTES, b.pieces + (first * b.row_bytes if b.is_prepared else 0)
        columns = b._replace(rows=n, padded_rows=round_up(n, SQUARE), scans=scans, pieces=pieces)
        args = replace(whole, n=n, b=columns, failures=(at, at + 4 * squares))
        part = _on_operands("pack_residues", scheme, args, of_b if first else [0, *of_b])
        part += loops.multiply_residues(problem, scheme, args, card, own)
        part += [over_words("combine_residues", scheme, args, _COMBINED_WORDS), _redo(scheme, args, card)]
        moved = {name: Ref(name, first * x.strides[-1]) for name in ("b", "c", "out") if (x := getattr(problem, name))}
        steps += [rebound(*part, **moved)] if first else part
        arena.size = max(arena.size, own.size)
    return steps, _SquareReader(scheme, (problem.m, problem.n), (failures + 4 * squares, squares))


def _redo(scheme: ResidueScheme, args: ResidueArgs, card: Card) -> Launch:
    tiles = args.matrices * ceil_div(args.m, _REDO_SIDE) * ceil_div(scheme.parts * args.n, _REDO_SIDE)
    return args.launch(kernel("redo_squares", scheme), (min(tiles, card.sms), 1), 256, _REDO_SHARED_BYTES)

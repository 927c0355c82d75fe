"""The kernels around an engine's products of residues: scan, sample, pack, combine, and FP64 for what fails."""

from dataclasses import dataclass, replace
from functools import cache, partial

from ape.algos import AUTOMATIC, ResidueRecipe, ResidueScheme
from ape.algos.residues import WIDENING_MARGIN, tolerance
from ape.arrays import Geometry, ceil_div, round_up
from ape.costs import Card, Estimate
from ape.costs import residues as costs
from ape.cuda.lower import passes
from ape.cuda.lower.arguments import LINE_BYTES, SQUARE, Operand, ResidueArgs, Strides
from ape.cuda.lower.main_loops import Draft, MainLoops
from ape.cuda.lower.packing import is_triangular
from ape.cuda.runtime import Arena, Fill, Kernel, Launch, Program, Ref, Step, in_workspace, rebound
from ape.cuda.runtime.program import Skippable
from ape.problem import Outcome, Product

STEP = 2 * LINE_BYTES  # k is padded to a multiple

_SCAN_BYTES, _FAILURE_BYTES = 32, 24  # of RowScans for each part, and of a FailedEntry
_SURVEY = "sample_gave_up", "bounds_gave_up", "widens"  # the first words of a Survey
_SURVEY_BYTES = 256
_NEVER = 2**32  # a count that is not reached
_SCANNED_ROWS, _SCAN_THREADS, _PACKED_ROWS = 16, 512, 32
_COMBINED_WORDS = 4
_REPAIRED_TILES = 8  # for each part of a square
_REPAIR_SHARED_BYTES = 90 << 10
_PART_ENTRIES, _LEAST_PART = 1 << 24, 1024  # of a part of the result, and its columns


def _in_cuda(x: object) -> str:
    if isinstance(x, tuple):
        return "{" + ",".join(map(_in_cuda, x)) + "}"
    return x.hex() if isinstance(x, float) else f"{x}u"


@cache
def kernel(name: str, recipe: ResidueRecipe, **others: object) -> Kernel:
    narrow, wide = recipe.narrow, recipe.wide
    tables: dict[str, object] = {"MODULI": wide.table}
    if name == "scan_rows":
        tables["ROOTS"] = narrow.root, wide.root
    if name == "sample_entries":
        others |= {"WIDENING_MARGIN": WIDENING_MARGIN, "ABANDONING_MARGIN": costs.ABANDONING_MARGIN}
    if name == "repair_doubles":
        others["SHARED_BYTES"] = _REPAIR_SHARED_BYTES
    if name == "combine_residues":
        for prefix, scheme in ("", narrow), ("WIDE_", wide):
            tables |= {f"{prefix}WEIGHTS": sum(scheme.weights, ()), f"{prefix}PRODUCT": scheme.product_limbs}
    return Kernel.of(name, ResidueArgs, PARTS=wide.parts, **{x: _in_cuda(y)[1:-1] for x, y in tables.items()}, **others)


def kernels(recipe: ResidueRecipe, loops: MainLoops) -> list[Kernel]:
    names = "scan_rows", "sample_entries", "pack_residues", "combine_residues", "repair_doubles"
    return [*(kernel(name, recipe) for name in names), *loops.residue_kernels(recipe)]


def over_words(name: str, recipe: ResidueRecipe, args: ResidueArgs, words: int = 1) -> Launch:
    """Return a launch with a thread for each `words` words of four entries."""
    return args.launch(kernel(name, recipe), (args.plane_bytes // (16 * words * 256), 1), 256)


def magnitude_pieces(scheme: ResidueScheme) -> int:
    """Return how many pieces precede an operand's residues."""
    return 2 * scheme.parts


def _operand(x: Geometry, scheme: ResidueScheme, is_swizzled: bool, arena: Arena, rows_at_once: int = 0) -> Operand:
    """Lay out an operand. All its rows get scans, and `rows_at_once` of them pieces."""
    *_, rows, k = x.shape
    padded, length = round_up(rows, SQUARE), round_up(k, STEP)
    matrices, held = x.size // (rows * k) if any(x.strides[:-2]) else 1, rows_at_once or padded
    matrix_bytes = (magnitude_pieces(scheme) + len(scheme.terms)) * held * length
    places = arena.take(matrices * padded * scheme.parts * _SCAN_BYTES), arena.take(matrices * matrix_bytes)
    distances = (held * LINE_BYTES, LINE_BYTES) if is_swizzled else (LINE_BYTES, length)
    return Operand(Strides.of(x), rows, padded, matrices, 1, 1, *places, matrix_bytes, held * length, *distances)


def _on_operands(name: str, recipe: ResidueRecipe, args: ResidueArgs, sides: list[int]) -> list[Step]:
    """Scan or pack A (0), B (1), both or neither."""
    rows = max((x.matrices * x.padded_rows for x in ((args.a, args.b)[side] for side in sides)), default=0)
    blocks, threads = rows // _PACKED_ROWS * (args.lines * LINE_BYTES // STEP), 256
    if name == "scan_rows":
        blocks, threads = rows // _SCANNED_ROWS, _SCAN_THREADS
    return [replace(args, first_side=x).launch(kernel(name, recipe), (blocks, len(sides)), threads) for x in sides[:1]]


def _arguments(problem: Product, recipe: ResidueRecipe, a: Operand, b: Operand, is_swizzled: bool) -> ResidueArgs:
    sizes = {"k": problem.k, "lines": round_up(problem.k, STEP) // LINE_BYTES, "triangular": is_triangular(problem)}
    own = {"tolerance": tolerance(recipe.scheme.parts * problem.k), "starts_wide": recipe.starts_wide}
    return ResidueArgs.of(problem, a=a, b=b, swizzle=is_swizzled, conjugates=problem.conjugates, **sizes, **own)


def presplit(problem: Product, recipe: ResidueRecipe, loops: MainLoops) -> Program:
    """Scan and pack B alone, into a workspace that outlives the call."""
    b = _operand(problem.b.transposed(), recipe.scheme, loops.swizzles, arena := Arena(_SURVEY_BYTES))
    args = _arguments(problem, recipe, Operand(), b, loops.swizzles)
    steps = (step for name in ("scan_rows", "pack_residues") for step in _on_operands(name, recipe, args, [1]))
    return Program((Fill(0, len(_SURVEY)), *steps), arena.size)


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
    """It grows smoothly with the sides, as if each left half a square empty, so that a choice by it has no holes."""
    scheme, count = recipe.scheme, ceil_div(problem.n, _part_width(problem))
    (m, n), k = (max(side + SQUARE / 2, SQUARE) for side in (problem.m, problem.n)), max(problem.k + STEP / 2, STEP)
    rows = m if problem.symmetric or _reuses_b(problem, recipe, loops) else m + n
    squares = problem.matrices * (m * (m + SQUARE) / 2 if problem.owes_a_triangle else m * n) / SQUARE**2
    main = loops.estimate_residues(scheme, squares, k, card)
    values, entries = scheme.parts * problem.matrices * rows * k, scheme.parts * squares * SQUARE**2
    around = costs.around(card.rates, values=values, entries=entries, k=k, pieces=len(scheme.moduli) + 2)
    return Estimate(main.device + around, 4 + count * (2 + main.launches), count * main.gemms)


def draft(problem: Product, recipe: ResidueRecipe, card: Card, loops: MainLoops) -> Draft:
    return Draft(_estimate(problem, recipe, card, loops), partial(_program, problem, recipe, card, loops))


@dataclass(frozen=True)
class _SurveyReader:
    recipe: ResidueRecipe
    place: tuple[int, int]

    def outcome(self, words: list[int], counted: int) -> Outcome:
        *gave_up, widens = words
        scheme = self.recipe.wide if widens else self.recipe.scheme
        redone = ceil_div(counted, scheme.parts)
        return Outcome.abandoned(redone) if any(gave_up) else Outcome.of_residues(scheme, redone)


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


def _records(problem: Product, args: ResidueArgs, card: Card, arena: Arena, ours: float) -> tuple[Fill, ResidueArgs]:
    """Make room for the record of failures, and set the limits on them. The emulation should take `ours` seconds."""
    across, down = args.b.padded_rows // SQUARE, args.a.padded_rows // SQUARE
    squares, limit = problem.matrices * down * across, costs.sparse_limit(card.rates, 1 + problem.is_complex)
    survey = arena.take(_SURVEY_BYTES + 2 * 4 * squares)
    failures = survey + _SURVEY_BYTES, survey + _SURVEY_BYTES + 4 * squares
    lists = arena.take(squares * limit * _FAILURE_BYTES), arena.take(4 * squares)
    args = replace(args, survey=survey, failures=failures, failed_entries=lists[0], failed_squares=lists[1])
    args = replace(args, squares_across=across, sparse_limit=limit, most_hard_samples=_NEVER, most_listed=_NEVER)
    if problem.algo in AUTOMATIC:
        first = problem.matrices * down * ((down + 1) / 2 if args.triangular else _part_width(problem) // SQUARE)
        most_listed = round(first * limit * costs.worst_share(card.rates, problem, ours))
        args = replace(args, most_hard_samples=costs.most_hard_samples(limit / SQUARE**2), most_listed=most_listed)
    return Fill(survey, _SURVEY_BYTES // 4 + 2 * squares), args


def _part(
    problem: Product, recipe: ResidueRecipe, card: Card, loops: MainLoops, whole: ResidueArgs, first: int, arena: Arena
) -> list[Step]:
    """Return the steps for the columns from `first` on. Those of the first part pack A too."""
    b, n = whole.b, min(_part_width(problem), problem.n - first)
    sides = [] if first else [0]
    if not (problem.symmetric or b.is_prepared):
        sides.append(1)
    scans = b.scans + first * recipe.scheme.parts * _SCAN_BYTES
    pieces = b.pieces + (first * b.row_bytes if b.is_prepared else 0)
    columns = b._replace(rows=n, padded_rows=round_up(n, SQUARE), scans=scans, pieces=pieces)
    args = replace(whole, n=n, b=columns, first_column=first)
    steps = _on_operands("pack_residues", recipe, args, sides)
    steps += loops.multiply_residues(problem, recipe, args, card, arena)
    steps.append(over_words("combine_residues", recipe, args, _COMBINED_WORDS))
    moved = {name: Ref(name, first * x.strides[-1]) for name in ("b", "c", "out") if (x := getattr(problem, name))}
    return [rebound(*steps, **moved)] if first else steps


def _steps(
    problem: Product, recipe: ResidueRecipe, card: Card, loops: MainLoops, arena: Arena
) -> tuple[list[Step], _SurveyReader]:
    """A prepared B has no room for one more modulus, and cuBLAS would multiply that one whether or not it is used."""
    is_prepared, width = _reuses_b(problem, recipe, loops), _part_width(problem)
    may_widen = not (recipe.starts_wide or is_prepared or loops.calls_cublas)
    held, ours = recipe.wide if may_widen else recipe.scheme, _estimate(problem, recipe, card, loops).device
    a = b = _operand(problem.a, held, loops.swizzles, arena)
    if is_prepared:
        b = _operand(problem.b.transposed(), held, loops.swizzles, Arena(_SURVEY_BYTES))._replace(is_prepared=True)
    elif not problem.symmetric:
        b = _operand(problem.b.transposed(), held, loops.swizzles, arena, width)
    clear, args = _records(problem, _arguments(problem, recipe, a, b, loops.swizzles), card, arena, ours)
    planes = arena.take(len(held.terms) * problem.matrices * a.padded_rows * width)
    args, spare, parts = replace(args, residues=planes, may_widen=may_widen), arena.size, list[Step]()
    for first in range(0, problem.n, width):
        parts += _part(problem, recipe, card, loops, args, first, own := Arena(spare))
        arena.size = max(arena.size, own.size)
    if loops.calls_cublas and problem.algo in AUTOMATIC and ours >= costs.LEAST_WORTH_A_WAIT:
        parts = [Skippable(args.survey, costs.patience(card.rates, problem), tuple(parts))]
    scan = _on_operands("scan_rows", recipe, args, [0] if b is a or is_prepared else [0, 1])
    if may_widen or problem.algo in AUTOMATIC:
        scan.append(args.launch(kernel("sample_entries", recipe), (costs.SAMPLES, 1), 128))
    tiles = args.matrices * a.padded_rows // SQUARE * args.squares_across * held.parts * _REPAIRED_TILES
    repair = args.launch(kernel("repair_doubles", recipe), (min(tiles, 2 * card.sms), 1), 128, _REPAIR_SHARED_BYTES)
    return [clear, *scan, *parts, repair], _SurveyReader(recipe, (args.survey, len(_SURVEY)))

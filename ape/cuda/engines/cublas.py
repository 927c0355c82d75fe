"""The `cublas` engine, whose main loops are cuBLAS's tensor-core GEMMs."""

import itertools
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from ape.algos import IntegerScheme, ResidueRecipe, ResidueScheme, Scheme, Term
from ape.algos.residues import LONGEST_SUM
from ape.arrays import ceil_div, round_up
from ape.costs import Card, Estimate
from ape.costs import device as costs
from ape.costs import residues as residue_costs
from ape.cuda.lower.arguments import LINE_BYTES, SQUARE, FloatArgs, IntegerArgs, Operand, PackedArgs, ResidueArgs
from ape.cuda.lower.main_loops import FloatLoop, IntegerLoop, MainLoops
from ape.cuda.lower.packing import MAX_STRIP, Packer, Packing, line_count
from ape.cuda.lower.product import integers, residues
from ape.cuda.runtime import Arena, Kernel, Ref, Step, cublas, in_workspace, rebound
from ape.cuda.runtime.program import ONE, ZERO, GemmCall, Gemms, Rebound
from ape.problem import Product

# Tensor cores truncate as they accumulate, and cuBLAS rounds to nearest only between calls. This many lines of the
# leading term in each call (384 of k for 16-bit pieces) keep the bias on positive data under the contract's 3e-6.
_LEADING_LINES_ON_HOPPER = 12

# An A100 keeps one bit less and truncates twice as often. Every card but Hopper is taken to sum as it does.
_LEADING_LINES_ELSEWHERE = 8

_BANDS, _LEAST_BAND = 8, 1024


class Part(NamedTuple):
    """A term over some lines of k, as calls of cuBLAS that each take the next `length` lines."""

    term: Term
    start: int
    length: int
    repeats: int = 1


def _cut(term: Term, lines: int, length: int) -> list[Part]:
    whole, rest = divmod(lines, length)
    parts = Part(term, 0, length, whole), Part(term, lines - rest, rest)
    return [part for part in parts if part.length and part.repeats]


def _leading_lines(lines: int, card: Card) -> int:
    """Return the lines of one call: at most 4/5 of k, since an A100 can lose 5u in 4 terms where the bound has 4u."""
    if card.is_hopper:
        return _LEADING_LINES_ON_HOPPER
    return min(max((lines - 1) * 4 // 5, 1), _LEADING_LINES_ELSEWHERE)


def float_parts(scheme: Scheme, lines: int, card: Card) -> list[Part]:
    *corrections, leading = scheme.terms
    length = _leading_lines(lines, card)
    return [*(Part(term, 0, lines) for term in corrections), *_cut(leading, lines, length)]


def _bands(args: PackedArgs) -> list[tuple[int, int, int]]:
    """Each call's first row, and its numbers of rows and columns: in a triangle, those up to the diagonal."""
    rows = args.a.padded_rows
    if not args.triangular:
        return [(0, rows, args.b.padded_rows)]
    height = max(round_up(rows // _BANDS, SQUARE), _LEAST_BAND)
    return [(first, min(height, rows - first), min(first + height, rows)) for first in range(0, rows, height)]


def _calls(
    args: PackedArgs, name: str, itemsize: int, part: Part, plane: int = 0, planes_on: int = 0
) -> Iterable[GemmCall]:
    """Multiply a part into a plane, which moves on by `planes_on` with each repeat."""

    def matrix(x: Operand, transposed: bool) -> cublas.Matrix:
        return cublas.Matrix(transposed, x.row_bytes // itemsize, x.matrix_bytes // itemsize if x.matrices > 1 else 0)

    width, term, run_bytes = args.b.padded_rows, part.term, part.length * LINE_BYTES
    matrices = matrix(args.a, False), matrix(args.b, True), cublas.Matrix(False, width, args.a.padded_rows * width)
    sides = (args.a, term.a), (args.b, term.b)
    a, b = (x.pieces + piece * x.piece_bytes + part.start * LINE_BYTES for x, piece in sides)
    for first, m, n in _bands(args):
        gemm = cublas.Gemm(*cublas.types_for(name), m, n, run_bytes // itemsize, *matrices, args.matrices)
        places = a + first * args.a.row_bytes, b, args.planes + plane * args.plane_bytes + first * 4 * width
        steps = run_bytes, planes_on * args.plane_bytes
        weight = term.weight if isinstance(args, FloatArgs) else 1  # an integer term's is that of its plane
        yield GemmCall(gemm, *places, part.repeats, *steps, (term.a, term.b), weight)


def _multiply(
    problem: Product, args: PackedArgs, calls: list[GemmCall], arena: Arena, counts: int | None = None
) -> Rebound:
    size, start = cublas.scratch_bytes(problem.low_workspace), in_workspace(0)
    gemms = Gemms(tuple(calls), arena.take(size), size, counts)
    return rebound(gemms, a=start, b=Ref("prepared") if args.b.is_prepared else start, out=start, alpha=ONE, beta=ZERO)


class CublasEngine(MainLoops):
    name = "cublas"
    calls_cublas = True
    swizzles = False

    def packing(self, scheme: Scheme | IntegerScheme) -> Packing:
        return Packing(scheme, (MAX_STRIP, MAX_STRIP), swizzled=False)

    def float_loop(self, packer: Packer, card: Card, scheme: Scheme, is_fallback: bool = False) -> FloatLoop:
        problem, parts = packer.product, float_parts(scheme, line_count(packer.product.k, scheme), card)

        def step(args: FloatArgs, arena: Arena) -> Step:
            calls = [call for part in parts for call in _calls(args, scheme.format.name, scheme.itemsize, part)]
            return _multiply(problem, args, calls, arena)

        count = sum(part.repeats for part in parts)
        estimate = Estimate(costs.pieces_on_cublas(card.rates, problem, count, len(scheme.terms)), 3, gemms=count)
        return FloatLoop(self.packing(scheme), 1, step, lambda is_b_ready, has_fallback: estimate)

    def integer_loop(self, problem: Product, scheme: IntegerScheme, card: Card) -> IntegerLoop:
        lines, length = line_count(problem.k, scheme), integers.longest_slice(scheme)

        def step(args: IntegerArgs, arena: Arena) -> Step:
            calls: list[GemmCall] = []
            for part in (part for term in scheme.terms for part in _cut(term, lines, length)):
                plane = part.start // length * args.levels + part.term.a + part.term.b
                calls += _calls(args, "int8", 1, part, plane, args.levels)
            # Only the host can leave out a call of cuBLAS, so it waits for the scan.
            counts = args.piece_counts if args.narrows and len(scheme.terms) > 1 else None
            return _multiply(problem, args, calls, arena, counts)

        return IntegerLoop(self.packing(scheme), ceil_div(lines, length), False, step)

    def residue_kernels(self, recipe: ResidueRecipe) -> list[Kernel]:
        return [residues.kernel("take_sums", recipe)]

    def estimate_residues(self, scheme: ResidueScheme, squares: float, k: float, card: Card) -> Estimate:
        planes, bounds = len(scheme.terms), scheme.parts**2
        seconds = residue_costs.on_cublas(card.rates, entries=squares * SQUARE**2, k=k, planes=planes, bounds=bounds)
        return Estimate(seconds, launches=planes + scheme.parts, gemms=planes + 2 * bounds)

    def multiply_residues(
        self, problem: Product, recipe: ResidueRecipe, args: ResidueArgs, card: Card, arena: Arena
    ) -> list[Step]:
        """Multiply each product in turn into one plane of sums. cuBLAS cannot skip the squares that fail."""
        longest, scheme = LONGEST_SUM // LINE_BYTES, recipe.scheme
        args = replace(args, planes=arena.take(args.plane_bytes), is_partial=args.lines > longest)

        def product(taking: ResidueArgs, name: str, itemsize: int, terms: list[Term], start: int = 0) -> list[Step]:
            parts = (Part(term, start, min(args.lines - start, longest)) for term in terms)
            calls = [call for part in parts for call in _calls(args, name, itemsize, part)]
            return [_multiply(problem, args, calls, Arena(scratch)), residues.over_words("take_sums", recipe, taking)]

        scratch, first = arena.take(cublas.scratch_bytes(problem.low_workspace)), residues.magnitude_pieces(scheme)
        steps = []
        for part in range(scheme.parts):
            steps += product(
                replace(args, level=1, piece=part), "bf16", 2, [Term(i, i ^ 2 * part) for i in range(first)]
            )
        for plane, start in itertools.product(range(len(scheme.terms)), range(0, args.lines, longest)):
            taking = replace(args, piece=plane, continues=start > 0)
            steps += product(taking, "int8", 1, [Term(first + plane, first + plane)], start)
        return steps

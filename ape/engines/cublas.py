"""The `cublas` engine: our pack, finish and repair kernels around cuBLAS's tensor-core GEMMs."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

from ape.algos import Algo, IntegerRecipe, IntegerScheme, Recipe, Scheme, Term
from ape.costs.cards import Card
from ape.cuda.lower import floats, integers, packing, unfolding
from ape.cuda.lower.layout import LINE_BYTES, SQUARE, Arena, Layout, Operand, ceil_div, round_up
from ape.cuda.runtime import cublas, device
from ape.cuda.runtime.compiler import Kernel
from ape.cuda.runtime.device import Gpu
from ape.cuda.runtime.program import Launches, Steps
from ape.engines.gpu import GpuEngine
from ape.engines.protocol import Program
from ape.problem import Convolution, Operands, Outcome, Pieces, Problem

# Tensor cores truncate as they accumulate, and cuBLAS rounds to nearest only between calls. This many lines of the
# leading term in each call (384 of k for 16-bit pieces) keep the bias on positive data under the contract's 3e-6.
_LEADING_LINES_ON_HOPPER = 12

# An A100 keeps one bit less and truncates twice as often. Every card but Hopper is taken to sum as it does.
_LEADING_LINES_ELSEWHERE = 8

_BANDS, _LEAST_BAND = 8, 1024


class _Part(NamedTuple):
    """One call of cuBLAS: a term over some lines of k, added to a plane."""

    term: Term
    lines: range
    plane: int


def _bands(layout: Layout) -> list[tuple[range, int]]:
    """The rows that each call of cuBLAS takes, and how many columns: in a triangle, those up to the diagonal."""
    rows = layout.a.padded_rows
    if not layout.triangular:
        return [(range(rows), layout.b.padded_rows)]
    return [(band, band.stop) for band in _cut(rows, max(round_up(rows // _BANDS, SQUARE), _LEAST_BAND))]


def _gemm(layout: Layout, scheme: Scheme | IntegerScheme, m: int, n: int, lines: int) -> cublas.Gemm:
    size, name = scheme.itemsize, scheme.format.name if isinstance(scheme, Scheme) else "int8"

    def matrix(x: Operand, transposed: bool) -> cublas.Matrix:
        return cublas.Matrix(transposed, x.row_bytes // size, x.matrix_bytes // size if x.matrices > 1 else 0)

    rows, columns = layout.a.padded_rows, layout.b.padded_rows
    matrices = matrix(layout.a, False), matrix(layout.b, True), cublas.Matrix(False, columns, rows * columns)
    return cublas.Gemm(name, m, n, lines * LINE_BYTES // size, *matrices, layout.matrices)


class _Products:
    """Multiplies parts of the packed pieces into planes."""

    def __init__(
        self, gpu: Gpu, problem: Problem, scheme: Scheme | IntegerScheme, layout: Layout, arena: Arena
    ) -> None:
        self._gpu, self._layout, self._bands = gpu, layout, _bands(layout)
        self._gemm = cache(partial(_gemm, layout, scheme))
        self._scratch_size = cublas.scratch_bytes(problem)
        self._scratch = arena.take(self._scratch_size)

    def __call__(self, operands: Operands, parts: Iterable[_Part]) -> None:
        base, layout, started = operands.workspace, self._layout, set()
        b_base = operands.prepared if layout.b.is_prepared else base
        with cublas.borrowed_handle(self._gpu, operands.stream, base + self._scratch, self._scratch_size) as handle:
            for term, lines, plane in parts:
                a = base + layout.a.pieces + term.a * layout.a.piece_bytes + lines.start * LINE_BYTES
                b = b_base + layout.b.pieces + term.b * layout.b.piece_bytes + lines.start * LINE_BYTES
                out = base + layout.planes + plane * layout.plane_bytes
                for rows, columns in self._bands:
                    in_a, in_out = rows.start * layout.a.row_bytes, rows.start * 4 * layout.b.padded_rows
                    self._gemm(len(rows), columns, len(lines))(handle, a + in_a, b, out + in_out, 1, plane in started)
                started.add(plane)


def _cut(lines: int, length: int) -> Iterator[range]:
    return (range(start, min(start + length, lines)) for start in range(0, lines, length))


def _leading_lines(card: Card) -> int:
    return _LEADING_LINES_ON_HOPPER if card.capability == (9, 0) else _LEADING_LINES_ELSEWHERE


def _float_part_count(scheme: Scheme, lines: int, card: Card) -> int:
    return len(scheme.terms) - 1 + ceil_div(lines, _leading_lines(card))


def _float_parts(scheme: Scheme, lines: int, card: Card) -> Iterator[_Part]:
    *corrections, leading = scheme.terms
    yield from (_Part(term, range(lines), 0) for term in corrections)
    yield from (_Part(leading, chunk, 0) for chunk in _cut(lines, _leading_lines(card)))


def _integer_parts(scheme: IntegerScheme, layout: Layout, slice_lines: int) -> Iterator[_Part]:
    for index, chunk in enumerate(_cut(layout.lines, slice_lines)):
        for level, terms in enumerate(scheme.levels):
            yield from (_Part(term, chunk, index * layout.integers.levels + level) for term in terms)


class CublasEngine(GpuEngine):
    name = "cublas"
    emulates_on_cublas = True

    def kernels(self, recipe: Recipe) -> list[Kernel]:
        return [
            floats.pack_kernel(recipe.in_one_pass().scheme),
            floats.FINISH,
            floats.repair_kernel(recipe.scheme),
        ]

    def _first_pass(self, problem: Problem, recipe: Recipe) -> Recipe:
        return recipe.in_one_pass()

    def _packing(self, scheme: Scheme | IntegerScheme) -> packing.Packing:
        return packing.Packing(scheme, (packing.MAX_STRIP, packing.MAX_STRIP), swizzled=False)

    def _packing_for(self, problem: Problem, recipe: Recipe | IntegerRecipe) -> packing.Packing:
        return replace(self._packing(recipe.scheme), reuses_b=problem.prepared == Pieces.of(self.name, recipe))

    def _unfolded(self, problem: Convolution, recipe: Recipe) -> unfolding.Unfolded:
        return unfolding.by_windows(problem)

    def _seconds(self, problem: Problem, recipe: Recipe) -> float:
        scheme, card = recipe.in_one_pass().scheme, device.card(problem.device)
        calls = _float_part_count(scheme, packing.line_count(problem.k, scheme), card)
        moved = 3 * (problem.a.nbytes + problem.b.nbytes) + 2 * calls * problem.out.nbytes
        work = 2 * problem.out.size * problem.k * len(scheme.terms)
        return (calls + 3) * 8e-6 + moved / (4e12 * card.rates.memory) + work / (6e14 * card.rates.tensor)

    def _emulate(self, gpu: Gpu, problem: Problem, recipe: Recipe) -> Program:
        if problem.batch_invariant:  # cuBLAS orders its sums by the whole shape, and promises nothing about that
            outcome = Outcome(
                Algo.NATIVE, 1, note="for batch invariance, this engine multiplies in FP64 with its own kernel"
            )
            return Steps(
                [Launches(gpu, floats.in_doubles(problem, recipe.scheme, gpu.card))], outcome=lambda _: outcome
            )
        recipe, card, arena = recipe.in_one_pass(), gpu.card, Arena()
        scheme = recipe.scheme
        fields = floats.records(problem, recipe, arena)
        packs, layout = floats.pack(problem, self._packing_for(problem, recipe), card, arena, fields)
        layout = floats.with_planes(layout, 1, arena)
        products = _Products(gpu, problem, scheme, layout, arena)

        def multiply(operands: Operands) -> None:
            products(operands, _float_parts(scheme, layout.lines, card))

        before = Launches(gpu, *packs)
        after = Launches(gpu, floats.finish_launch(layout, card), floats.repair_launch(scheme, layout, card))
        return Steps([before, multiply, after], arena.size, partial(floats.outcome, gpu, layout, recipe))

    def _multiply_integers(self, gpu: Gpu, problem: Problem, recipe: IntegerRecipe) -> Program:
        arena, slice_lines = Arena(), integers.longest_slice(recipe.scheme)
        layout = packing.lay_out(problem, self._packing_for(problem, recipe), gpu.card, arena)
        layout = integers.completed(layout, problem, recipe, arena, ceil_div(layout.lines, slice_lines), folds=False)
        products = _Products(gpu, problem, recipe.scheme, layout, arena)

        def multiply(operands: Operands) -> None:
            scheme = recipe.scheme
            # Only the host can leave out a call of cuBLAS, so it waits for the scan. A graph keeps every call.
            if recipe.narrows and len(scheme.terms) > 1 and not gpu.is_capturing(operands.stream):
                piece_counts = integers.read_piece_counts(gpu, layout, operands)
                scheme = scheme.narrowed((piece_counts.a_pieces, piece_counts.b_pieces))
            products(operands, _integer_parts(scheme, layout, slice_lines))

        return integers.program(gpu, problem, recipe, layout, multiply, arena.size)

"""The `cublas` engine: our pack, finish and repair kernels around cuBLAS's tensor-core GEMMs."""

from dataclasses import dataclass
from functools import partial

from ape.algos import Recipe, Scheme, Term
from ape.cuda import blas, certified, packing
from ape.cuda.compiler import Kernel
from ape.cuda.device import Gpu
from ape.cuda.launch import Launches, Steps
from ape.cuda.layout import LINE_BYTES, Arena, Layout, Operand
from ape.engines.gpu import GpuEngine
from ape.engines.protocol import Program
from ape.problem import Operands, Problem

# Tensor cores truncate as they accumulate, and cuBLAS rounds to nearest only between calls. This many lines of the
# leading term in each call (384 of k for 16-bit pieces) keep the bias on positive data under the contract's 3e-6.
_LEADING_LINES = 12


@dataclass(frozen=True)
class _Sweep:
    """One term over all of k, in calls of `lines` lines, and a shorter one for what remains."""

    term: Term
    lines: int
    whole: blas.Gemm
    rest: blas.Gemm


def _gemm(layout: Layout, scheme: Scheme, lines: int) -> blas.Gemm:
    size = scheme.format.itemsize

    def matrix(x: Operand, transposed: bool) -> blas.Matrix:
        return blas.Matrix(transposed, x.row_bytes // size, x.matrix_bytes // size if x.matrices > 1 else 0)

    m, n = layout.a.padded_rows, layout.b.padded_rows
    matrices = matrix(layout.a, False), matrix(layout.b, True), blas.Matrix(False, n, m * n)
    return blas.Gemm(scheme.format.name, m, n, lines * LINE_BYTES // size, *matrices, layout.matrices)


def _sweeps(layout: Layout, scheme: Scheme) -> list[_Sweep]:
    lengths = [layout.lines] * (len(scheme.terms) - 1) + [_LEADING_LINES]
    return [
        _Sweep(term, lines, _gemm(layout, scheme, lines), _gemm(layout, scheme, layout.lines % lines))
        for term, lines in zip(scheme.terms, lengths, strict=True)
    ]


class CublasEngine(GpuEngine):
    name = "cublas"

    def refusal(self, problem: Problem, recipe: Recipe | None) -> str | None:
        return super().refusal(problem, recipe) or blas.refusal()

    def kernels(self, recipe: Recipe) -> list[Kernel]:
        return [certified.pack_kernel(recipe.in_one_pass().scheme), certified.FINISH, certified.REPAIR]

    def _emulate(self, gpu: Gpu, problem: Problem, recipe: Recipe) -> Program:
        recipe, card, arena = recipe.in_one_pass(), gpu.card, Arena()
        scheme = recipe.scheme
        wanted = packing.Packing(scheme, (packing.MAX_STRIP, packing.MAX_STRIP), swizzled=False)
        layout = packing.lay_out(problem, wanted, card, arena)._replace(**certified.records(problem, recipe, arena))
        layout = certified.with_planes(layout, 1, arena)
        scratch_size = blas.scratch_bytes(problem.out.nbytes)
        scratch = arena.take(scratch_size)
        sweeps = _sweeps(layout, scheme)

        def multiply(operands: Operands) -> None:
            base, beta = operands.workspace, 0.0
            with blas.borrowed_handle(gpu, operands.stream, base + scratch, scratch_size) as handle:
                for sweep in sweeps:
                    a = base + layout.a.pieces + sweep.term.a * layout.a.piece_bytes
                    b = base + layout.b.pieces + sweep.term.b * layout.b.piece_bytes
                    for line in range(0, layout.lines, sweep.lines):
                        gemm = sweep.whole if line + sweep.lines <= layout.lines else sweep.rest
                        gemm(handle, a + line * LINE_BYTES, b + line * LINE_BYTES, base + layout.planes, 1.0, beta)
                        beta = 1.0

        before = Launches(gpu, packing.launch(certified.pack_kernel(scheme), layout, card))
        after = Launches(gpu, certified.finish_launch(layout, card), certified.repair_launch(layout, card))
        return Steps([before, multiply, after], arena.size, partial(certified.outcome, gpu, layout, recipe))

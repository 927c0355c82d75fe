"""Packing B alone, into memory that outlives the call."""

from dataclasses import dataclass

from ape.cuda.lower import packing
from ape.cuda.lower.layout import Arena, Integers, Layout, Operand, PieceCounts
from ape.cuda.runtime.compiler import Kernel
from ape.cuda.runtime.device import Gpu
from ape.cuda.runtime.program import Launches
from ape.problem import Operands, Pieces, Problem


@dataclass(frozen=True)
class GpuSplitter:
    gpu: Gpu
    pieces: Pieces
    pack: Launches
    size: int

    def __call__(self, operands: Operands) -> int:
        self.gpu.zero(operands.workspace, len(PieceCounts._fields), operands.stream)
        self.pack(operands)
        return operands.workspace


def splitter(gpu: Gpu, problem: Problem, pieces: Pieces, wanted: packing.Packing, kernel: Kernel) -> GpuSplitter:
    arena = Arena()
    b = packing.prepared_operand(problem, wanted, gpu.card, arena)
    layout = Layout.of_result(None, problem.out)._replace(
        a=Operand(strip=1, cluster_size=1),
        b=b,
        k=problem.k,
        lines=wanted.lines(problem.k),
        swizzle=wanted.swizzled,
        strict=pieces.strict,
        integers=Integers(narrows=pieces.narrows),
    )
    return GpuSplitter(gpu, pieces, Launches(gpu, packing.launch(kernel, layout, gpu.card)), arena.size)

"""Packing B alone, into memory that outlives the call."""

from dataclasses import dataclass

from ape.cuda import packing
from ape.cuda.compiler import Kernel
from ape.cuda.device import Gpu
from ape.cuda.launch import Launches
from ape.cuda.layout import Arena, Integers, Layout, Operand, Tally
from ape.problem import Operands, Pieces, Problem


@dataclass(frozen=True)
class GpuSplitter:
    gpu: Gpu
    pieces: Pieces
    pack: Launches
    size: int

    def __call__(self, operands: Operands) -> int:
        self.gpu.zero(operands.workspace, len(Tally._fields), operands.stream)
        self.pack(operands)
        return operands.workspace


def splitter(gpu: Gpu, problem: Problem, pieces: Pieces, wanted: packing.Packing, kernel: Kernel) -> GpuSplitter:
    arena = Arena()
    b = packing.prepared_operand(problem, wanted, gpu.card, arena)
    layout = Layout.of_result(None, problem.out)._replace(
        a=Operand(strip=1, team=1),
        b=b,
        k=problem.k,
        lines=wanted.lines(problem.k),
        swizzle=wanted.swizzled,
        strict=pieces.strict,
        integers=Integers(narrows=pieces.narrows),
    )
    return GpuSplitter(gpu, pieces, Launches(gpu, packing.launch(kernel, layout, gpu.card)), arena.size)

"""What the GPU engines have in common: all but their main loops."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any

from ape.algos import NATIVE, AnyRecipe, IntegerScheme, Recipe, Scheme
from ape.arrays import Geometry
from ape.costs import Card, Estimate
from ape.cuda.engines.protocol import Runnable, Splitter
from ape.cuda.engines.summing import Mirror, WithComplexScalars
from ape.cuda.lower import passes
from ape.cuda.lower.main_loops import MainLoops
from ape.cuda.lower.packing import Packing
from ape.cuda.lower.product import presplit, residues, scaled_sum
from ape.cuda.lower.table import LOWERINGS
from ape.cuda.runtime import Arena, cublas, device
from ape.cuda.runtime.executor import Executable
from ape.formats import FLOAT32
from ape.problem import Operands, Pieces, Problem, Product

_MAX_K = 2**31 - 2**16  # the kernels count along k in 32 bits, a little past its end


class GpuEngine(MainLoops):
    emulates_on_cublas = False

    def refusal(self, problem: Problem, recipe: AnyRecipe) -> str | None:
        if reason := device.refusal(problem.device):
            return reason
        if problem.k > (most := _MAX_K // (1 + problem.is_complex)):
            return f"k is {problem.k}, and the most is {most}"
        lowering = LOWERINGS[problem.kind, recipe.kind]
        calls_cublas = lowering.calls_cublas if recipe is NATIVE else self.emulates_on_cublas
        return cublas.refusal() if calls_cublas else None

    def estimate(self, problem: Problem, recipe: AnyRecipe) -> Estimate | None:
        estimate = LOWERINGS[problem.kind, recipe.kind].estimate
        return estimate(problem, recipe, device.card(problem.device), self) if estimate else None

    def build(self, problem: Problem, recipe: AnyRecipe) -> Runnable:
        if not problem.is_complex or not (problem.rotates or problem.c) or getattr(problem, "is_a_copy", False):
            return self.executable(problem, recipe)
        gpu, out = device.gpu(problem.device), problem.out
        target = Geometry.dense(out.shape, out.dtype, out.device) if problem.c else out
        product = self.executable(replace(problem, c=None, out=target, rotates=False), recipe)
        arena, summing = Arena(product.workspace), Executable(gpu, scaled_sum.program(problem, target, gpu.card))
        return WithComplexScalars(product, summing, arena.take(out.nbytes) if problem.c else None, arena.size)

    def executable(self, problem: Problem, recipe: AnyRecipe) -> Executable:
        gpu = device.gpu(problem.device)
        return Executable(gpu, LOWERINGS[problem.kind, recipe.kind].program(problem, recipe, gpu.card, self))

    def mirror(self, problem: Problem) -> Runnable:
        gpu = device.gpu(problem.device)
        if problem.dtype == FLOAT32:
            return Executable(gpu, passes.mirror(problem))
        return Mirror(Executable(gpu, scaled_sum.program(problem, problem.out, gpu.card, mirrors=True)))

    def splitter(self, problem: Product, recipe: Any) -> Splitter:
        gpu = device.gpu(problem.device)
        if recipe.kind == "residues":
            pack = Executable(gpu, residues.prepared(problem, recipe, self))
        else:
            recipe = recipe if problem.is_integer else self._first_pass(problem, recipe, gpu.card)
            pack = Executable(gpu, presplit.program(problem, recipe, self._packing(recipe.scheme), gpu.card))

        def run(operands: Operands) -> int:
            pack(operands)
            return operands.workspace

        return Splitter(Pieces(self.name, recipe.split), pack.workspace, run)

    @abstractmethod
    def _first_pass(self, problem: Product, recipe: Recipe, card: Card) -> Recipe:
        """The recipe whose scheme this engine would pack for."""

    @abstractmethod
    def _packing(self, scheme: Scheme | IntegerScheme) -> Packing: ...

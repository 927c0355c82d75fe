"""What the GPU engines have in common: all but their main loops."""

from abc import abstractmethod
from typing import Any

from ape.algos import NATIVE, AnyRecipe, IntegerScheme, Recipe, Scheme
from ape.costs import Card, Estimate
from ape.cuda.lower import passes, prepared
from ape.cuda.lower.main_loops import MainLoops
from ape.cuda.lower.packing import Packing
from ape.cuda.lower.table import LOWERINGS
from ape.cuda.runtime import cublas, device
from ape.cuda.runtime.executor import Executable
from ape.engines.protocol import Splitter
from ape.problem import Operands, Pieces, Problem, Product

_MAX_K = 2**31 - 2**16  # the kernels count along k in 32 bits, a little past its end


class GpuEngine(MainLoops):
    name: str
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

    def load(self, problem: Problem, recipe: AnyRecipe) -> None:
        device.gpu(problem.device).load(LOWERINGS[problem.kind, recipe.kind].kernels(problem, recipe, self))

    def build(self, problem: Problem, recipe: AnyRecipe) -> Executable:
        self.load(problem, recipe)
        gpu = device.gpu(problem.device)
        return Executable(gpu, LOWERINGS[problem.kind, recipe.kind].program(problem, recipe, gpu.card, self))

    def mirror(self, problem: Problem) -> Executable:
        return Executable(device.gpu(problem.device), passes.mirror(problem))

    def splitter(self, problem: Product, recipe: Any) -> Splitter:
        gpu = device.gpu(problem.device)
        recipe = recipe if problem.is_integer else self._first_pass(problem, recipe, gpu.card)
        pack = Executable(gpu, prepared.program(problem, recipe, self._packing(recipe.scheme), gpu.card))

        def run(operands: Operands) -> int:
            pack(operands)
            return operands.workspace

        return Splitter(Pieces(self.name, recipe.split), pack.workspace, run)

    @abstractmethod
    def _first_pass(self, problem: Product, recipe: Recipe, card: Card) -> Recipe:
        """The recipe whose scheme this engine would pack for."""

    @abstractmethod
    def _packing(self, scheme: Scheme | IntegerScheme) -> Packing: ...

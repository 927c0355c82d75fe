"""What the GPU engines have in common."""

from abc import ABC, abstractmethod

from ape.algos import AnyRecipe, IntegerRecipe, IntegerScheme, Recipe, Scheme
from ape.cuda import blas, certified, device, integers, native, prepared
from ape.cuda.compiler import Kernel
from ape.cuda.device import Gpu
from ape.cuda.packing import Packing
from ape.engines.protocol import Program, Splitter
from ape.problem import Pieces, Problem

_MAX_K = 2**31 - 2**16  # the kernels count along k in 32 bits, a little past its end


class GpuEngine(ABC):
    name: str

    def refusal(self, problem: Problem, recipe: AnyRecipe) -> str | None:
        if reason := device.refusal(problem.device):
            return reason
        if problem.k > _MAX_K:
            return f"k is {problem.k}, and the most is {_MAX_K}"
        return blas.refusal() if problem.k and recipe is None else None

    def load(self, ordinal: int, recipe: AnyRecipe, has_epilogue: bool) -> None:
        """Compile every kernel that the recipe can need, so that a new shape never causes a new compile."""
        if isinstance(recipe, IntegerRecipe):
            device.gpu(ordinal).load(self.integer_kernels())
        elif recipe:
            kernels = [kernel.with_steps() if has_epilogue else kernel for kernel in self.kernels(recipe)]
            device.gpu(ordinal).load([*kernels, *native.KERNELS])

    def build(self, problem: Problem, recipe: AnyRecipe) -> Program:
        gpu = device.gpu(problem.device)
        if problem.k == 0:
            if isinstance(recipe, IntegerRecipe):
                return integers.scale_only(gpu, problem, recipe)
            return native.scale_only(gpu, problem)
        self.load(problem.device, recipe, bool(problem.epilogue))
        if isinstance(recipe, IntegerRecipe):
            return self._multiply_integers(gpu, problem, recipe)
        return self._emulate(gpu, problem, recipe) if recipe else native.build(gpu, problem)

    def splitter(self, problem: Problem, recipe: Recipe | IntegerRecipe) -> Splitter:
        gpu = device.gpu(problem.device)
        if isinstance(recipe, IntegerRecipe):
            kernel = integers.pack_kernel(recipe.scheme)
        else:
            recipe = self._first_pass(problem, recipe)
            kernel = certified.pack_kernel(recipe.scheme)
        gpu.load([kernel])
        return prepared.splitter(gpu, problem, Pieces.of(self.name, recipe), self._packing(recipe.scheme), kernel)

    @abstractmethod
    def _first_pass(self, problem: Problem, recipe: Recipe) -> Recipe:
        """The recipe whose scheme this engine would pack for."""

    @abstractmethod
    def _packing(self, scheme: Scheme | IntegerScheme) -> Packing: ...

    @abstractmethod
    def seconds(self, problem: Problem, recipe: Recipe) -> float:
        """An estimate, on an H200, that the planner weighs against SGEMM's."""

    @abstractmethod
    def kernels(self, recipe: Recipe) -> list[Kernel]:
        """Every kernel that the recipe can need."""

    @abstractmethod
    def _emulate(self, gpu: Gpu, problem: Problem, recipe: Recipe) -> Program: ...

    def integer_kernels(self) -> list[Kernel]:
        """The same kernels serve every integer type."""
        return list(integers.KERNELS)

    @abstractmethod
    def _multiply_integers(self, gpu: Gpu, problem: Problem, recipe: IntegerRecipe) -> Program: ...

"""What the GPU engines have in common."""

from abc import ABC, abstractmethod

from ape.algos import AnyRecipe, IntegerRecipe, IntegerScheme, Recipe, Scheme
from ape.cuda.lower import complexes, direct, floats, integers, native, passes, prepared
from ape.cuda.lower.packing import Packing
from ape.cuda.runtime import cublas, device
from ape.cuda.runtime.compiler import Kernel
from ape.cuda.runtime.device import Gpu
from ape.cuda.runtime.program import Launches, Steps
from ape.engines.protocol import Program, Splitter
from ape.problem import Convolution, Pieces, Problem

_MAX_K = 2**31 - 2**16  # the kernels count along k in 32 bits, a little past its end


class GpuEngine(ABC):
    name: str
    emulates_on_cublas = False

    def refusal(self, problem: Problem, recipe: AnyRecipe) -> str | None:
        if reason := device.refusal(problem.device):
            return reason
        if problem.k > (most := _MAX_K // (1 + problem.is_complex)):
            return f"k is {problem.k}, and the most is {most}"
        if recipe is None:
            return cublas.refusal() if problem.k and not isinstance(problem, Convolution) else None
        return cublas.refusal() if self.emulates_on_cublas else None

    def load(self, problem: Problem, recipe: AnyRecipe) -> None:
        """Compile every kernel that a problem of this kind can need, so that a new shape never causes a new compile."""
        kernels: list[Kernel] = []
        if isinstance(recipe, IntegerRecipe):
            kernels = self.integer_kernels()
        elif isinstance(problem, Convolution):
            kernels = (
                [kernel.variant(is_convolution=True) for kernel in self.convolution_kernels(recipe)] if recipe else []
            )
            kernels += direct.KERNELS
        elif recipe:
            kernels = [kernel.variant(has_epilogue=bool(problem.epilogue)) for kernel in self.kernels(recipe)]
            kernels += [*passes.KERNELS, *complexes.KERNELS * problem.is_complex]
            kernels += [passes.APPLY_EPILOGUE] * problem.attenuates
        device.gpu(problem.device).load(kernels)

    def build(self, problem: Problem, recipe: AnyRecipe) -> Program:
        gpu = device.gpu(problem.device)
        if problem.k == 0:
            if isinstance(recipe, IntegerRecipe):
                return integers.scale_only(gpu, problem, recipe)
            return passes.scale_only(gpu, problem)
        self.load(problem, recipe)
        if isinstance(recipe, IntegerRecipe):
            return self._multiply_integers(gpu, problem, recipe)
        if recipe is None:
            if isinstance(problem, Convolution):
                return Steps([Launches(gpu, direct.launch(problem, gpu.card))])
            return native.build(gpu, problem)
        program = self._emulate(gpu, self._as_matrices(problem, recipe), recipe)
        return complexes.program(gpu, problem, program, program.workspace) if problem.is_complex else program

    def mirror(self, problem: Problem) -> Program:
        return passes.mirror(device.gpu(problem.device), problem)

    def seconds(self, problem: Problem, recipe: Recipe) -> float:
        """An estimate, which the planner weighs against the native product's."""
        before = complexes.seconds(problem, device.card(problem.device)) if problem.is_complex else 0
        return before + self._seconds(self._as_matrices(problem, recipe), recipe)

    def _as_matrices(self, problem: Problem, recipe: Recipe) -> Problem:
        if isinstance(problem, Convolution):
            return self._unfolded(problem, recipe)
        return complexes.real_problem(problem) if problem.is_complex else problem

    def splitter(self, problem: Problem, recipe: Recipe | IntegerRecipe) -> Splitter:
        gpu = device.gpu(problem.device)
        if isinstance(recipe, IntegerRecipe):
            kernel = integers.pack_kernel(recipe.scheme)
        else:
            recipe = self._first_pass(problem, recipe)
            kernel = floats.pack_kernel(recipe.scheme)
        gpu.load([kernel])
        return prepared.splitter(gpu, problem, Pieces.of(self.name, recipe), self._packing(recipe.scheme), kernel)

    @abstractmethod
    def _first_pass(self, problem: Problem, recipe: Recipe) -> Recipe:
        """The recipe whose scheme this engine would pack for."""

    @abstractmethod
    def _packing(self, scheme: Scheme | IntegerScheme) -> Packing: ...

    @abstractmethod
    def _unfolded(self, problem: Convolution, recipe: Recipe) -> Problem:
        """The product that this engine runs in its place, on the same addresses."""

    @abstractmethod
    def _seconds(self, problem: Problem, recipe: Recipe) -> float: ...

    @abstractmethod
    def kernels(self, recipe: Recipe) -> list[Kernel]:
        """Every kernel that the recipe can need."""

    def convolution_kernels(self, recipe: Recipe) -> list[Kernel]:
        return self.kernels(recipe)

    @abstractmethod
    def _emulate(self, gpu: Gpu, problem: Problem, recipe: Recipe) -> Program: ...

    def integer_kernels(self) -> list[Kernel]:
        """The same kernels serve every integer type."""
        return list(integers.KERNELS)

    @abstractmethod
    def _multiply_integers(self, gpu: Gpu, problem: Problem, recipe: IntegerRecipe) -> Program: ...

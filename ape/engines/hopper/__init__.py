"""The `hopper` engine: all of a scheme's products, and their recombination, in one kernel."""

from functools import partial

from ape.algos import AnyRecipe, IntegerRecipe, Recipe
from ape.cuda import certified, device, integers
from ape.cuda.compiler import Kernel
from ape.cuda.device import Gpu
from ape.cuda.launch import Launches, Steps
from ape.engines.gpu import GpuEngine
from ape.engines.hopper import packed
from ape.engines.protocol import Program
from ape.problem import Problem


class HopperEngine(GpuEngine):
    name = "hopper"

    def refusal(self, problem: Problem, recipe: AnyRecipe) -> str | None:
        if reason := device.refusal(problem.device):
            return reason
        card = device.card(problem.device)
        if card.capability != (9, 0):
            return "it needs compute capability 9.0, and the {} has {}.{}".format(card.name, *card.capability)
        return super().refusal(problem, recipe)

    def kernels(self, recipe: Recipe) -> list[Kernel]:
        return packed.kernels(recipe)

    def _emulate(self, gpu: Gpu, problem: Problem, recipe: Recipe) -> Program:
        schedule = packed.schedule(problem, recipe, gpu.card)
        outcome = partial(certified.outcome, gpu, schedule.launches[0].layout, schedule.recipe)
        return Steps([Launches(gpu, *schedule.launches)], schedule.workspace, outcome)

    def integer_kernels(self) -> list[Kernel]:
        return [*packed.integer_kernels(), *super().integer_kernels()]

    def _multiply_integers(self, gpu: Gpu, problem: Problem, recipe: IntegerRecipe) -> Program:
        launch, workspace = packed.integer_launch(problem, recipe, gpu.card)
        return integers.program(gpu, problem, recipe, launch.layout, Launches(gpu, launch), workspace)

"""The `hopper` engine: all of a scheme's products, and their recombination, in one kernel.

There are two main loops, whose launches `packed` and `streamed` lay out. `choice` picks one by the estimates of
`rates`, and `convolution` picks the product that stands for a convolution. Only this module touches a device.
"""

from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from ape.algos import AnyRecipe, IntegerRecipe, IntegerScheme, Recipe, Scheme
from ape.cuda.lower import floats, integers
from ape.cuda.lower.packing import Packing
from ape.cuda.lower.unfolding import Unfolded
from ape.cuda.runtime import device
from ape.cuda.runtime.compiler import Kernel
from ape.cuda.runtime.device import Gpu
from ape.cuda.runtime.program import Launches, Steps
from ape.engines.gpu import GpuEngine
from ape.engines.hopper import choice, convolution, packed, streamed
from ape.engines.protocol import Program
from ape.problem import Convolution, Operands, Outcome, Problem


@cache
def _resident_clusters(gpu: Gpu, has_epilogue: bool) -> tuple[int, ...]:
    """How many clusters of each size run at once. Every form of the kernel takes a whole multiprocessor."""
    width = streamed.WIDTHS[-1]
    launch = streamed.kernel(width).variant(has_epilogue=has_epilogue), streamed.THREADS, streamed.shared_bytes(width)
    return (
        gpu.card.sms,
        *(gpu.resident_clusters(*launch, cluster_size) for cluster_size in streamed.CLUSTER_SIZES[1:]),
    )


@dataclass(frozen=True)
class _Streamed:
    """The streamed kernel keeps no ledger, so a run that is logged gets a counter of its repairs."""

    gpu: Gpu
    launches: Launches
    workspace: int
    entries: int

    def __call__(self, operands: Operands) -> None:
        if operands.log is None:
            self.launches(operands)
            return
        count = np.zeros(1, np.uint64)
        counter = self.gpu.allocate(count.nbytes, operands.stream)
        try:
            self.gpu.zero(counter, count.nbytes // 4, operands.stream)
            self.launches(operands._replace(counter=counter))
            self.gpu.download(count, counter, operands.stream)
        finally:
            self.gpu.free(counter, operands.stream)
        repaired = min(int(count[0]), self.entries)  # each plane counts an entry for itself
        note = "the operands are streamed, and split on their way to the tensor cores"
        operands.log.append(Outcome(streamed.SCHEME.name, len(streamed.SCHEME.terms), repaired, note))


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
        return packed.kernels(recipe) + streamed.kernels(recipe)

    def convolution_kernels(self, recipe: Recipe) -> list[Kernel]:
        return packed.kernels(recipe, windows=True) + streamed.kernels(recipe)

    def _unfolded(self, problem: Convolution, recipe: Recipe) -> Problem:
        return convolution.as_product(problem, recipe, device.card(problem.device))

    def _seconds(self, problem: Problem, recipe: Recipe) -> float:
        return choice.seconds(problem, recipe, device.card(problem.device))

    def _first_pass(self, problem: Problem, recipe: Recipe) -> Recipe:
        return packed.fitted(problem, recipe, device.card(problem.device))

    def _packing(self, scheme: Scheme | IntegerScheme) -> Packing:
        return packed.packing_for(scheme)

    def _emulate(self, gpu: Gpu, problem: Problem, recipe: Recipe) -> Program:
        if not isinstance(problem, Unfolded) and (in_its_place := streamed.recipe_for(recipe)):
            resident_clusters = _resident_clusters(gpu, bool(problem.epilogue))
            if shape := choice.streamed_shape(problem, recipe, gpu.card, resident_clusters):
                launches, workspace = streamed.launches(problem, in_its_place, shape, gpu.card)
                return _Streamed(gpu, Launches(gpu, *launches), workspace, problem.out.size)
        schedule = packed.schedule(problem, recipe, gpu.card)
        outcome = partial(floats.outcome, gpu, schedule.launches[-1].layout, schedule.recipe)
        return Steps([Launches(gpu, *schedule.launches)], schedule.workspace, outcome)

    def integer_kernels(self) -> list[Kernel]:
        return [*packed.integer_kernels(), *super().integer_kernels()]

    def _multiply_integers(self, gpu: Gpu, problem: Problem, recipe: IntegerRecipe) -> Program:
        launch, workspace = packed.integer_launch(problem, recipe, gpu.card)
        return integers.program(gpu, problem, recipe, launch.layout, Launches(gpu, launch), workspace)

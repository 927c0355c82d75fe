"""The `hopper` engine: all of a scheme's products, and their recombination, in one kernel.

There are two main loops, whose launches `packed` and `streamed` lay out. `choice` picks one, and the product that
stands for a convolution. Only this module touches a device.
"""

from functools import cache

from ape.algos import AnyRecipe, Recipe
from ape.costs import Card, Estimate
from ape.cuda.lower.arguments import variant
from ape.cuda.runtime import Gpu, Kernel, Program, device
from ape.engines.gpu import GpuEngine
from ape.engines.hopper import choice, packed, streamed
from ape.problem import Problem, Product


@cache
def _resident_clusters(gpu: Gpu, has_epilogue: bool) -> tuple[int, ...]:
    """How many clusters of each size run at once. Every form of the kernel takes a whole multiprocessor."""
    width = streamed.WIDTHS[-1]
    launch = variant(streamed.kernel(width), has_epilogue), streamed.THREADS, streamed.shared_bytes(width)
    return (gpu.card.sms, *(gpu.resident_clusters(*launch, size) for size in streamed.CLUSTER_SIZES[1:]))


class HopperEngine(GpuEngine):
    name = "hopper"
    unfold = staticmethod(choice.as_product)
    integer_kernels = staticmethod(packed.integer_kernels)
    multiply_integers = staticmethod(packed.integer_program)
    _first_pass = staticmethod(packed.fitted)
    _packing = staticmethod(packed.packing_for)

    def refusal(self, problem: Problem, recipe: AnyRecipe) -> str | None:
        if reason := device.refusal(problem.device):
            return reason
        card = device.card(problem.device)
        if card.capability != (9, 0):
            return "it needs compute capability 9.0, and the {} has {}.{}".format(card.name, *card.capability)
        return super().refusal(problem, recipe)

    def float_kernels(self, recipe: Recipe, is_convolution: bool = False) -> list[Kernel]:
        return packed.kernels(recipe, is_convolution) + streamed.kernels(recipe)

    def estimate_floats(self, problem: Product, recipe: Recipe, card: Card) -> Estimate:
        tiling = choice.streamed_tiling(problem, recipe, card)
        return tiling.estimate if tiling else packed.estimate(problem, recipe, card)

    def multiply_floats(self, problem: Product, recipe: Recipe, card: Card) -> Program:
        if streamed.takes(problem, recipe):
            resident = _resident_clusters(device.gpu(problem.device), bool(problem.epilogue))
            if tiling := choice.streamed_tiling(problem, recipe, card, resident):
                return streamed.program(problem, recipe, tiling, card)
        return packed.program(problem, recipe, card)

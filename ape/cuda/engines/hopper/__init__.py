"""The `hopper` engine: all of a scheme's products, and their recombination, in one kernel.

There are three main loops. `packed` lays out the launches of one, with a tile from `tiling`, and `streamed` those of
the others, with one from `streaming`. `choice` picks the loop, and `convolution` the product for a convolution.
`residues` runs FP64 products on the packed loop. Only this module touches a device.
"""

from functools import cache

from ape.algos import AnyRecipe, Recipe
from ape.costs import Card, Estimate
from ape.cuda.engines.gpu import GpuEngine
from ape.cuda.engines.hopper import choice, convolution, packed, residues, streamed, streamed_tiles
from ape.cuda.lower import passes
from ape.cuda.lower.arguments import SHARED_BYTES
from ape.cuda.runtime import Gpu, Kernel, Program, device
from ape.problem import Problem, Product


@cache
def _resident_clusters(gpu: Gpu) -> tuple[int, ...]:
    """How many clusters of each size run at once. Shared memory decides that, so any kernel will do."""
    launch = passes.ADD_PLANES, 32, SHARED_BYTES
    return (gpu.card.sms, *(gpu.resident_clusters(*launch, size) for size in streamed_tiles.CLUSTER_SIZES[1:]))


class HopperEngine(GpuEngine):
    name = "hopper"
    swizzles = True
    residue_kernels = staticmethod(residues.kernels)
    estimate_residues = staticmethod(residues.estimate)
    multiply_residues = staticmethod(residues.multiply)
    unfold = staticmethod(convolution.as_product)
    unfold_together = staticmethod(convolution.as_products)
    integer_kernels = staticmethod(packed.integer_kernels)
    multiply_integers = staticmethod(packed.integer_program)
    _first_pass = staticmethod(packed.fitted)
    _packing = staticmethod(packed.packing_for)

    def card_refusal(self, ordinal: int) -> str | None:
        if reason := device.refusal(ordinal):
            return reason
        card = device.card(ordinal)
        if card.capability != (9, 0):
            return "it needs compute capability 9.0, and the {} has {}.{}".format(card.name, *card.capability)
        return None

    def refusal(self, problem: Problem, recipe: AnyRecipe) -> str | None:
        return self.card_refusal(problem.device) or super().refusal(problem, recipe)

    def float_kernels(self, recipe: Recipe, is_convolution: bool = False) -> list[Kernel]:
        return packed.kernels(recipe, is_convolution) + streamed.kernels(recipe)

    def estimate_floats(self, problem: Product, recipe: Recipe, card: Card) -> Estimate:
        tiling = choice.streamed_tiling(problem, recipe, card)
        return tiling.estimate if tiling else packed.estimate(problem, recipe, card)

    def multiply_floats(self, problem: Product, recipe: Recipe, card: Card) -> Program:
        if choice.forms_for(problem, recipe):
            resident = _resident_clusters(device.gpu(problem.device))
            if tiling := choice.streamed_tiling(problem, recipe, card, resident):
                return streamed.program(problem, recipe, tiling, card)
        return packed.program(problem, recipe, card)

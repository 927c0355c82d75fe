"""The `hopper` engine: all of a scheme's products, and their recombination, in one kernel.

packed, packed_tiles       the main loop that reads packed operands, and the choice of its tile
streamed, streamed_tiles   the two that split an operand on its way, and the choice of theirs
residues                   FP64 products, on the packed loop
"""

from ape.costs import Card
from ape.cuda.engines.hopper import packed, residues, streamed
from ape.cuda.lower.main_loops import MainLoops


class HopperEngine(MainLoops):
    name = "hopper"
    calls_cublas = False
    swizzles = True

    packing = staticmethod(packed.packing_for)
    float_loop = staticmethod(packed.float_loop)
    streamed_loop = staticmethod(streamed.loop)
    integer_loop = staticmethod(packed.integer_loop)
    multiply_residues = staticmethod(residues.multiply)
    estimate_residues = staticmethod(residues.estimate)
    float_kernels = staticmethod(packed.kernels)
    streamed_kernels = staticmethod(streamed.kernels)
    integer_kernels = staticmethod(packed.integer_kernels)
    residue_kernels = staticmethod(residues.kernels)

    def refusal(self, card: Card) -> str | None:
        if card.is_hopper:
            return None
        return "it needs compute capability 9.0, and the {} has {}.{}".format(card.name, *card.capability)

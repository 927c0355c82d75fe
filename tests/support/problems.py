"""Problems and cards that exist only on paper, for the parts of planning that touch no device."""

import numpy as np

from ape.algos import Algo
from ape.algos.recipes import recipe_for
from ape.arrays import Geometry
from ape.costs.cards import Card
from ape.cuda.lower.packing import Packer
from ape.cuda.lower.product import floats
from ape.planner.choice import HOPPER
from ape.problem import Product

FLOAT32 = np.dtype(np.float32)
H100 = Card("H100", (9, 0), 132)


def dense(*shape, device=0):
    return Geometry.dense(shape, FLOAT32, device)


def problem(m, n, k, algo="auto", engine=None, device=0):
    a, b, out = (dense(*shape, device=device) for shape in ((m, k), (k, n), (m, n)))
    return Product(a, b, None, out, Algo(algo), engine)


def recipe(algo):
    return recipe_for(Algo(algo), FLOAT32)


def packed_program(product, card=H100):
    """The hopper engine's program for a product, if it packs both operands."""
    return floats.packed(Packer(product), product.recipe, card, HOPPER).program()


def schedule(m, n, k, algo="auto", card=H100):
    return packed_program(problem(m, n, k, algo), card)


def kernel_names(plan):
    return [launch.kernel.name for launch in plan.launches()]


def first_tile(plan):
    defines = dict(next(launch for launch in plan.launches() if launch.kernel.name == "packed").kernel.defines)
    return defines["TILE_ROWS"], defines["TILE_COLUMNS"]


def ragged_shape_for(tile, algo, card):
    """A small m, n and k, all odd, for which the hopper engine takes this tile."""
    shapes = ((side + 3, side + 37, 203) for side in range(256, 8192, 64))
    return next(shape for shape in shapes if first_tile(schedule(*shape, algo, card)) == (tile.rows, tile.columns))

"""How a convolution is packed for the Hopper main loop. Pure: nothing here touches a device."""

import math

from ape.algos import Recipe
from ape.cuda import unfolding
from ape.cuda.device import Card
from ape.cuda.layout import LINE_BYTES
from ape.cuda.unfolding import Unfolded
from ape.engines.hopper import packed, tiling
from ape.problem import Convolution

_MOST_PACKED = 2**30  # rows of all groups, and values in a row of B: the kernels count them in 32 bits


def unfolded(problem: Convolution, recipe: Recipe, card: Card) -> Unfolded:
    """The way that finishes soonest."""
    ways = {"windows": unfolding.by_windows(problem)}
    if math.prod(problem.taps) > 1:
        step = tiling.stage_for(recipe.scheme).lines * LINE_BYTES // recipe.scheme.itemsize
        pixels = unfolding.by_pixels(problem, step)
        if max(problem.matrices * unfolding.packed_rows(pixels, tiling.TILES[0].rows), pixels.k) <= _MOST_PACKED:
            ways["pixels"] = pixels
    if problem.override and problem.override.form in ways:
        return ways[problem.override.form]
    return min(ways.values(), key=lambda way: packed.seconds(way, recipe, card))

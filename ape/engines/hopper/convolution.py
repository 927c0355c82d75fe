"""Which product a Hopper main loop runs in place of a convolution. Pure: nothing here touches a device."""

import math
from dataclasses import replace

from ape.algos import Recipe
from ape.costs.cards import Card
from ape.cuda.lower import unfolding
from ape.cuda.lower.layout import LINE_BYTES, MAX_MATRICES
from ape.cuda.lower.unfolding import Unfolded
from ape.engines.hopper import choice, packed, tiling
from ape.problem import Convolution, Override, Problem

_MOST_PACKED = 2**30  # rows of all groups, and values in a row of B: the kernels count them in 32 bits
_POINTWISE_MARGIN = 1.25  # the streamed kernel's estimate is this much too low for a short k


def as_product(problem: Convolution, recipe: Recipe, card: Card) -> Problem:
    """Unfolded for the packed kernel, or for the streamed one a batch of plain products."""
    to_pack, plain = unfolded(problem, recipe, card), problem.pointwise()
    if not plain or plain.matrices > MAX_MATRICES:
        return to_pack
    # With few output channels, reading the images once is faster than packing them.
    shape = choice.streamed_shape(plain, recipe, card)
    if shape and (problem.override or _POINTWISE_MARGIN * shape.seconds < packed.seconds(to_pack, recipe, card)):
        return replace(plain, override=problem.override or Override("streamed"))
    return to_pack


def unfolded(problem: Convolution, recipe: Recipe, card: Card) -> Unfolded:
    """The way to pack that finishes soonest."""
    ways = {"windows": unfolding.by_windows(problem)}
    if math.prod(problem.taps) > 1:
        step = tiling.stage_for(recipe.scheme).lines * LINE_BYTES // recipe.scheme.itemsize
        pixels = unfolding.by_pixels(problem, step)
        if max(problem.matrices * unfolding.packed_rows(pixels, tiling.TILES[0].rows), pixels.k) <= _MOST_PACKED:
            ways["pixels"] = pixels
    if problem.override and problem.override.form in ways:
        return ways[problem.override.form]
    return min(ways.values(), key=lambda way: packed.seconds(way, recipe, card))

"""Which product stands for a convolution."""

import math
from dataclasses import replace

from ape.algos import Recipe
from ape.costs import Card, Estimate
from ape.costs.device import POINTWISE_MARGIN
from ape.cuda.engines.hopper import choice, packed, packed_tiles
from ape.cuda.lower.arguments import LINE_BYTES, MAX_MATRICES
from ape.cuda.lower.convolution import lanes, unfolding
from ape.problem import Convolution, Override, Product

_MOST_PACKED = 2**30  # rows of all groups, and values in a row of B: the kernels count them in 32 bits


def _seconds(problem: Convolution, ways: list[Product], recipe: Recipe, card: Card) -> float:
    """Of some products in turn."""
    each = (unfolding.with_gathering(way, packed.estimate(way, recipe, card), card) for way in ways)
    return Estimate.total(each).seconds(problem)


def _by_pixels(problem: Convolution, recipe: Recipe, packer: Convolution | None = None) -> Product | None:
    step = packed_tiles.stage_for(recipe.scheme).lines * LINE_BYTES // recipe.scheme.itemsize
    pixels = unfolding.by_pixels(problem, step, packer)
    return pixels if max(problem.matrices * unfolding.packed_rows(pixels), pixels.k) <= _MOST_PACKED else None


def unfolded(problem: Convolution, recipe: Recipe, card: Card) -> Product:
    """The way to pack that finishes soonest."""
    ways, wanted = [unfolding.by_windows(problem)], problem.override and problem.override.form
    if problem.low_workspace and problem.has_long_filters and not wanted:  # only lanes can cut a long k
        wanted = "lanes"
    if math.prod(problem.taps) > 1 and (pixels := _by_pixels(problem, recipe)):
        ways.append(pixels)
    scheme = recipe.in_one_pass().scheme
    if (problem.has_long_filters or wanted == "lanes") and (
        dealt := lanes.by_lanes(problem, scheme, packed_tiles.stage_for(scheme).lines)
    ):
        ways.append(dealt)
    ways = [way for way in ways if way.unfolding.form == wanted] or ways
    return min(ways, key=lambda way: _seconds(problem, [way], recipe, card))


def as_product(problem: Convolution, recipe: Recipe, card: Card) -> Product:
    """Unfolded for the packed kernel, or for a streaming one a batch of plain products."""
    to_pack, plain = unfolded(problem, recipe, card), problem.as_products()
    if not plain or plain.matrices > MAX_MATRICES or not (best := choice.best_streaming(plain, recipe, card)):
        return to_pack
    if problem.override and problem.override.kernel == best.form.name:
        return plain
    # With few channels on one side, reading the other once is faster than packing it.
    is_faster = best.estimate.seconds(problem, POINTWISE_MARGIN) < _seconds(problem, [to_pack], recipe, card)
    return replace(plain, override=Override(best.form.name)) if is_faster else to_pack


def as_products(problems: list[Convolution], recipe: Recipe, card: Card) -> list[Product]:
    """With the images packed once for them all, unless each is faster by itself."""
    first, apart = problems[0], [unfolded(problem, recipe, card) for problem in problems]
    together = [way for problem in problems if (way := _by_pixels(problem, recipe, first))]
    if len(together) < len(problems):
        return apart
    if first.override and first.override.form:
        return together if first.override.form == "pixels" else apart
    return min(together, apart, key=lambda ways: _seconds(first, ways, recipe, card))

"""Which main loop runs a product, and which product stands for a convolution."""

import math
from dataclasses import replace

from ape.algos import Recipe
from ape.costs import Card
from ape.costs.device import POINTWISE_MARGIN, typical_resident_clusters
from ape.cuda.lower import unfolding
from ape.cuda.lower.arguments import LINE_BYTES, MAX_MATRICES
from ape.engines.hopper import packed, streaming, tiling
from ape.problem import Convolution, Override, Product

_MOST_PACKED = 2**30  # rows of all groups, and values in a row of B: the kernels count them in 32 bits


def forms_for(problem: Product, recipe: Recipe) -> list[streaming.Form]:
    """The streaming kernels that may run a product. Batch invariance needs one that serves any number of rows."""
    wanted = problem.override.kernel if problem.override else None
    if problem.unfolding or wanted == "packed":
        return []
    forms = [x for x in streaming.forms_for(recipe) if x is streaming.STREAMED or not problem.batch_invariant]
    return [x for x in forms if x.name == wanted] if wanted in streaming.FORMS else forms


def streamed_tiling(
    problem: Product, recipe: Recipe, card: Card, resident_clusters: tuple[int, ...] | None = None
) -> streaming.Tiling | None:
    """A streaming kernel's tiling, if that is the kernel to use. Without the GPU's own counts, it is an estimate."""
    if not (forms := forms_for(problem, recipe)):
        return None
    typical = [typical_resident_clusters(card.sms, size) for size in streaming.CLUSTER_SIZES]
    best = streaming.choose(problem, forms, card, resident_clusters or typical)
    is_wanted = problem.override and problem.override.kernel == best.form.name
    if is_wanted or problem.batch_invariant:  # the choice of kernel must not depend on m
        return best
    return best if best.estimate.seconds(problem) < packed.estimate(problem, recipe, card).seconds(problem) else None


def as_product(problem: Convolution, recipe: Recipe, card: Card) -> Product:
    """Unfolded for the packed kernel, or for a streaming one a batch of plain products."""
    to_pack, plain = unfolded(problem, recipe, card), problem.pointwise()
    if not plain or plain.matrices > MAX_MATRICES:
        return to_pack
    # With few output channels, reading the images once is faster than packing them.
    best, packing = streamed_tiling(plain, recipe, card), packed.estimate(to_pack, recipe, card)
    if best and (problem.override or best.estimate.seconds(problem, POINTWISE_MARGIN) < packing.seconds(problem)):
        return replace(plain, override=problem.override or Override(best.form.name))
    return to_pack


def unfolded(problem: Convolution, recipe: Recipe, card: Card) -> Product:
    """The way to pack that finishes soonest."""
    ways = {"windows": unfolding.by_windows(problem)}
    if math.prod(problem.taps) > 1:
        step = tiling.stage_for(recipe.scheme).lines * LINE_BYTES // recipe.scheme.itemsize
        pixels = unfolding.by_pixels(problem, step)
        if max(problem.matrices * unfolding.packed_rows(pixels, tiling.TILES[0].rows), pixels.k) <= _MOST_PACKED:
            ways["pixels"] = pixels
    if problem.override and problem.override.form in ways:
        return ways[problem.override.form]
    return min(ways.values(), key=lambda way: packed.estimate(way, recipe, card).seconds(problem))

"""The overrides worth timing for a shape. Pure: nothing here touches a device."""

import itertools
from dataclasses import replace

from ape.algos import FP32F, Algo
from ape.arrays import Geometry
from ape.costs.cards import CLUSTER_SIZES, Card
from ape.cuda.engines.hopper import packed_tiles, streamed_tiles
from ape.cuda.lower import packing
from ape.formats import FLOAT32
from ape.measure.data import Size
from ape.planner.tuning import MOST_PARTS
from ape.problem import Override, Product

_MOST_STREAMED = 24
_MOST_SLOWDOWN = 2  # a candidate's estimate over the best one's: the model is seldom further off
_LEAST_SLICE_LINES = 4


def for_size(size: Size, card: Card) -> list[Override]:
    return [Override("native"), *_packed(size, card), *_streamed(size, card)]


def _packed(size: Size, card: Card) -> list[Override]:
    found, most = [], min(packing.line_count(size.k, FP32F) // _LEAST_SLICE_LINES, MOST_PARTS)
    for tile in packed_tiles.tiles_for(FP32F):
        filling = card.sms // tile.cluster // tile.count(size.m, size.n)  # the slices that make one wave
        counts = {max(1, min(count, most)) for count in (1, filling // 4, filling // 2, filling, 2 * filling)}
        found += [Override("packed", tile=(tile.rows, tile.columns), slices=count) for count in sorted(counts)]
    return found


def _streamed(size: Size, card: Card) -> list[Override]:
    m, n, k = size
    a, b, out = (Geometry.dense(shape, FLOAT32, 0) for shape in ((m, k), (k, n), (m, n)))
    problem = Product(a, b, None, out, Algo.AUTO)
    card, estimates = replace(card, counted_clusters=tuple(card.sms // size for size in CLUSTER_SIZES)), {}
    tiles = [(form, width) for form in streamed_tiles.FORMS.values() for width in form.useful_widths(min(m, n))]
    for (form, width), cluster_size, planes in itertools.product(tiles, CLUSTER_SIZES, (None, 1, 2, 4)):
        if card.resident_clusters[cluster_size - 1]:
            wanted = Override(form.name, width, cluster_size, planes)
            best = streamed_tiles.choose(replace(problem, override=wanted), [form], card)
            estimates[Override(form.name, best.width, best.cluster_size, min(best.planes, MOST_PARTS))] = best.seconds
    ranked = sorted(estimates, key=estimates.__getitem__)
    plausible = [x for x in ranked[:_MOST_STREAMED] if estimates[x] <= _MOST_SLOWDOWN * estimates[ranked[0]]]
    best_of_each = [next(x for x in ranked if x.kernel == name) for name in streamed_tiles.FORMS]
    return list(dict.fromkeys([*best_of_each, *plausible]))

"""The tile shapes of the two streaming main loops, and the choice among them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from ape.algos import FP32F, FP32T, Recipe, Scheme
from ape.arrays import ceil_div
from ape.costs import Card, Estimate
from ape.costs import device as costs
from ape.costs.cards import MAX_CLUSTER_SIZE
from ape.problem import Override, Product

HEIGHT = 128

_MOST_LAUNCHES = 3
_INVARIANT_ROWS = 16  # the batch that a batch-invariant product's slices are chosen for


class Form(NamedTuple):
    name: str  # of the kernel, and of its override
    scheme: Scheme
    widths: tuple[int, ...]
    step: int  # of k
    threads: int

    def useful_widths(self, short: int) -> list[int]:
        """Up to the first that covers the short operand's rows."""
        fitting = next((width for width in self.widths if width >= short), self.widths[-1])
        return [width for width in self.widths if width <= fitting]


# The first splits both operands, in one launch. Its scheme needs no scaling, and takes the fewest instructions to cut.
# The second has half the tensor work, and its short operand is packed once rather than split by every block.
STREAMED = Form("streamed", FP32T, (16, 32, 48, 64, 128), 32, 512)
HALF_PACKED = Form("half_packed", FP32F, (32, 48, 64, 80, 96, 128), 64, 384)
FORMS = {form.name: form for form in (HALF_PACKED, STREAMED)}


class Tiling(NamedTuple):
    seconds: float
    form: Form
    is_swapped: bool  # whether B is the long operand
    width: int
    cluster_size: int  # blocks that each take a slice of k
    planes: int  # clusters that share a tile
    tail: int = 0  # last tiles of the long operand, left to a launch of their own rather than to a second wave

    @property
    def launches(self) -> int:
        return 1 + (self.form is HALF_PACKED) + (self.planes > 1 or self.tail > 0)

    @property
    def estimate(self) -> Estimate:
        return Estimate(self.seconds, self.launches)


def forms_for(recipe: Recipe) -> list[Form]:
    """Those that may run a recipe. An automatic one may take the wide scheme, and a strict one must."""
    is_automatic = recipe.scheme is FP32F and bool(recipe.fallback)
    allowed = {
        STREAMED: is_automatic or recipe.scheme is FP32T,
        HALF_PACKED: recipe.scheme is FP32F and not recipe.strict,
    }
    return [form for form, may in allowed.items() if may]


class _Width:
    """The tilings of one kernel at one width. `least` is a time that none of them can beat."""

    def __init__(self, form: Form, width: int, problem: Product, is_swapped: bool, card: Card) -> None:
        self.form, self.width, self.problem, self.is_swapped, self.card = form, width, problem, is_swapped, card
        m, n, k, matrices = problem.m, problem.n, problem.k, problem.matrices
        long, short = (n, m) if is_swapped else (m, n)
        self.steps, self.n_bytes = ceil_div(k, form.step), 4 * matrices * ((m + n) * k + m * n)
        self.long_tiles = ceil_div(long, HEIGHT)
        self.tiles = matrices * self.long_tiles * ceil_div(short, width)
        ragged = bool(k % 4 or (is_swapped and n % 4))  # the long operand's rows, if it is row-major
        self.packing = costs.pack_short(card.rates, matrices * short, k) if form is HALF_PACKED else 0
        self.cost = partial(costs.streaming, card.rates, form.name, width=width, used=min(width, short), ragged=ragged)
        even_share = max(self.tiles * self.steps // card.sms, 1)
        self.least = self.packing + self.cost(waves=1, steps=even_share, n_bytes=self.n_bytes)

    def tilings(self, wanted: Override) -> Iterator[Tiling]:
        resident = self.card.resident_clusters
        steps, tiles, n_bytes, summands = self.steps, self.tiles, self.n_bytes, self.problem.summands
        shape, entries = (self.form, self.is_swapped, self.width), self.problem.out.size // summands
        for size in (
            [min(wanted.cluster_size, steps)] if wanted.cluster_size else range(1, min(MAX_CLUSTER_SIZE, steps) + 1)
        ):
            at_once = resident[size - 1]
            options = [wanted.planes] if wanted.planes else [1, 2, 4, *(x * at_once // tiles for x in (1, 2, 3))]
            for planes in {max(1, min(planes, steps // size)) for planes in options} if at_once else ():
                waves, share = ceil_div(tiles * planes, at_once), ceil_div(steps, size * planes)
                adding = costs.add_planes(self.card.rates, planes * summands, entries)
                seconds = self.cost(waves=waves, steps=share, n_bytes=n_bytes)
                yield Tiling(self.packing + seconds + adding, *shape, size, planes)
            has_short_tail = 0 < tiles - at_once <= resident[MAX_CLUSTER_SIZE - 1] and tiles == self.long_tiles
            if has_short_tail and steps >= MAX_CLUSTER_SIZE and not wanted.cluster_size:
                parts = ((ceil_div(steps, size), n_bytes), (ceil_div(steps, MAX_CLUSTER_SIZE), 0))
                seconds = sum(self.cost(waves=1, steps=share, n_bytes=moved) for share, moved in parts)
                yield Tiling(self.packing + seconds, *shape, size, planes=1, tail=tiles - at_once)


def _best(forms: Sequence[Form], card: Card, problem: Product, is_swapped: bool, wanted: Override) -> Tiling:
    """Search the most promising widths first, and stop at one that cannot win. Of equals, the earlier width wins."""
    short = problem.m if is_swapped else problem.n
    pairs = ((form, x) for form in forms for x in ([wanted.width] if wanted.width else form.useful_widths(short)))
    widths = [_Width(form, width, problem, is_swapped, card) for form, width in pairs]
    on_the_host = [Estimate(0, launches).seconds(problem) for launches in range(_MOST_LAUNCHES + 1)]
    best, best_rank = None, (math.inf, math.inf, 0)
    for order, width in sorted(enumerate(widths), key=lambda pair: pair[1].least):
        if width.least > best_rank[0]:
            break
        for x in width.tilings(wanted):
            rank = max(x.seconds, on_the_host[x.launches]), x.seconds, order
            if rank < best_rank:
                best, best_rank = x, rank
    assert best
    return best


def choose(problem: Product, forms: Sequence[Form], card: Card) -> Tiling:
    """Pick the tiling that finishes soonest."""
    wanted = problem.override or Override(STREAMED.name)
    best = partial(_best, forms, card)
    if not problem.batch_invariant:
        return best(problem, problem.n > problem.m, wanted)
    # An entry's bits depend on which operand is long and on the slices of k, but not on the width.
    whole_n = problem.whole_n or problem.n
    if problem.k < costs.INVARIANT_PLANES_K:
        wanted = replace(wanted, planes=wanted.planes or 1)
    fixed = best(problem.panel((_INVARIANT_ROWS, whole_n)), whole_n > HEIGHT, wanted)
    return best(problem, fixed.is_swapped, replace(wanted, cluster_size=fixed.cluster_size, planes=fixed.planes))

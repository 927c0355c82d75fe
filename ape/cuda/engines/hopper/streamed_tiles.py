"""The tile shapes of the two streaming main loops, and the choice among them."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from ape.algos import FP32F, FP32T, Recipe, Scheme
from ape.arrays import ceil_div
from ape.costs import Card, Estimate
from ape.costs import device as costs
from ape.costs.cards import CLUSTER_SIZES, MAX_CLUSTER_SIZE
from ape.problem import Override, Product

HEIGHT = 128

_HOST_SECONDS = [Estimate(0, launches).host for launches in range(4)]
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
    def estimate(self) -> Estimate:
        return Estimate(self.seconds, launches=1 + (self.form is HALF_PACKED) + (self.planes > 1 or self.tail > 0))


def forms_for(recipe: Recipe) -> list[Form]:
    """Return the forms that may run a recipe. An automatic one may take the wide scheme, and a strict one must."""
    is_automatic = recipe.scheme is FP32F and bool(recipe.fallback)
    allowed = {
        STREAMED: is_automatic or recipe.scheme is FP32T,
        HALF_PACKED: recipe.scheme is FP32F and not recipe.strict,
    }
    return [form for form, may in allowed.items() if may]


class _Width(NamedTuple):
    """One kernel at one width, for one product."""

    least: float  # a time that none of its tilings can beat
    order: int  # of equals, the earlier wins
    form: Form
    width: int
    steps: int  # along k
    tiles: int
    packing: float  # seconds, for the short operand
    cost: costs.Streaming


def _widths(
    forms: Sequence[Form], card: Card, problem: Product, is_swapped: bool, wanted: Override
) -> Iterator[_Width]:
    m, n, k, matrices, rates = problem.m, problem.n, problem.k, problem.matrices, card.rates
    (long, short), n_bytes = (n, m) if is_swapped else (m, n), 4 * matrices * ((m + n) * k + m * n)
    is_ragged = bool(k % 4 or (is_swapped and n % 4))  # the long operand's rows, if it is row-major
    order, rows = itertools.count(), matrices * ceil_div(long, HEIGHT)
    for form in forms:
        steps = ceil_div(k, form.step)
        packing = costs.pack_short(rates, matrices * short, k) if form is HALF_PACKED else 0
        for width in [wanted.width] if wanted.width else form.useful_widths(short):
            tiles = rows * ceil_div(short, width)
            cost = costs.streaming(rates, form.name, width, min(width, short), is_ragged, n_bytes)
            least = packing + cost.seconds(1, tiles * steps // card.sms or 1)
            yield _Width(least, next(order), form, width, steps, tiles, packing, cost)


class _Search:
    """A search for a tiling, which tries the most promising widths first and skips whatever cannot win."""

    def __init__(self, card: Card, problem: Product, is_swapped: bool, wanted: Override) -> None:
        self.card, self.problem, self.is_swapped, self.wanted = card, problem, is_swapped, wanted
        self.on_the_host = _HOST_SECONDS if problem.counts_host else [0.0] * len(_HOST_SECONDS)
        self.entries = problem.out.size // problem.summands
        self.rank = math.inf, math.inf, 0  # of the best: its time for each call, its device's time, and its order

    def best(self, forms: Sequence[Form]) -> Tiling:
        for x in sorted(_widths(forms, self.card, self.problem, self.is_swapped, self.wanted)):
            launches, sizes = 1 + (x.form is HALF_PACKED), self._sizes(x)
            if not self._may_win(x, x.least, launches):
                continue
            self._try(x, launches, [(size, min(self.wanted.planes or 1, x.steps // size)) for size in sizes])
            self._try_a_tail(x, launches + 1, sizes)
            if not self.wanted.planes and self._may_win(x, x.least + self._adding(2), launches + 1):
                self._try(x, launches, [(size, count) for size in sizes for count in self._planes(x, size)])
        return self.found

    def _may_win(self, x: _Width, seconds: float, launches: int) -> bool:
        return (max(seconds, self.on_the_host[launches]), seconds, x.order) < self.rank

    def _sizes(self, x: _Width) -> Sequence[int]:
        wanted = self.wanted.cluster_size
        return [min(wanted, x.steps)] if wanted else CLUSTER_SIZES[: x.steps]

    def _planes(self, x: _Width, size: int) -> set[int]:
        """Return the counts over 1 that are worth trying: a few, and those that fill some waves."""
        most, at_once = x.steps // size, self.card.resident_clusters[size - 1]
        counts = 2, 4, at_once // x.tiles, 2 * at_once // x.tiles, 3 * at_once // x.tiles
        return {count if count < most else most for count in counts} - {0, 1}

    def _adding(self, planes: int) -> float:
        return costs.add_planes(self.card.rates, planes * self.problem.summands, self.entries)

    def _try(self, x: _Width, launches: int, cuts: list[tuple[int, int]]) -> None:
        for size, planes in cuts:
            if at_once := self.card.resident_clusters[size - 1]:
                seconds = x.packing + x.cost.seconds(-(-x.tiles * planes // at_once), -(-x.steps // (size * planes)))
                if seconds <= self.rank[0]:
                    self._offer(x, seconds + self._adding(planes), launches + (planes > 1), size, planes)

    def _try_a_tail(self, x: _Width, launches: int, sizes: Sequence[int]) -> None:
        problem, resident = self.problem, self.card.resident_clusters
        is_one_column = x.tiles == ceil_div(problem.n if self.is_swapped else problem.m, HEIGHT)
        for size in sizes if is_one_column and x.steps >= MAX_CLUSTER_SIZE and not self.wanted.cluster_size else ():
            if 0 < (tail := x.tiles - resident[size - 1]) <= resident[-1]:
                rest = x.cost._replace(reading=0).seconds(1, ceil_div(x.steps, MAX_CLUSTER_SIZE))
                self._offer(x, x.packing + (x.cost.seconds(1, ceil_div(x.steps, size)) + rest), launches, size, 1, tail)

    def _offer(self, x: _Width, seconds: float, launches: int, size: int, planes: int, tail: int = 0) -> None:
        if (rank := (max(seconds, self.on_the_host[launches]), seconds, x.order)) < self.rank:
            self.rank, self.found = rank, Tiling(seconds, x.form, self.is_swapped, x.width, size, planes, tail)


def choose(problem: Product, forms: Sequence[Form], card: Card) -> Tiling:
    """Pick the tiling that finishes soonest."""
    wanted = problem.override or Override(STREAMED.name)
    if not problem.batch_invariant:
        return _Search(card, problem, problem.n > problem.m, wanted).best(forms)
    # An entry's bits depend on which operand is long and on the slices of k, but not on the width.
    whole_n = problem.whole_n or problem.n
    if problem.k < costs.INVARIANT_PLANES_K:
        wanted = replace(wanted, planes=wanted.planes or 1)
    fixed = _Search(card, problem.panel((_INVARIANT_ROWS, whole_n)), whole_n > HEIGHT, wanted).best(forms)
    wanted = replace(wanted, cluster_size=fixed.cluster_size, planes=fixed.planes)
    return _Search(card, problem, fixed.is_swapped, wanted).best(forms)

"""The tile shapes of the packed main loop, and the choice among them."""

import math
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from ape.algos import IntegerScheme, Scheme, Term
from ape.arrays import ceil_div, round_up
from ape.costs import Card
from ape.costs.cards import SHARED_BYTES
from ape.costs.device import LEAST_SLICE_LINES, tile_work
from ape.cuda.lower import packing
from ape.cuda.lower.arguments import LINE_BYTES, SQUARE
from ape.cuda.lower.convolution.unfolding import EXTRA_ROWS
from ape.problem import Product

THREADS = 384

_SHARED_FIXED = 1024 + 8 * 16 * 40 * 4 + 256  # alignment, a patch for each multiplying warp, barriers
_SLICED_WAVES = range(1, 6)  # that slices may fill
_MIN_LINES, _MAX_STAGES = 4, 8  # in shared memory at once


@dataclass(frozen=True)
class Stage:
    """What the main loop loads and multiplies at a time. A slot holds one line of one piece."""

    slots: tuple[int, int]  # for A and for B
    terms: tuple[Term, ...]  # of slots
    lines: int = 1


ONE_PIECE = Stage((2, 2), (Term(0, 0), Term(1, 1)), lines=2)


@dataclass(frozen=True)
class Tile:
    rows: int
    columns: int
    cluster: int = 2  # blocks side by side, which share their loads of A
    has_taps: bool = False  # whether it is a convolution's, whose stages hold EXTRA_ROWS of A, and their factors

    @property
    def units(self) -> tuple[int, int]:
        """The part of the result that a cluster computes."""
        return self.rows, self.cluster * self.columns

    def stages(self, stage: Stage) -> int:
        """How many stages fit."""
        return min((SHARED_BYTES - _SHARED_FIXED) // self._stage_bytes(stage), _MAX_STAGES)

    def shared_bytes(self, stage: Stage) -> int:
        return _SHARED_FIXED + self.stages(stage) * self._stage_bytes(stage)

    def count(self, m: int, n: int, triangular: bool = False) -> int:
        """How many clusters' worth of work an m by n result is."""
        if triangular:
            side = ceil_div(n, SQUARE)
            return side * (side + 1) // 2 * self.count(SQUARE, SQUARE)
        return ceil_div(m, self.units[0]) * ceil_div(n, self.units[1])

    def _stage_bytes(self, stage: Stage) -> int:
        lines = stage.slots[0] * (self.rows + EXTRA_ROWS * self.has_taps) + stage.slots[1] * self.columns
        return lines * LINE_BYTES + 4 * self.rows * self.has_taps


TILES = (Tile(256, 128), Tile(128, 128), Tile(128, 64))

# A convolution often has too few output channels for two blocks side by side.
CONVOLUTION_TILES = tuple(Tile(*x, has_taps=True) for x in ((256, 128, 2), (128, 128, 2), (256, 128, 1), (256, 64, 1)))


class Tiling(NamedTuple):
    tile: Tile
    slices: int  # of k. Several go to planes, which the finish kernel adds up.
    work: float  # of the busiest block, in products of one line for one entry


@cache
def stage_for(scheme: Scheme | IntegerScheme) -> Stage:
    if scheme.kind == "integers":  # which go a term at a time
        return ONE_PIECE
    # Floats promote their sums once for each weight: with few terms, every two lines.
    terms_in_a_sum = len(scheme.terms) / len({term.weight for term in scheme.terms})
    lines, (of_a, of_b) = 2 if terms_in_a_sum < 2 or scheme.blend else 1, scheme.counts
    slots = (Term(line * of_a + x.a, line * of_b + x.b, x.weight) for x in scheme.terms for line in range(lines))
    return Stage((lines * of_a, lines * of_b), tuple(slots), lines)


@cache
def tiles_for(scheme: Scheme | IntegerScheme, has_taps: bool = False) -> list[Tile]:
    stage = stage_for(scheme)
    least = _MIN_LINES - has_taps  # with one fewer, three pieces fit a tile of 64 columns
    tiles = CONVOLUTION_TILES if has_taps else TILES
    return [tile for tile in tiles if tile.stages(stage) * stage.lines >= least]


def choose(
    problem: Product,
    scheme: Scheme | IntegerScheme,
    card: Card,
    slices: int = 0,
    sides: tuple[int, int] | None = None,
    has_taps: bool = False,
) -> Tiling:
    """Pick the tile that finishes soonest.

    A result that would leave much of the chip idle has k cut into slices. That is faster, and it keeps long sums as
    accurate as those of SGEMM, which does the same. A nonzero `slices` fixes their number, and `sides` the tile, if the
    scheme has one that large.
    """
    m, n, lines, products = problem.m, problem.n, packing.line_count(problem.k, scheme), len(scheme.terms)
    k, matrices, is_triangular = lines * LINE_BYTES // scheme.itemsize, problem.matrices, packing.is_triangular(problem)
    tiles, best = tiles_for(scheme, has_taps), Tiling(TILES[0], 0, math.inf)
    for tile in [tile for tile in tiles if (tile.rows, tile.columns) == sides] or tiles:
        clusters, jobs = card.sms // tile.cluster, matrices * tile.count(m, n, is_triangular)
        rows, columns = round_up(m, tile.rows), round_up(n, tile.cluster * tile.columns)
        affordable = k * (rows + columns) // (2 * rows * columns)  # planes take at most half the operands' bytes
        most = min(lines // LEAST_SLICE_LINES, affordable)
        filling = [min(waves * clusters // jobs, most) or 1 for waves in _SLICED_WAVES] if most > 1 else [1]
        for count in dict.fromkeys([slices] if slices else filling):
            each = tile_work((tile.rows, tile.columns, tile.cluster), ceil_div(lines, count) * products, count > 1)
            if (work := ceil_div(jobs * count, clusters) * tile.rows * tile.columns * each) < best.work:
                best = Tiling(tile, count, work)
    return best

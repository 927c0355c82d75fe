"""The launches of a product that is split on its way to the tensor cores."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import NamedTuple

from ape.algos import FP32T, Recipe, certificate
from ape.arrays import Geometry, ceil_div, round_up
from ape.costs import Card, Estimate
from ape.costs import device as costs
from ape.cuda.lower import floats
from ape.cuda.lower.arguments import StreamedArgs, Strides
from ape.cuda.runtime import Arena, Kernel, Launch, Program
from ape.problem import Outcome, Override, Product

SCHEME = FP32T  # its range needs no scaling, and its pieces take the fewest instructions to cut
HEIGHT = 128
THREADS = 512
MAX_CLUSTER_SIZE = 8
CLUSTER_SIZES = range(1, MAX_CLUSTER_SIZE + 1)
STEP = 32  # of k

# By width: the stages of X's pieces, and how many fragments of W and of X each warp keeps in flight.
_DEPTHS = {16: (4, 8, 3), 32: (4, 8, 3), 48: (4, 6, 3), 64: (4, 6, 3), 128: (3, 4, 3)}
WIDTHS = tuple(_DEPTHS)

_FRAGMENT_BYTES = 2048
_ADD_PLANES = Kernel.of("add_planes", StreamedArgs)
_ADD_THREADS = 128
_INVARIANT_ROWS = 16  # the batch that a batch-invariant product's slices are chosen for


class Tiling(NamedTuple):
    seconds: float
    is_swapped: bool  # whether B is the long operand
    width: int
    cluster_size: int  # blocks that each take a slice of k
    planes: int  # clusters that share a tile
    tail: int = 0  # last tiles of the long operand, left to a launch of their own rather than to a second wave

    @property
    def estimate(self) -> Estimate:
        return Estimate(self.seconds, launches=1 + (self.planes > 1 or self.tail > 0))


def _may_stand_in(recipe: Recipe) -> bool:
    return recipe.scheme.operands == SCHEME.operands and bool(recipe.fallback or recipe.scheme is SCHEME)


def takes(problem: Product, recipe: Recipe) -> bool:
    return _may_stand_in(recipe) and not problem.unfolding


@cache
def kernel(width: int) -> Kernel:
    stages, w_depth, x_depth = _DEPTHS[width]
    split = {"FORMAT": floats.format_name(SCHEME), "PIECES": len(SCHEME.pieces)}
    limits = {"FLOOR": SCHEME.exponents.floor, "LOSS_WEIGHT": certificate.loss_weight(SCHEME)}
    sizes = {"WIDTH": width, "STAGES": stages, "W_DEPTH": w_depth, "X_DEPTH": x_depth}
    return Kernel.of("streamed", StreamedArgs, **split, TERMS=floats.term_list(SCHEME.terms), **limits, **sizes)


def kernels(recipe: Recipe) -> list[Kernel]:
    return [*map(kernel, WIDTHS), _ADD_PLANES] if _may_stand_in(recipe) else []


def shared_bytes(width: int) -> int:
    stages, w_depth, x_depth = _DEPTHS[width]
    pieces = stages * len(SCHEME.pieces) * width * STEP * 4
    return 1024 + pieces + 8 * (w_depth + x_depth) * _FRAGMENT_BYTES + 16 * (HEIGHT + width) + 256


def useful_widths(short: int) -> list[int]:
    """Up to the first that covers the short operand's rows."""
    fitting = next((width for width in WIDTHS if width >= short), WIDTHS[-1])
    return [width for width in WIDTHS if width <= fitting]


def _tilings(
    sides: tuple[int, int, int], matrices: int, is_swapped: bool, card: Card, resident: Sequence[int], wanted: Override
) -> Iterator[Tiling]:
    m, n, k = sides
    long, short = (n, m) if is_swapped else (m, n)
    steps, n_bytes = ceil_div(k, STEP), 4 * matrices * ((m + n) * k + m * n)
    widths = [wanted.width] if wanted.width else useful_widths(short)
    sizes = [min(wanted.team, steps)] if wanted.team else range(1, min(MAX_CLUSTER_SIZE, steps) + 1)
    for width, size in itertools.product(widths, sizes):
        tiles, at_once = matrices * ceil_div(long, HEIGHT) * ceil_div(short, width), resident[size - 1]
        options = [wanted.planes] if wanted.planes else [1, 2, 4, at_once // tiles]
        estimate = partial(costs.streamed, card.rates, width=width, used=min(width, short), ragged=bool(k % 4 or n % 4))
        for planes in {max(1, min(planes, steps // size)) for planes in options} if at_once else ():
            waves, share = ceil_div(tiles * planes, at_once), ceil_div(steps, size * planes)
            adding = costs.add_planes(card.rates, planes, matrices * m * n)
            yield Tiling(estimate(waves=waves, steps=share, n_bytes=n_bytes) + adding, is_swapped, width, size, planes)
        has_short_tail = 0 < tiles - at_once <= resident[MAX_CLUSTER_SIZE - 1] and tiles == ceil_div(long, HEIGHT)
        if has_short_tail and steps >= MAX_CLUSTER_SIZE and not wanted.team:
            parts = ((ceil_div(steps, size), n_bytes), (ceil_div(steps, MAX_CLUSTER_SIZE), 0))
            seconds = sum(estimate(waves=1, steps=share, n_bytes=moved) for share, moved in parts)
            yield Tiling(seconds, is_swapped, width, size, 1, tiles - at_once)


def choose(problem: Product, card: Card, resident_clusters: Sequence[int]) -> Tiling:
    """Pick the tiling that finishes soonest. `resident_clusters[s - 1]` clusters of s blocks run at once."""
    m, n, k, wanted = problem.m, problem.n, problem.k, problem.override or Override("streamed")

    def best(m: int, n: int, matrices: int, is_swapped: bool, wanted: Override) -> Tiling:
        tilings = _tilings((m, n, k), matrices, is_swapped, card, resident_clusters, wanted)
        return min(tilings, key=lambda x: (x.estimate.seconds(problem), x.seconds))

    if not problem.batch_invariant:
        return best(m, n, problem.matrices, n > m, wanted)
    # An entry's bits depend on which operand is long and on the slices of k, but not on the width.
    whole_n = problem.whole_n or n
    if k < costs.INVARIANT_PLANES_K:
        wanted = replace(wanted, planes=wanted.planes or 1)
    fixed = best(_INVARIANT_ROWS, whole_n, 1, whole_n > HEIGHT, wanted)
    return best(m, n, problem.matrices, fixed.is_swapped, replace(wanted, team=fixed.cluster_size, planes=fixed.planes))


def _strides(x: Geometry) -> Strides:
    """Any stride will do for a single row, and this one allows whole vectors along k."""
    return Strides.of(x)._replace(row=16 * abs(x.strides[-1])) if x.shape[-2] == 1 else Strides.of(x)


@dataclass(frozen=True)
class _RepairReport:
    entries: int
    place = (0, 0)

    def outcome(self, words: list[int], counted: int) -> Outcome:
        note = "the operands are streamed, and split on their way to the tensor cores"
        return Outcome(SCHEME.name, len(SCHEME.terms), min(counted, self.entries), note)  # each plane counts its own


def program(problem: Product, recipe: Recipe, tiling: Tiling, card: Card) -> Program:
    long, short, width = problem.a, problem.b.transposed(), tiling.width
    if tiling.is_swapped:
        long, short, problem = short, long, problem.mapped(Geometry.transposed)
    rows, columns, arena = round_up(problem.m, HEIGHT), round_up(problem.n, width), Arena()
    args = StreamedArgs.of(
        problem,
        w=_strides(long),
        x=_strides(short),
        is_swapped=tiling.is_swapped,
        k=problem.k,
        strict=recipe.strict,
        padded_m=rows,
        padded_n=columns,
        cluster_size=tiling.cluster_size,
        first_row=0,
        end_row=rows - tiling.tail * HEIGHT,
    )

    def launch(args: StreamedArgs) -> Launch:
        clusters = args.matrices * (args.end_row - args.first_row) // HEIGHT * (columns // width) * tiling.planes
        grid = clusters * args.cluster_size, 1
        return args.launch(kernel(width), grid, THREADS, shared_bytes(width), args.cluster_size)

    after = []
    if tiling.planes > 1:
        planes = arena.take(8 * tiling.planes * args.matrices * rows * columns)
        args = replace(args, planes=planes, plane_count=tiling.planes)
        blocks = min(ceil_div(problem.out.size, _ADD_THREADS), 32 * card.sms)
        after = [args.launch(_ADD_PLANES, (blocks, 1), _ADD_THREADS)]
    elif tiling.tail:
        after = [launch(replace(args, first_row=args.end_row, end_row=rows, cluster_size=MAX_CLUSTER_SIZE))]
    return Program((launch(args), *after), arena.size, _RepairReport(problem.out.size))

"""The launch of a product that is split on its way to the tensor cores. Pure: nothing here touches a device."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

from ape.algos import FP32T, Recipe, certificate
from ape.arrays import Geometry
from ape.costs.cards import Card
from ape.cuda.lower import floats
from ape.cuda.lower.layout import Arena, Layout, Operand, Strides, ceil_div, round_up
from ape.cuda.runtime.compiler import Kernel
from ape.cuda.runtime.program import Launch
from ape.engines.hopper import rates
from ape.problem import Override, Problem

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
_ADD_PLANES = Kernel.of("add_planes")
_ADD_THREADS = 128
_INVARIANT_PLANES_K = 32768
_INVARIANT_ROWS = 16  # the batch that a batch-invariant product's slices are chosen for


@dataclass(frozen=True)
class Tiling:
    swapped: bool  # whether B is the long operand
    width: int
    cluster_size: int  # blocks in a cluster, each with a slice of k
    planes: int  # clusters that share a tile
    seconds: float = 0
    tail: int = 0  # last tiles of the long operand, left to a launch of their own rather than to a second wave


def recipe_for(recipe: Recipe) -> Recipe | None:
    """What the streamed kernel would run in place of this recipe, if it may."""
    may = recipe.scheme.operands == SCHEME.operands and (recipe.fallback or recipe.scheme is SCHEME)
    return Recipe(SCHEME, strict=recipe.strict) if may else None


@cache
def kernel(width: int) -> Kernel:
    stages, w_depth, x_depth = _DEPTHS[width]
    return Kernel.of(
        "streamed",
        FORMAT=floats.format_name(SCHEME),
        PIECES=len(SCHEME.pieces),
        TERMS=floats.term_list(SCHEME.terms),
        FLOOR=SCHEME.exponents.floor,
        LOSS_WEIGHT=certificate.loss_weight(SCHEME),
        WIDTH=width,
        STAGES=stages,
        W_DEPTH=w_depth,
        X_DEPTH=x_depth,
    )


def kernels(recipe: Recipe) -> list[Kernel]:
    return [*map(kernel, WIDTHS), _ADD_PLANES] if recipe_for(recipe) else []


def shared_bytes(width: int) -> int:
    stages, w_depth, x_depth = _DEPTHS[width]
    pieces = stages * len(SCHEME.pieces) * width * STEP * 4
    return 1024 + pieces + 8 * (w_depth + x_depth) * _FRAGMENT_BYTES + 16 * (HEIGHT + width) + 256


def useful_widths(short: int) -> list[int]:
    """Up to the first that covers the short operand's rows."""
    fitting = next((width for width in WIDTHS if width >= short), WIDTHS[-1])
    return [width for width in WIDTHS if width <= fitting]


def _shapes(
    m: int, n: int, k: int, matrices: int, swapped: bool, card: Card, resident_clusters: Sequence[int], wanted: Override
) -> Iterator[Tiling]:
    long, short = (n, m) if swapped else (m, n)
    steps = ceil_div(k, STEP)
    widths = [wanted.width] if wanted.width else useful_widths(short)
    sizes = [min(wanted.team, steps)] if wanted.team else range(1, min(MAX_CLUSTER_SIZE, steps) + 1)
    for width, cluster_size in itertools.product(widths, sizes):
        tiles, at_once = matrices * ceil_div(long, HEIGHT) * ceil_div(short, width), resident_clusters[cluster_size - 1]
        options = [wanted.planes] if wanted.planes else [1, 2, 4, at_once // tiles]
        estimate = partial(
            rates.streamed,
            card.rates,
            width=width,
            used=min(width, short),
            ragged=bool(k % 4 or n % 4),
            entries=matrices * m * n,
        )
        n_bytes = 4 * matrices * ((m + n) * k + m * n)
        for planes in {max(1, min(planes, steps // cluster_size)) for planes in options} if at_once else ():
            waves, share = ceil_div(tiles * planes, at_once), ceil_div(steps, cluster_size * planes)
            yield Tiling(
                swapped, width, cluster_size, planes, estimate(waves=waves, steps=share, planes=planes, n_bytes=n_bytes)
            )
        tail = tiles - at_once
        if (
            0 < tail <= resident_clusters[MAX_CLUSTER_SIZE - 1]
            and tiles == ceil_div(long, HEIGHT)
            and steps >= MAX_CLUSTER_SIZE
            and not wanted.team
        ):
            parts = ((ceil_div(steps, cluster_size), n_bytes), (ceil_div(steps, MAX_CLUSTER_SIZE), 0))
            seconds = sum(estimate(waves=1, steps=share, planes=1, n_bytes=moved) for share, moved in parts)
            yield Tiling(swapped, width, cluster_size, 1, seconds, tail)


def choose(problem: Problem, card: Card, resident_clusters: Sequence[int]) -> Tiling:
    """Pick the shape that finishes soonest. `resident_clusters[t - 1]` clusters of t blocks run at once."""
    m, n, k, wanted = problem.m, problem.n, problem.k, problem.override or Override("streamed")

    def best(m: int, n: int, matrices: int, swapped: bool, wanted: Override) -> Tiling:
        return min(
            _shapes(m, n, k, matrices, swapped, card, resident_clusters, wanted), key=lambda shape: shape.seconds
        )

    if not problem.batch_invariant:
        return best(m, n, problem.matrices, n > m, wanted)
    # An entry's bits depend on which operand is long and on the slices of k, but not on the width.
    whole_n = problem.whole_n or n
    if k < _INVARIANT_PLANES_K:  # planes cost many rows dearly, so only a very long k gets them
        wanted = replace(wanted, planes=wanted.planes or 1)
    fixed = best(_INVARIANT_ROWS, whole_n, 1, whole_n > HEIGHT, wanted)
    return best(m, n, problem.matrices, fixed.swapped, replace(wanted, team=fixed.cluster_size, planes=fixed.planes))


def _operand(x: Geometry, unit: int, cluster_size: int) -> Operand:
    rows, strides = x.shape[-2], Strides.of(x)
    if rows == 1:  # any stride will do, and this one allows whole vectors along k
        strides = strides._replace(row=16 * abs(strides.column))
    return Operand(strides, rows, round_up(rows, unit), cluster_size=cluster_size)


def launches(problem: Problem, recipe: Recipe, shape: Tiling, card: Card) -> tuple[list[Launch], int]:
    """Return the launches, and the size of their workspace."""
    long, short, out = problem.a, problem.b.transposed(), problem.out
    if shape.swapped:
        long, short = short, long
    w, x = _operand(long, HEIGHT, shape.cluster_size), _operand(short, shape.width, shape.cluster_size)
    layout = Layout.of_problem(problem, shape.swapped)._replace(
        a=w, b=x, k=problem.k, strict=recipe.strict, swapped=shape.swapped
    )
    arena, after = Arena(), []
    if shape.planes > 1:
        layout = layout._replace(planes=arena.take(2 * shape.planes * layout.plane_bytes), plane_count=shape.planes)
        after = [Launch(_ADD_PLANES, layout, (min(ceil_div(out.size, _ADD_THREADS), 32 * card.sms), 1), _ADD_THREADS)]

    def launch(first_row: int, end_row: int, cluster_size: int) -> Launch:
        tiles = problem.matrices * ((end_row - first_row) // HEIGHT) * (x.padded_rows // shape.width)
        part = layout._replace(a=w._replace(padded_rows=end_row, cluster_size=cluster_size), first_row=first_row)
        return Launch(
            kernel(shape.width),
            part,
            (tiles * shape.planes * cluster_size, 1),
            THREADS,
            shared_bytes(shape.width),
            cluster_size,
        )

    cut = w.padded_rows - shape.tail * HEIGHT
    if shape.tail:
        after = [launch(cut, w.padded_rows, MAX_CLUSTER_SIZE)]
    return [launch(0, cut, shape.cluster_size), *after], arena.size

"""The ways to make matrices of a convolution, and the packing of two of them.

By windows, each row of A is a whole window, so a pixel is packed once for every tap. Any main loop takes that.
By pixels, each row is one pixel's channels, and the main loop reads the same rows again for each tap, further on.
By lanes, which suits a weight's gradient, it reads the same lines again for each window: see `lanes`.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal

from ape.algos import Scheme, certificate
from ape.arrays import Geometry, ceil_div, round_up
from ape.costs import Card, Estimate
from ape.costs import device as costs
from ape.cuda.lower import packing
from ape.cuda.lower.arguments import LINE_BYTES, ConvolutionArgs, Operand, Role, Strides
from ape.cuda.lower.convolution import gather
from ape.cuda.lower.convolution.gather import Digit, Taps, Windows
from ape.cuda.lower.convolution.grids import Grid
from ape.cuda.runtime import Arena, Kernel, Launch
from ape.problem import Convolution, Product

EXTRA_ROWS = 8  # rows that the main loop reads past its tile
_JOIN_THREADS = 256
_TALLEST_TILE = 256


@dataclass(frozen=True)
class Unfolding:
    """How a product's matrices come from a convolution. The product's strides within a matrix are only hints."""

    source: Convolution
    windows: Windows  # of whole windows
    form: Literal["windows", "pixels", "lanes"]
    packed_values: int  # of each matrix A
    grid: Grid | None = None
    packer: Convolution | None = None  # if several convolutions share their packed pixels, the one that packs them

    @property
    def packs_a(self) -> bool:
        return self.packer is None or self.packer is self.source


def as_matrices(how: Unfolding, m: int, k: int) -> Product:
    problem, windows = how.source, how.windows

    def by_columns(x: Geometry) -> Geometry:  # with no row stride, a lane of the finish keeps to one row
        column = x.strides[-1] if problem.n > 1 else x.dtype.itemsize
        return x._replace(shape=(*problem.batch, m, problem.n), strides=(x.strides[0], 0, column))

    matrices = windows.a.matrix(problem.a, m), windows.b.matrix(problem.b, problem.n)
    a, b = (x._replace(shape=(*x.shape[:2], k)) for x in matrices)
    arrays = a, b.transposed(), problem.c and by_columns(problem.c), by_columns(problem.out)
    return Product(*arrays, problem.algo, None, problem.override, problem.low_workspace, unfolding=how)


def _has_images_last(problem: Convolution) -> bool:
    """As in the gradient of a channels-last weight."""
    return abs(problem.a.strides[1]) < abs(problem.a.strides[-2])


def with_gathering(problem: Product, plain: Estimate, card: Card) -> Estimate:
    """From the estimate of a product's packing to that of the convolution that it may stand for."""
    how: Unfolding | None = problem.unfolding
    return plain._replace(device=plain.device + _gathering(how, card)) if how else plain


def _gathering(how: Unfolding, card: Card) -> float:
    source, out = how.source, how.source.out
    n_bytes, values = source.a.nbytes + source.b.nbytes, source.matrices * how.packed_values * how.packs_a
    if how.form == "lanes":
        scattered = out.size * (abs(out.strides[1]) > out.dtype.itemsize)
        return costs.around_lanes(card.rates, scanned_bytes=n_bytes, scattered=scattered)
    if how.form == "windows" and source.has_long_filters:
        return costs.gathering_long_windows(card.rates, n_bytes + 4 * values, _has_images_last(source))
    apart = 0 if gather.is_channels_last(source.a) else values
    has_taps, run = math.prod(source.taps) > 1, source.fans[-1].count if source.fans else 1
    has_holes = not gather.is_channels_last(out) and abs(out.strides[-2]) > run * out.dtype.itemsize
    return costs.gathering(
        card.rates,
        in_windows=apart * (has_taps and how.form == "windows"),
        skipping=apart * (source.slides[-1].stride > 1),
        filter_bytes=source.b.nbytes * bool(has_taps or source.fans),
        interleaved=out.size * has_holes,
    )


def by_windows(problem: Convolution) -> Product:
    """Neighbouring rows are neighbours in memory."""
    windows = gather.of_convolution(problem, problem.outputs, problem.a.shape[1] * _has_images_last(problem))
    return as_matrices(Unfolding(problem, windows, "windows", problem.m * problem.k), problem.m, problem.k)


def by_pixels(problem: Convolution, step: int, packer: Convolution | None = None) -> Product:
    """For a main loop that takes `step` values of k at a time. The windows are the ends of those of any `packer`."""
    grid, channels = Grid.of(packer or problem), round_up(problem.a.shape[-1], step)
    values = grid.places * math.prod(grid.phases) * channels
    how = Unfolding(problem, gather.of_convolution(problem, grid.lengths), "pixels", values, grid, packer)
    return as_matrices(how, grid.places, math.prod(problem.taps) * channels)


def join_kernel(scheme: Scheme) -> Kernel:
    limits = {"TOP": scheme.exponents.top, "FLOOR": scheme.exponents.floor, "ALLOWANCE": certificate.ALLOWANCE}
    return Kernel.of("join_taps", ConvolutionArgs, **limits)


def packed_rows(problem: Product) -> int:
    """Of A by pixels, for any tile."""
    how: Unfolding = problem.unfolding
    assert how.grid
    reach = (math.prod(how.grid.phases) - 1) * problem.m + how.grid.reach((how.packer or how.source).taps)
    return round_up(round_up(problem.m, _TALLEST_TILE) + reach + EXTRA_ROWS, packing.MAX_STRIP)


def _pixels(problem: Product, wanted: packing.Packing, card: Card, arena: Arena) -> tuple[gather.Gather, Operand]:
    how: Unfolding = problem.unfolding
    assert how.grid
    pixels = gather.of_pixels(how.packer or how.source, how.grid.phases, how.grid.lengths)
    matrix = pixels.matrix(how.source.a, problem.m * math.prod(how.grid.phases))
    lines = wanted.lines(problem.k) // math.prod(how.source.taps)
    operand = packing.operand(matrix, 0, lines, replace(wanted, row_units=(packed_rows(problem), 0)), card, arena)
    return pixels._replace(lines=lines), operand


def arena_for(problem: Product, wanted: packing.Packing, card: Card) -> Arena:
    """Pixels that several products share come first in the workspace of each."""
    arena = Arena()
    if problem.unfolding and problem.unfolding.packer:
        _pixels(problem, wanted, card, arena)
    return arena


def pack(
    problem: Product,
    scheme: Scheme,
    kernel: Kernel,
    wanted: packing.Packing,
    card: Card,
    arena: Arena,
    fields: dict[str, Any],
) -> tuple[list[Launch], ConvolutionArgs]:
    """`floats.pack` for a convolution. By pixels, a second launch joins the pixels' scans into the windows'."""
    how: Unfolding = problem.unfolding
    source, lines, unit = how.source, wanted.lines(problem.k), wanted.row_units[0]
    count = math.prod(source.taps) if how.grid else 1
    taps = Taps(count, Digit.of(lines // count // wanted.line_unit))
    channels, padded_channels = source.a.shape[-1], lines // count * LINE_BYTES // scheme.itemsize
    if how.grid:
        a, first = _pixels(problem, wanted, card, Arena() if how.packer else arena)
        b = gather.of_padded_filters(source, padded_channels)
    else:  # the rows read past the last tile of A are B's scans, and go unused
        a, b = how.windows.a._replace(lines=lines), how.windows.b
        first = packing.operand(a.matrix(source.a, problem.m), 0, lines, wanted, card, arena)
    second = packing.operand(b.matrix(source.b, problem.n), 1, lines, wanted, card, arena)
    first, second = packing.in_one_cluster_size(first, second)
    sizes = {"k": source.k, "lines": lines, "swizzle": wanted.swizzled}
    as_packed = how.windows._replace(a=a, b=b._replace(lines=lines))
    to_pack = first if how.packs_a else first._replace(matrices=0)
    args = ConvolutionArgs.of(problem, a=to_pack, b=second, windows=as_packed, **sizes, **fields)
    launches = [packing.launch(kernel, args, card, args.role == Role.SECOND)]
    if not how.grid:
        return launches, replace(args, windows=how.windows._replace(taps=taps))
    padded = round_up(problem.m, unit)
    scans, factors = (arena.take(first.matrices * padded * size) for size in (packing.SCAN_BYTES["floats"], 4 * count))
    axes = how.grid.tap_axes(source.taps, problem.m)
    skipped = how.grid.reach((how.packer or source).taps) - how.grid.reach(source.taps)
    along_k = Digit.of(padded_channels), channels, *((channels, 1) if gather.is_channels_last(source.a) else (1, count))
    taps = Taps(count, taps.steps, axes, skipped, first.padded_rows, first.scans, factors, *along_k)
    first = first._replace(strides=Strides.of(problem.a), rows=problem.m, padded_rows=padded, scans=scans)
    args = replace(args, a=first, windows=how.windows._replace(taps=taps))
    blocks = min(ceil_div(first.matrices * padded, _JOIN_THREADS), 8 * card.sms)
    return [*launches, args.launch(join_kernel(scheme), (blocks, 1), _JOIN_THREADS)], args

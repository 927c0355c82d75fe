"""The two ways to pack a convolution for a main loop. Pure: nothing here touches a device.

By windows, each row of A is a whole window, so a pixel is packed once for every tap. Any main loop takes that.
By pixels, each row is one pixel's channels, and the main loop reads the same rows again for each tap, further on. For
that the images lie on a grid with zeros between them, and a stride deals their pixels into several phases.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ape.algos import Scheme, certificate
from ape.arrays import Geometry, ceil_div, round_up
from ape.costs import Card
from ape.cuda.lower import gather, packing
from ape.cuda.lower.arguments import LINE_BYTES, ConvolutionArgs, Role, Strides
from ape.cuda.lower.gather import Digit, TapAxis, Taps, Windows
from ape.cuda.runtime import Arena, Kernel, Launch
from ape.problem import Convolution, Product, Shape, Slide

SKEW = 8  # rows that the main loop reads past its tile
_JOIN_THREADS = 256


class Side(NamedTuple):
    """One axis of the grid."""

    length: int
    phases: int = 1  # tap t reads phase t % phases,
    shift: int = 0  # at this many places further on for each time that t has passed `phases`


def _side(slide: Slide, taps: int, inputs: int, outputs: int) -> Side:
    common = math.gcd(slide.stride, slide.dilation)
    phases, shift = min(taps, slide.stride // common), slide.dilation // common
    whole = outputs + (taps - 1) // phases * shift
    # The zeros after a row may be left out, as far as those before the next row can stand in for them.
    leading = max(ceil_div(slide.before - (phases - 1) * slide.dilation, slide.stride), 0)
    occupied = ceil_div(inputs + slide.before, slide.stride)
    return Side(min(max(outputs, occupied, whole - leading), whole), phases, shift)


@dataclass(frozen=True)
class Unfolding:
    """How a product's matrices come from a convolution. The product's strides within a matrix are only hints."""

    source: Convolution
    windows: Windows  # of whole windows
    sides: tuple[Side, ...]
    by_pixels: bool

    @property
    def grid(self) -> Shape:
        return tuple(side.length for side in self.sides)

    @property
    def phases(self) -> Shape:
        return tuple(side.phases for side in self.sides)

    def packed_values(self, problem: Product) -> int:
        """Of each matrix A."""
        return problem.m * problem.k * math.prod(self.phases) // (math.prod(self.source.taps) if self.by_pixels else 1)


def _unfolded(problem: Convolution, sides: tuple[Side, ...], k: int, by_pixels: bool) -> Product:
    grid = tuple(side.length for side in sides)
    # Neighbouring rows should be neighbours in memory. In the gradient of a channels-last weight, those are images.
    images_last = not by_pixels and abs(problem.a.strides[1]) < abs(problem.a.strides[3])
    windows, m = gather.of_convolution(problem, grid, images_last), problem.out.shape[1] * math.prod(grid)

    def by_columns(x: Geometry) -> Geometry:  # with no row stride, a lane of the finish keeps to one row
        column = x.strides[-1] if problem.n > 1 else x.dtype.itemsize
        return x._replace(shape=(*problem.batch, m, problem.n), strides=(x.strides[0], 0, column))

    matrices = windows.a.matrix(problem.a, m), windows.b.matrix(problem.b, problem.n)
    a, b = (x._replace(shape=(*x.shape[:2], k)) for x in matrices)
    arrays = a, b.transposed(), problem.c and by_columns(problem.c), by_columns(problem.out)
    unfolding = Unfolding(problem, windows, sides, by_pixels)
    return Product(*arrays, problem.algo, None, problem.override, problem.low_workspace, unfolding=unfolding)


def by_windows(problem: Convolution) -> Product:
    return _unfolded(problem, tuple(map(Side, problem.out.shape[2:4])), problem.k, by_pixels=False)


def by_pixels(problem: Convolution, step: int) -> Product:
    """For a main loop that takes `step` values of k at a time."""
    sides = tuple(map(_side, problem.slides, problem.taps, problem.a.shape[2:4], problem.out.shape[2:4]))
    return _unfolded(problem, sides, math.prod(problem.taps) * round_up(problem.a.shape[-1], step), by_pixels=True)


def join_kernel(scheme: Scheme) -> Kernel:
    limits = {"TOP": scheme.exponents.top, "FLOOR": scheme.exponents.floor, "ALLOWANCE": certificate.ALLOWANCE}
    return Kernel.of("join_taps", ConvolutionArgs, **limits)


def _tap_axes(problem: Product) -> tuple[tuple[TapAxis, ...], int]:
    """Return them, and the most rows that a tap lies from its window."""
    how: Unfolding = problem.unfolding
    down, across = how.sides
    axes = (
        TapAxis(Digit.of(down.phases), across.phases * problem.m, down.shift * across.length),
        TapAxis(Digit.of(across.phases), problem.m, across.shift),
    )
    reaches = zip(axes, how.phases, how.source.taps, strict=True)
    return axes, sum((phases - 1) * x.phase_rows + (taps - 1) // phases * x.shift for x, phases, taps in reaches)


def packed_rows(problem: Product, unit: int) -> int:
    """Of A by pixels, for tiles of `unit` rows."""
    return round_up(round_up(problem.m, unit) + _tap_axes(problem)[1] + SKEW, packing.MAX_STRIP)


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
    count = math.prod(source.taps) if how.by_pixels else 1
    taps = Taps(count, steps=Digit.of(lines // count // wanted.line_unit))
    a, b, rows = how.windows.a, how.windows.b, problem.m
    channels, padded_channels = source.a.shape[-1], lines // count * LINE_BYTES // scheme.itemsize
    if how.by_pixels:
        a = gather.of_pixels(source, how.phases, how.grid)
        b = gather.of_padded_filters(source, padded_channels)
        rows *= math.prod(how.phases)
        wanted = replace(wanted, row_units=(packed_rows(problem, unit), wanted.row_units[1]))

    # By windows, the rows read past the last tile of A are B's scans, and go unused.
    first, second = packing.in_one_cluster_size(
        packing.operand(a.matrix(source.a, rows), 0, lines // count, wanted, card, arena),
        packing.operand(b.matrix(source.b, problem.n), 1, lines, wanted, card, arena),
    )
    as_packed = how.windows._replace(a=a._replace(lines=lines // count), b=b._replace(lines=lines))
    sizes = {"k": source.k, "lines": lines, "swizzle": wanted.swizzled}
    args = ConvolutionArgs.of(problem, a=first, b=second, windows=as_packed, **sizes, **fields)
    launches = [packing.launch(kernel, args, card, args.role == Role.SECOND)]
    if not how.by_pixels:
        return launches, replace(args, windows=how.windows._replace(taps=taps))
    padded = round_up(problem.m, unit)
    scans, factors = (arena.take(first.matrices * padded * size) for size in (packing.SCAN_BYTES["floats"], 4 * count))
    across, (axes, _) = Digit.of(source.taps[1]), _tap_axes(problem)
    along_k = Digit.of(padded_channels), channels, *((channels, 1) if gather.is_channels_last(source.a) else (1, count))
    taps = Taps(count, across, taps.steps, axes, first.padded_rows, first.scans, factors, *along_k)
    first = first._replace(strides=Strides.of(problem.a), rows=problem.m, padded_rows=padded, scans=scans)
    args = replace(args, a=first, windows=how.windows._replace(taps=taps))
    blocks = min(ceil_div(first.matrices * padded, _JOIN_THREADS), 8 * card.sms)
    return [*launches, args.launch(join_kernel(scheme), (blocks, 1), _JOIN_THREADS)], args

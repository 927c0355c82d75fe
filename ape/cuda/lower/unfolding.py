"""The two ways to pack a convolution for a main loop. Pure: nothing here touches a device.

By windows, each row of A is a whole window, so a pixel is packed once for every tap. Any main loop takes that.
By pixels, each row is one pixel's channels, and the main loop reads the same rows again for each tap, further on. For
that the images lie on a grid with zeros between them, and a stride deals their pixels into several planes.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ape.algos import Scheme, certificate
from ape.arrays import Geometry
from ape.costs.cards import Card
from ape.cuda.lower import gather, packing
from ape.cuda.lower.gather import Digit, TapAxis, Taps, Windows
from ape.cuda.lower.layout import LINE_BYTES, Arena, Layout, ceil_div, round_up
from ape.cuda.runtime.compiler import Kernel
from ape.cuda.runtime.program import Launch
from ape.problem import Convolution, Problem, Shape, Slide

SKEW = 8  # rows that the main loop reads past its tile
_JOIN_THREADS = 256


class Side(NamedTuple):
    """One axis of the grid."""

    length: int
    planes: int = 1  # tap t reads plane t % planes,
    shift: int = 0  # at this many places further on for each time that t has passed `planes`


def _side(slide: Slide, taps: int, inputs: int, outputs: int) -> Side:
    common = math.gcd(slide.stride, slide.dilation)
    planes, shift = min(taps, slide.stride // common), slide.dilation // common
    whole = outputs + (taps - 1) // planes * shift
    # The zeros after a row may be left out, as far as those before the next row can stand in for them.
    leading = max(ceil_div(slide.before - (planes - 1) * slide.dilation, slide.stride), 0)
    occupied = ceil_div(inputs + slide.before, slide.stride)
    return Side(min(max(outputs, occupied, whole - leading), whole), planes, shift)


@dataclass(frozen=True, kw_only=True)
class Unfolded(Problem):
    """A convolution's product as the main loop sees it. The strides within a matrix are only hints."""

    source: Convolution
    windows: Windows  # of whole windows
    sides: tuple[Side, ...]
    by_pixels: bool

    @property
    def grid(self) -> Shape:
        return tuple(side.length for side in self.sides)

    @property
    def planes(self) -> Shape:
        return tuple(side.planes for side in self.sides)

    @property
    def packed_values(self) -> int:
        """Of each matrix A."""
        return self.m * self.k * math.prod(self.planes) // (math.prod(self.source.taps) if self.by_pixels else 1)

    def layout(self) -> Layout:
        """For the kernels that read the caller's arrays."""
        return Layout.unpacked(self)._replace(k=self.source.k, windows=self.windows)


def _unfolded(problem: Convolution, sides: tuple[Side, ...], k: int, by_pixels: bool) -> Unfolded:
    grid = tuple(side.length for side in sides)
    # Neighbouring rows should be neighbours in memory. In the gradient of a channels-last weight, those are images.
    images_last = not by_pixels and abs(problem.a.strides[1]) < abs(problem.a.strides[3])
    windows, m = gather.of_convolution(problem, grid, images_last), problem.out.shape[1] * math.prod(grid)

    def by_columns(x: Geometry) -> Geometry:  # with no row stride, a lane of the finish keeps to one row
        column = x.strides[-1] if problem.n > 1 else x.dtype.itemsize
        return x._replace(shape=(*problem.batch, m, problem.n), strides=(x.strides[0], 0, column))

    a, b = (
        x._replace(shape=(*x.shape[:2], k))
        for x in (windows.a.matrix(problem.a, m), windows.b.matrix(problem.b, problem.n))
    )
    return Unfolded(
        a,
        b.transposed(),
        problem.c and by_columns(problem.c),
        by_columns(problem.out),
        problem.algo,
        low_workspace=problem.low_workspace,
        override=problem.override,
        source=problem,
        windows=windows,
        sides=sides,
        by_pixels=by_pixels,
    )


def by_windows(problem: Convolution) -> Unfolded:
    return _unfolded(problem, tuple(map(Side, problem.out.shape[2:4])), problem.k, by_pixels=False)


def by_pixels(problem: Convolution, step: int) -> Unfolded:
    """For a main loop that takes `step` values of k at a time."""
    sides = tuple(map(_side, problem.slides, problem.taps, problem.a.shape[2:4], problem.out.shape[2:4]))
    return _unfolded(problem, sides, math.prod(problem.taps) * round_up(problem.a.shape[-1], step), by_pixels=True)


def join_kernel(scheme: Scheme) -> Kernel:
    return Kernel.of(
        "join_taps", TOP=scheme.exponents.top, FLOOR=scheme.exponents.floor, ALLOWANCE=certificate.ALLOWANCE
    )


def _tap_axes(problem: Unfolded) -> tuple[tuple[TapAxis, ...], int]:
    """Return them, and the most rows that a tap lies from its window."""
    down, across = problem.sides
    axes = (
        TapAxis(Digit.of(down.planes), across.planes * problem.m, down.shift * across.length),
        TapAxis(Digit.of(across.planes), problem.m, across.shift),
    )
    reaches = zip(axes, problem.planes, problem.source.taps, strict=True)
    return axes, sum((planes - 1) * axis.phase + (taps - 1) // planes * axis.shift for axis, planes, taps in reaches)


def packed_rows(problem: Unfolded, unit: int) -> int:
    """Of A by pixels, for tiles of `unit` rows."""
    return round_up(round_up(problem.m, unit) + _tap_axes(problem)[1] + SKEW, packing.MAX_STRIP)


def pack(
    problem: Unfolded, kernel: Kernel, wanted: packing.Packing, card: Card, arena: Arena, fields: dict[str, Any]
) -> tuple[list[Launch], Layout]:
    """`certified.pack` for a convolution. By pixels, a second launch joins the pixels' scans into the windows'."""
    scheme = wanted.scheme
    assert isinstance(scheme, Scheme)
    source, lines = problem.source, wanted.lines(problem.k)
    count = math.prod(source.taps) if problem.by_pixels else 1
    taps = Taps(count, steps=Digit.of(lines // count // wanted.line_unit))
    a, b, rows = problem.windows.a, problem.windows.b, problem.m
    if problem.by_pixels:
        a = gather.of_pixels(source, problem.planes, problem.grid)
        b = gather.of_padded_filters(source, lines // count * LINE_BYTES // scheme.itemsize)
        rows, unit = rows * math.prod(problem.planes), wanted.row_units[0]
        wanted = replace(wanted, row_units=(packed_rows(problem, unit), wanted.row_units[1]))

    # By windows, the rows read past the last tile of A are B's scans, and go unused.
    first, second = packing.in_one_cluster_size(
        packing.operand(a.matrix(source.a, rows), 0, lines // count, wanted, card, arena),
        packing.operand(b.matrix(source.b, problem.n), 1, lines, wanted, card, arena),
    )
    whole = problem.layout()._replace(lines=lines, swizzle=wanted.swizzled, **fields)
    as_packed = problem.windows._replace(a=a._replace(lines=lines // count), b=b._replace(lines=lines))
    launches = [packing.launch(kernel, whole._replace(a=first, b=second, windows=as_packed), card)]
    if problem.by_pixels:
        padded, scan_bytes = round_up(problem.m, unit), packing.SCAN_BYTES[Scheme]
        scans, factors = (arena.take(first.matrices * padded * size) for size in (scan_bytes, 4 * count))
        taps = Taps(
            count, Digit.of(source.taps[1]), taps.steps, _tap_axes(problem)[0], first.padded_rows, first.scans, factors
        )
        first = first._replace(strides=whole.a.strides, rows=problem.m, padded_rows=padded, scans=scans)
    layout = whole._replace(a=first, b=second, windows=problem.windows._replace(taps=taps))
    if problem.by_pixels:
        blocks = min(ceil_div(first.matrices * first.padded_rows, _JOIN_THREADS), 8 * card.sms)
        launches.append(Launch(join_kernel(scheme), layout, (blocks, 1), _JOIN_THREADS))
    return launches, layout

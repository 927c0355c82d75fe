"""A convolution's arrays as matrices. `kernels/convolution/gather.cuh` reads these structs.

A row's index, and an index along k, are each a few digits. Every digit moves a spot in memory and in an image, and a
spot outside the image stands for zero. That covers padding, strides, dilation and any layout. A spot has only a y and
an x: the planes of a volume lie one below another, a power of two of rows apart.
"""

import math
from collections.abc import Sequence
from typing import Annotated, NamedTuple

from ape.arrays import Geometry
from ape.problem import Convolution, Shape

AXES = 3
_ROW_DIGITS, _K_DIGITS = 2 * AXES + 1, AXES + 1


class Digit(NamedTuple):
    base: int = 1
    bits: int = 0  # that hold base - 1
    inverse: int = 2**31  # 2^(31 + bits) / base, rounded up
    bytes: int = 0  # these three are what one step adds to a spot
    y: int = 0
    x: int = 0

    @classmethod
    def of(cls, base: int, n_bytes: int = 0, y: int = 0, x: int = 0) -> "Digit":
        bits = (base - 1).bit_length()
        return cls(base, bits, -(-(2 ** (31 + bits)) // base), n_bytes, y, x)

    @property
    def step(self) -> tuple[int, int, int]:
        return self.bytes, self.y, self.x


class Walk(NamedTuple):
    """What a digit stands for: these many steps through memory, and along a spatial axis."""

    count: int  # type: ignore[assignment]
    bytes: int = 0
    axis: int = -1  # counted from the end
    pixels: int = 0


class Box(NamedTuple):
    """The spots that are inside an image."""

    row_bits: int  # the bits of y that count within a plane
    height: int
    rows: int  # of all planes, with the gaps between them
    width: int

    @classmethod
    def of(cls, sides: Shape, start: Shape, walks: Sequence[Walk]) -> "Box":
        """Return the box, with its planes so far apart that no walk from `start` leads from one into another."""
        if len(sides) < AXES:
            return cls(2**32 - 1, 0, 0, 0).resized(sides)
        highest = max(start[-2], 0) + sum((x.count - 1) * x.pixels for x in walks if x.axis == -2)
        return cls(2 ** (max(highest, sides[-2]) - min(start[-2], 0)).bit_length() - 1, 0, 0, 0).resized(sides)

    def resized(self, sides: Shape) -> "Box":
        depth, height, width = (1, 1, *sides)[-AXES:]
        return Box(self.row_bits, height, (depth - 1) * (self.row_bits + 1) + height, width)

    def spot(self, pixel: Sequence[int]) -> tuple[int, int]:
        z, y, x = (0, 0, *pixel)[-AXES:]
        return z * (self.row_bits + 1) + y, x

    def digit(self, walk: Walk) -> Digit:
        return Digit.of(walk.count, walk.bytes, *self.spot([walk.pixels, *[0] * (-1 - walk.axis)]))


def _merged(digits: Sequence[Digit], count: int) -> tuple[Digit, ...]:
    """Return the walk in as few digits as possible, after enough idle ones to make `count`."""
    merged: list[Digit] = []
    for digit in (digit for digit in digits if digit.base > 1):
        if merged and merged[-1].step == tuple(digit.base * step for step in digit.step):
            digit = Digit.of(merged.pop().base * digit.base, *digit.step)
        merged.append(digit)
    return (*[Digit()] * (count - len(merged)), *merged)


class Gather(NamedTuple):
    rows: Annotated[tuple[Digit, ...], _ROW_DIGITS]  # the most significant first
    k: Annotated[tuple[Digit, ...], _K_DIGITS]
    real_rows: int  # a row whose last digit reaches this is padding, and lies outside
    bytes: int  # these three are the spot of row 0 at k = 0
    y: int
    x: int
    box: Box
    length: int  # of a row
    lines: int  # that a packed row takes
    is_straight: bool  # whether a row stays on one pixel, and its values are evenly spaced

    @classmethod
    def of(
        cls,
        rows: Sequence[Walk],
        k: Sequence[Walk],
        sides: Shape = (1,),
        start: Shape = (0, 0, 0),
        n_bytes: int = 0,
        real_rows: int = 0,
    ) -> "Gather":
        """Return the gather whose row 0 is at the pixel `start`, and `n_bytes` into the array."""
        box = Box.of(sides, start, [*rows, *k])
        down, along_k = [*map(box.digit, rows)], _merged([*map(box.digit, k)], _K_DIGITS)
        is_padded, length = 0 < real_rows < rows[-1].count, math.prod(walk.count for walk in k)
        by_rows = (*_merged(down[:-1], _ROW_DIGITS - 1), down[-1]) if is_padded else _merged(down, _ROW_DIGITS)
        is_straight = along_k[-1].base == length and along_k[-1].y == along_k[-1].x == 0
        real_rows = real_rows if is_padded else by_rows[-1].base
        return cls(by_rows, along_k, real_rows, n_bytes, *box.spot(start), box, length, 0, is_straight)

    def matrix(self, x: Geometry, rows: int) -> Geometry:
        """Return a matrix of rows by k for each group of `x`, whose strides are those of the nearest neighbours."""
        strides = x.strides[0], self.rows[-1].bytes, self.k[-1].bytes
        return x._replace(shape=(x.shape[0], rows, self.length), strides=strides)


class TapAxis(NamedTuple):
    """Tap t reads the packed pixel that lies (t % period) * phase_rows + (t // period) * shift rows further on."""

    taps: Digit = Digit()
    period: Digit = Digit()
    phase_rows: int = 0
    shift: int = 0


TapAxes = Annotated[tuple[TapAxis, ...], AXES]


class Taps(NamedTuple):
    """Where a window's taps lie when each pixel is packed once, so that each tap is a packed row."""

    count: int = 1  # type: ignore[assignment]
    steps: Digit = Digit()  # of the main loop, for one tap
    axes: TapAxes = (TapAxis(),) * AXES
    first_row: int = 0  # that tap 0 of window 0 reads
    pixel_rows: int = 0  # that are packed, for each matrix
    pixel_scans: int = 0  # workspace offset of their scans
    factors: int = 0  # workspace offset of [matrix][tap][padded row]: from a pixel's scale to its window's
    padded_channels: Digit = Digit()
    channels: int = 0
    tap_step: int = 0  # along the k of whole windows, as is the next
    channel_step: int = 0


class Segments(NamedTuple):
    """How A is read by lanes: its rows are the same packed images for each window, further on by `Taps.axes`."""

    rows: int = 0  # that are copied together, or 0 if A is not packed by lanes
    images: Digit = Digit()  # with their padding
    continues: bool = False  # whether the sums add to those that an earlier chunk left in the planes


class Windows(NamedTuple):
    a: Gather
    b: Gather
    out: Gather  # whose k runs along the columns. An entry that lies outside is dropped.
    wanted: Box  # the rows of `out` that are not between two rows of an image, when counted from spot 0
    columns: Annotated[tuple[Digit, ...], 2]  # the first of these last two digits of a column is its channel
    skips_padding: bool  # whether a spot of `a` outside the image has no term, rather than a zero
    taps: Taps = Taps()
    segments: Segments = Segments()


def _pixel_walks(x: Geometry, counts: Sequence[int], steps: Sequence[int]) -> list[Walk]:
    axes = zip(counts, steps, x.strides[2:-1], range(-len(counts), 0), strict=True)
    return [Walk(count, step * stride, axis, step) for count, step, stride, axis in axes]


def _of_images(problem: Convolution, rows: Sequence[Walk], k: Sequence[Walk], real_rows: int = 0) -> Gather:
    start = tuple(-slide.before for slide in problem.slides)
    return Gather.of(rows, k, problem.inputs, start, problem.a.offset((0, 0, *start, 0)), real_rows)


def of_pixels(problem: Convolution, phases: Shape, grid: Shape) -> Gather:
    """Return the gather of the images, with a row for each phase, each image and each place on the grid."""
    x, (strides, dilations, _) = problem.a, zip(*problem.slides, strict=True)
    rows = [*_pixel_walks(x, phases, dilations), Walk(x.shape[1], x.strides[1]), *_pixel_walks(x, grid, strides)]
    return _of_images(problem, rows, [Walk(x.shape[-1], x.strides[-1])])


def of_results(x: Geometry, grid: Shape) -> Gather:
    """Return the gather of an array with the axes of a convolution's result, which fills a corner of the grid."""
    rows = [Walk(x.shape[1], x.strides[1]), *_pixel_walks(x, grid, [1] * len(grid))]
    return Gather.of(rows, [Walk(x.shape[-1], x.strides[-1])], x.shape[2:-1])


def is_channels_last(images: Geometry) -> bool:
    return abs(images.strides[-1]) < abs(images.strides[-2])


def _channels(problem: Convolution) -> int:
    """Return the number of channels in one phase of the result."""
    return problem.n // math.prod(group.count for group in problem.phase_groups)


def _columns(problem: Convolution, x: Geometry, phases: list[Walk]) -> list[Walk]:
    """Return the walk over the columns of the filters or the result, in the result's order in memory."""
    channels = Walk(_channels(problem), x.strides[-1])
    return [*phases, channels] if is_channels_last(problem.out) else [channels, *phases]


def _filters(problem: Convolution) -> list[Walk]:
    return _columns(problem, problem.b, [Walk(group.count, group.tap_bytes) for group in problem.phase_groups])


def of_padded_filters(problem: Convolution, channels: int) -> Gather:
    """Return the gather of the filters, tap by tap, with each tap padded to this many channels."""
    (*_, real, _), (_, *steps, channel, _) = problem.b.shape, problem.b.strides
    k = [*map(Walk, problem.taps, steps), Walk(channels, channel, pixels=int(channels > real))]
    return Gather.of(_filters(problem), k, (real,))


def along_k(problem: Convolution, taps: Sequence[Walk], channels: Walk) -> list[Walk]:
    """The order of a whole window, which is the images' in memory."""
    return [*taps, channels] if is_channels_last(problem.a) else [channels, *taps]


def of_convolution(problem: Convolution, grid: Shape, images_last: int = 0) -> Windows:
    """Return the gathers of whole windows. A grid larger than the result has rows to drop.

    With `images_last`, the rows run over that many images fastest, of which any past the real ones are padding.
    """
    x, weight, out, phase_groups = problem.a, problem.b, problem.out, problem.phase_groups
    strides, dilations, _ = zip(*problem.slides, strict=True)
    real = x.shape[1] if images_last else 0

    def rows(array: Geometry, pixels: list[Walk]) -> list[Walk]:
        images = Walk(images_last or array.shape[1], array.strides[1])
        return [*pixels, images] if images_last else [images, *pixels]

    in_image = along_k(problem, _pixel_walks(x, problem.taps, dilations), Walk(x.shape[-1], x.strides[-1]))
    *taps, channels = map(Walk, weight.shape[1:-1], weight.strides[1:-1])
    places, sides, start = _pixel_walks(out, grid, [1] * len(grid)), problem.outputs, (0,) * len(grid)
    if phase_groups:
        places = [walk._replace(pixels=group.stride) for walk, group in zip(places, phase_groups, strict=True)]
        sides, start = tuple(group.size for group in phase_groups), tuple(group.first for group in phase_groups)
    phases = [
        Walk(group.count, group.entry_bytes, axis, group.step)
        for axis, group in enumerate(phase_groups, -len(phase_groups))
    ]
    results = Gather.of(rows(out, places), _columns(problem, out, phases), sides, start, real_rows=real)
    within = 1 if is_channels_last(out) else problem.n // _channels(problem)
    return Windows(
        _of_images(problem, rows(x, _pixel_walks(x, grid, strides)), in_image, real),
        Gather.of(_filters(problem), along_k(problem, taps, channels)),
        results,
        results.box.resized(tuple((n - 1) * walk.pixels + 1 for n, walk in zip(problem.outputs, places, strict=True))),
        (Digit.of(_channels(problem)), Digit.of(within)),
        problem.skips_padding,
    )

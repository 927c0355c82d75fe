"""A convolution's arrays as matrices. `kernels/convolution/gather.cuh` reads these structs.

A row's index, and an index along k, are each a few digits. Every digit moves a spot in memory and in an image, and a
spot outside the image stands for zero. That covers padding, strides, dilation and any layout.
"""

import math
from collections.abc import Sequence
from typing import Annotated, NamedTuple

from ape.arrays import Geometry
from ape.problem import Convolution, Shape

_ROW_DIGITS, _K_DIGITS = 5, 3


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


def _merged(digits: Sequence[Digit], count: int) -> tuple[Digit, ...]:
    """The same walk in as few digits as possible, after enough idle ones to make `count`."""
    merged: list[Digit] = []
    for digit in (digit for digit in digits if digit.base > 1):
        if merged and merged[-1].step == tuple(digit.base * step for step in digit.step):
            digit = Digit.of(merged.pop().base * digit.base, *digit.step)
        merged.append(digit)
    return (*[Digit()] * (count - len(merged)), *merged)


class Gather(NamedTuple):
    rows: Annotated[tuple[Digit, ...], _ROW_DIGITS]  # the most significant first
    k: Annotated[tuple[Digit, ...], _K_DIGITS]
    bytes: int  # these three are the spot of row 0 at k = 0
    y: int
    x: int
    height: int
    width: int
    length: int  # of a row
    lines: int  # that a packed row takes
    is_straight: bool  # whether a row stays on one pixel, and its values are evenly spaced

    @classmethod
    def of(cls, rows: Sequence[Digit], k: Sequence[Digit], start: Digit, sides: Shape) -> "Gather":
        """`start` is the one step that leads to row 0."""
        along_k, length = _merged(k, _K_DIGITS), math.prod(digit.base for digit in k)
        is_straight = along_k[-1].base == length and along_k[-1].y == along_k[-1].x == 0
        return cls(_merged(rows, _ROW_DIGITS), along_k, *start.step, sides[0], sides[1], length, 0, is_straight)

    def matrix(self, x: Geometry, rows: int) -> Geometry:
        """For each group of `x`, a matrix of rows by k, whose strides are those of the nearest neighbours."""
        strides = x.strides[0], self.rows[-1].bytes, self.k[-1].bytes
        return x._replace(shape=(x.shape[0], rows, self.length), strides=strides)


class TapAxis(NamedTuple):
    """Tap t reads the packed pixel that lies (t % period) * phase_rows + (t // period) * shift rows further on."""

    period: Digit = Digit()
    phase_rows: int = 0
    shift: int = 0


class Taps(NamedTuple):
    """When each pixel is packed once, a window is several packed rows: one for each tap."""

    count: int = 1  # type: ignore[assignment]
    across: Digit = Digit()
    steps: Digit = Digit()  # of the main loop, for one tap
    axes: Annotated[tuple[TapAxis, ...], 2] = (TapAxis(), TapAxis())
    pixel_rows: int = 0  # that are packed, for each matrix
    pixel_scans: int = 0  # workspace offset of their scans
    factors: int = 0  # workspace offset of [matrix][tap][padded row]: from a pixel's scale to its window's
    padded_channels: Digit = Digit()
    channels: int = 0
    tap_step: int = 0  # along the k of whole windows, as is the next
    channel_step: int = 0


class Windows(NamedTuple):
    a: Gather
    b: Gather
    out: Gather  # by rows alone. Those outside it lie between two rows of an image, and are dropped.
    taps: Taps = Taps()


def _pixel_digits(x: Geometry, counts: Sequence[int], steps: Sequence[int]) -> list[Digit]:
    down, across = steps
    return [Digit.of(counts[0], down * x.strides[2], y=down), Digit.of(counts[1], across * x.strides[3], x=across)]


def _places(x: Geometry, grid: Shape, steps: Sequence[int], images_last: bool = False) -> list[Digit]:
    images, pixels = Digit.of(x.shape[1], x.strides[1]), _pixel_digits(x, grid, steps)
    return [*pixels, images] if images_last else [images, *pixels]


def _of_images(problem: Convolution, rows: Sequence[Digit], k: Sequence[Digit]) -> Gather:
    x, (top, left) = problem.a, (slide.before for slide in problem.slides)
    return Gather.of(rows, k, Digit.of(1, -x.offset((0, 0, top, left, 0)), -top, -left), x.shape[2:4])


def of_pixels(problem: Convolution, phases: Shape, grid: Shape) -> Gather:
    """One row for each phase, each image and each place on the grid."""
    x, (strides, dilations, _) = problem.a, zip(*problem.slides, strict=True)
    rows = [*_pixel_digits(x, phases, dilations), *_places(x, grid, strides)]
    return _of_images(problem, rows, [Digit.of(x.shape[4], x.strides[4])])


def of_padded_filters(problem: Convolution, channels: int) -> Gather:
    """Tap by tap, each padded to this many channels."""
    _, *sides, real, n = problem.b.shape
    _, *steps, channel, column = problem.b.strides
    k = [*map(Digit.of, sides, steps), Digit.of(channels, channel, x=channels > real)]
    return Gather.of([Digit.of(n, column)], k, Digit(), (1, real))


def is_channels_last(images: Geometry) -> bool:
    return abs(images.strides[4]) < abs(images.strides[3])


def of_convolution(problem: Convolution, grid: Shape, images_last: bool) -> Windows:
    """Whole windows, with k in the images' order in memory. A grid larger than the result has rows to drop."""
    x, weight, out = problem.a, problem.b, problem.out
    strides, dilations, _ = zip(*problem.slides, strict=True)
    in_image = [*_pixel_digits(x, problem.taps, dilations), Digit.of(x.shape[4], x.strides[4])]
    in_filter = list(map(Digit.of, weight.shape[1:4], weight.strides[1:4]))
    order = (0, 1, 2) if is_channels_last(x) else (2, 0, 1)
    return Windows(
        _of_images(problem, _places(x, grid, strides, images_last), [in_image[axis] for axis in order]),
        Gather.of([Digit.of(problem.n, weight.strides[4])], [in_filter[axis] for axis in order], Digit(), (1, 1)),
        Gather.of(_places(out, grid, (1, 1), images_last), [], Digit(), out.shape[2:4]),
    )

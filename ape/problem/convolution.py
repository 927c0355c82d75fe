"""A convolution, as a product whose A has one window of an image in each row."""

import itertools
import math
import operator
from abc import abstractmethod
from bisect import bisect_left
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from ape.arrays import Geometry
from ape.problem.base import Problem, Shape
from ape.problem.product import Product


class Slide(NamedTuple):
    """How the window moves along one axis: tap t of output o reads input o * stride + t * dilation - before."""

    stride: int
    dilation: int
    before: int

    def span(self, outputs: int, taps: int) -> int:
        """How much of the padded input this many outputs cover."""
        return (outputs - 1) * self.stride + (taps - 1) * self.dilation + 1

    def reads_padding(self, outputs: int, taps: int, inputs: int) -> bool:
        return self.before > 0 or self.span(outputs, taps) - self.before > inputs

    def cropped(self, first: int, outputs: int, taps: int, inputs: int) -> tuple[int, int, "Slide"]:
        """The first input that some outputs read, the number of inputs, and the slide over those."""
        low, span = first * self.stride - self.before, self.span(outputs, taps)
        start, stop = max(low, 0), min(low + span, inputs)
        if start >= stop:  # they see only padding, so any one pixel just out of reach will do
            return 0, 1, self._replace(before=-1)
        return start, stop - start, self._replace(before=start - low)


class PhaseGroup(NamedTuple):
    """Several phases of a transposed convolution along one axis, which read the same windows through other taps.

    Phase r of output o is entry first + o * stride + r * step of the result, and is dropped unless that is in `size`.
    """

    count: int  # type: ignore[assignment]
    first: int
    stride: int
    step: int
    size: int
    tap_bytes: int  # these two lead from one phase to the next, in `b` and in `out`
    entry_bytes: int


@dataclass(frozen=True, kw_only=True)
class Sliding(Problem):
    """One product for each group, over one to three spatial axes.

    a       (group, image, *pixel, input channel)
    b       (group, *tap, input channel, output channel)
    out, c  (group, image, *pixel, output channel), where `c` is the bias, and varies only by group and channel
    """

    slides: tuple[Slide, ...]

    @property
    def batch(self) -> Shape:
        return self.out.shape[:1]

    @property
    def inputs(self) -> Shape:
        return self.a.shape[2:-1]

    @property
    def taps(self) -> Shape:
        return self.b.shape[1:-2]

    @property
    def outputs(self) -> Shape:
        return self.out.shape[2:-1]

    @abstractmethod
    def _cropped(self, axis: int, first: int, outputs: int) -> tuple[int, int, Slide]:
        """Return what `Slide.cropped` does, for one spatial axis of this problem."""

    def part(self, origin: Shape, shape: Shape) -> tuple[Self, int, int]:
        axes = map(self._cropped, itertools.count(), origin[2:-1], shape[2:-1])
        starts, lengths, slides = zip(*axes, strict=True)
        a = self.a._replace(shape=(*shape[:2], *lengths, self.a.shape[-1]))
        b = self.b._replace(shape=(shape[0], *self.b.shape[1:-1], shape[-1]))
        part = replace(self.mapped(lambda x: x._replace(shape=shape)), a=a, b=b, slides=slides)
        in_b = origin[0] * b.strides[0] + origin[-1] * b.strides[-1]
        return part, self.a.offset((*origin[:2], *starts, 0)), in_b

    def runs(self, axis: int, side: int) -> list[range]:
        if not 2 <= axis < 2 + len(self.slides):
            return super().runs(axis, side)
        near, runs = self._near(axis - 2, side), []
        for run in super().runs(axis, side):
            low, high = bisect_left(run, near.start), bisect_left(run, near.stop)
            runs.append(run[:low])
            for _, alike in itertools.groupby(run[low:high], lambda first: self._cropped(axis - 2, first, side)[1:]):
                starts = list(alike)
                runs.append(range(starts[0], starts[-1] + 1, side))
            runs.append(run[high:])
        return [run for run in runs if run]

    def _near(self, axis: int, side: int) -> range:
        """Return where the parts of this side start that may read a pixel. All others read only padding."""
        return range(self.outputs[axis])


@dataclass(frozen=True, kw_only=True)
class Convolution(Sliding):
    """A plain convolution: each entry of `out` is one window times one filter. Outside an image all is zero."""

    # With these, the last axis of `b`, `c` and `out` counts the channels of all phases, and has the channels' stride.
    phase_groups: tuple[PhaseGroup, ...] = ()
    # Whether some windows reach outside the image and have no term there, as in a stage of a transposed convolution.
    # A zero in its place would make NaN of an infinite weight.
    skips_padding: bool = False

    @property
    def kind(self) -> str:
        return "convolution" if self.k else "scaling"

    @property
    def m(self) -> int:
        return math.prod(self.out.shape[1:-1])

    @property
    def k(self) -> int:
        return math.prod(self.b.shape[1:-1])

    @property
    def has_long_filters(self) -> bool:
        """Whether a filter has more taps than an image has windows, as in the gradient of a weight."""
        return math.prod(self.taps) > math.prod(self.outputs)

    def as_products(self) -> Product | None:
        """Return the convolution as a batch of plain products, if no window reads padding and strides allow."""
        spans = map(Slide.span, self.slides, self.outputs, self.taps)
        if self.phase_groups or any(x.before for x in self.slides) or any(map(operator.gt, spans, self.inputs)):
            return None
        if max(self.taps) == 1:
            return self._of_pixels()
        return self._of_one_window() if max(self.outputs) == 1 else None

    def _of_pixels(self) -> Product | None:
        """One product for each image."""
        a = _resampled(self.a, self.outputs, [slide.stride for slide in self.slides])
        pixels = range(2, 2 + len(self.slides))
        if not ((rows := a.merged(pixels)) and (out := self.out.merged(pixels))):
            return None
        b = self.b._replace(shape=(*a.shape[:2], self.k, self.n), strides=(self.b.strides[0], 0, *self.b.strides[-2:]))
        return Product(rows, b, self.c and self.c.merged(pixels), out, self.algo, override=self.override)

    def _of_one_window(self) -> Product | None:
        """One product over all channels and taps, or else the sum of one for each input channel."""
        last = len(self.a.shape) - 1
        window = _resampled(self.a, self.taps, [slide.dilation for slide in self.slides])
        a, b = window.permuted((0, 1, last, *range(2, last))), self.b.permuted((0, last, last - 1, *range(1, last - 1)))
        rows, columns, summands = a.merged(range(2, last + 1)), b.merged(range(2, last + 1)), 1
        if not (rows and columns):
            a, b = (x.permuted((2, 0, 1, *range(3, last + 1))) for x in (a, b))
            rows, columns, summands = a.merged(range(3, last + 1)), b.merged(range(3, last + 1)), a.shape[0]
        if not (rows and columns):
            return None

        def repeated(x: Geometry) -> Geometry:
            strides = (0, *x.strides[:2], x.strides[-1])[-len(rows.shape) :]
            return x._replace(shape=(*rows.shape[:-1], self.n), strides=strides)

        arrays = rows, columns.transposed(), self.c and repeated(self.c), repeated(self.out)
        return Product(*arrays, self.algo, override=self.override, summands=summands)

    def _cropped(self, axis: int, first: int, outputs: int) -> tuple[int, int, Slide]:
        return self.slides[axis].cropped(first, outputs, self.taps[axis], self.inputs[axis])

    def _near(self, axis: int, side: int) -> range:
        slide = self.slides[axis]
        low = (slide.before - slide.span(side, self.taps[axis])) // slide.stride
        return range(low, (self.inputs[axis] + slide.before) // slide.stride + side + 1)


def _resampled(images: Geometry, counts: Shape, steps: list[int]) -> Geometry:
    """Return a view of the images with these many pixels along each axis, this far apart."""
    (*batch, channels), strides = (*images.shape[:2], images.shape[-1]), images.strides
    apart = map(operator.mul, strides[2:-1], steps)
    return images._replace(shape=(*batch, *counts, channels), strides=(*strides[:2], *apart, strides[-1]))

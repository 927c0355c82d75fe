"""A convolution, as a product whose A has one window of an image in each row."""

import math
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

    def cropped(self, first: int, outputs: int, taps: int, inputs: int) -> tuple[int, int, "Slide"]:
        """The first input that some outputs read, the number of inputs, and the slide over those."""
        low, span = first * self.stride - self.before, self.span(outputs, taps)
        start, stop = max(low, 0), min(low + span, inputs)
        if start >= stop:  # they see only padding, so any one pixel just out of reach will do
            return 0, 1, self._replace(before=-1)
        return start, stop - start, self._replace(before=start - low)


@dataclass(frozen=True, kw_only=True)
class Convolution(Problem):
    """One product for each group. Whatever lies outside an image is zero.

    a       (group, image, y, x, input channel)
    b       (group, tap along y, tap along x, input channel, output channel)
    out, c  (group, image, y, x, output channel), where `c` is the bias, and varies only by group and channel
    """

    slides: tuple[Slide, Slide]  # along y and x

    @property
    def kind(self) -> str:
        return "convolution" if self.k else "scaling"

    @property
    def m(self) -> int:
        return math.prod(self.out.shape[1:4])

    @property
    def k(self) -> int:
        return math.prod(self.b.shape[1:4])

    @property
    def batch(self) -> Shape:
        return self.out.shape[:1]

    @property
    def taps(self) -> Shape:
        return self.b.shape[1:3]

    def pointwise(self) -> Product | None:
        """The same as a batch of plain products, if each window is one pixel and an image's lie evenly apart."""
        lengths = zip(self.slides, self.a.shape[2:4], self.out.shape[2:4], strict=True)
        if self.taps != (1, 1) or any(slide.before or slide.span(n, 1) > inputs for slide, inputs, n in lengths):
            return None
        group, image, y, x, channel = self.a.strides
        steps = group, image, y * self.slides[0].stride, x * self.slides[1].stride, channel
        a = self.a._replace(shape=(*self.out.shape[:4], self.k), strides=steps)
        if any(z.strides[2] != z.shape[3] * z.strides[3] for z in (a, self.out)):
            return None

        def by_pixels(z: Geometry) -> Geometry:
            shape = (*z.shape[:2], z.shape[2] * z.shape[3], z.shape[4])
            return z._replace(shape=shape, strides=(*z.strides[:2], *z.strides[3:]))

        b = self.b._replace(shape=(*a.shape[:2], self.k, self.n), strides=(self.b.strides[0], 0, *self.b.strides[3:]))
        c = self.c and by_pixels(self.c)
        return Product(by_pixels(a), b, c, by_pixels(self.out), self.algo, override=self.override)

    def part(self, origin: Shape, shape: Shape) -> tuple[Self, int, int]:
        axes = map(Slide.cropped, self.slides, origin[2:4], shape[2:4], self.taps, self.a.shape[2:4])
        starts, lengths, slides = zip(*axes, strict=True)
        a = self.a._replace(shape=(*shape[:2], *lengths, self.a.shape[-1]))
        b = self.b._replace(shape=(shape[0], *self.b.shape[1:4], shape[-1]))
        part = replace(self.mapped(lambda x: x._replace(shape=shape)), a=a, b=b, slides=slides)
        return part, self.a.offset((*origin[:2], *starts, 0)), self.b.offset((origin[0], 0, 0, 0, origin[-1]))

    def distinct_starts(self, axis: int, side: int) -> set[int]:
        starts = super().distinct_starts(axis, side)
        if axis not in (2, 3):
            return starts
        slide, taps, inputs = self.slides[axis - 2], self.taps[axis - 2], self.a.shape[axis]
        low = (slide.before - slide.span(side, taps)) // slide.stride // side * side
        near = range(max(low, 0), min((inputs + slide.before) // slide.stride + side + 1, max(starts)), side)
        return starts | set({slide.cropped(first, side, taps, inputs)[1:]: first for first in near}.values())

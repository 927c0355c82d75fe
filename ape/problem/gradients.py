"""A convolution's two gradients, as convolutions of other views of its arrays. Nothing is copied."""

import itertools
import math
from dataclasses import dataclass, replace
from typing import NamedTuple

from ape.arrays import Geometry, ceil_div
from ape.problem.base import Phase, Problem
from ape.problem.convolution import Convolution, Slide
from ape.problem.product import Product


def weight_gradient(forward: Convolution) -> Convolution:
    """The result's gradient slides over the images, with the batch as channels. Stride and dilation change places."""
    slides = tuple(Slide(x.dilation, x.stride, x.before) for x in forward.slides)
    a, b = forward.a.permuted((0, 4, 2, 3, 1)), forward.out.permuted((0, 2, 3, 1, 4))
    return replace(forward, a=a, b=b, out=forward.b.permuted((0, 3, 1, 2, 4)), slides=(slides[0], slides[1]))


def input_gradient(forward: Convolution) -> "Transposed":
    arrays = forward.out, forward.b.transposed(), None, forward.a
    return Transposed(*arrays, forward.algo, forward.engine, forward.override, slides=forward.slides)


class _AxisPhase(NamedTuple):
    first_entry: int
    last_tap: int
    period: int  # of the taps that meet these entries
    slide: Slide


def _axis_phases(slide: Slide, entries: int, taps: int) -> list[_AxisPhase]:
    """Those that any tap meets."""
    common = math.gcd(slide.stride, slide.dilation)
    period, phases = slide.stride // common, []
    for tap in range(max(taps - period, 0), taps):
        shift, entry = divmod(tap * slide.dilation - slide.before, slide.stride)
        if entry < entries:
            phases.append(_AxisPhase(entry, tap, period, Slide(1, slide.dilation // common, shift)))
    return phases


def _sliced(x: Geometry, axis: int, start: int, step: int) -> Geometry:
    """From `start` to the end that `step` leads to. The caller moves the address."""
    shape, strides = list(x.shape), list(x.strides)
    shape[axis] = ceil_div(shape[axis] - start if step > 0 else start + 1, abs(step))
    strides[axis] *= step if shape[axis] > 1 else 1
    return x._replace(shape=tuple(shape), strides=tuple(strides))


@dataclass(frozen=True, kw_only=True)
class Transposed(Convolution):
    """The gradient of the convolution that has these `slides`, for its images. `out` has no gaps.

    Entries a stride apart meet the same taps, so each such phase is a plain convolution with those taps reversed.
    """

    def phases(self) -> list[Phase]:
        rows, columns = map(_axis_phases, self.slides, self.out.shape[2:4], self.taps)
        phases = [self._phase(row, column) for row, column in itertools.product(rows, columns)]
        is_covered = phases and sum(x.problem.out.size for x in phases) == self.out.size
        return phases if is_covered else [Phase(self._zeros()), *phases]

    def _phase(self, row: _AxisPhase, column: _AxisPhase) -> Phase:
        b, out = self.b, self.out
        for axis, phase in enumerate((row, column)):
            b = _sliced(b, 1 + axis, phase.last_tap, -phase.period)
            out = _sliced(out, 2 + axis, phase.first_entry, self.slides[axis].stride)
        options = self.algo, self.engine, self.override
        problem = Convolution(
            self.a, b, None, out, *options, counts_host=self.counts_host, slides=(row.slide, column.slide)
        )
        taps, entries = (0, row.last_tap, column.last_tap, 0, 0), (0, 0, row.first_entry, column.first_entry, 0)
        return Phase(problem, self.b.offset(taps), self.out.offset(entries))

    def _zeros(self) -> Problem:
        size = self.out.size
        a, b, out = (Geometry.dense(shape, self.dtype, self.device) for shape in ((1, 0), (0, size), (1, size)))
        return Product(a, b, None, out, self.algo, self.engine)

"""A transposed convolution, and the plain ones that make it up.

Entries a stride apart meet the same taps, so each such phase is a plain convolution with those taps reversed. Phases
with equally many taps read the same windows, so they make one convolution, with the channels of them all. Its
windows may reach outside the image, where the operation has no terms: see `Convolution.skips_padding`.

With a stride of 2, a 2 x 2 or 4 x 4 filter makes one convolution, and a 3 x 3 filter makes four. If the dilation does
not divide the stride, each phase runs by itself.
"""

import itertools
import math
from dataclasses import dataclass
from typing import NamedTuple

from ape.arrays import ceil_div
from ape.problem.convolution import Convolution, PhaseGroup, Slide, Sliding


class Phases(NamedTuple):
    """The phases of one axis that read the same windows. Phase r has these taps plus r, and entries plus r * step."""

    count: int  # type: ignore[assignment]
    taps: range  # in the order of a window's pixels
    entries: range  # one for each window. The first and the last may lie outside the result.
    step: int
    slide: Slide


class Stage(NamedTuple):
    """One of the plain convolutions, and how many bytes further on its `b` and its `out` start."""

    problem: Convolution
    b: int
    out: int
    phases: tuple[Phases, ...]


def _period(slide: Slide) -> int:
    """Return the distance between taps that meet the same entries."""
    return slide.stride // math.gcd(slide.stride, slide.dilation)


def _axis_phases(slide: Slide, size: int, taps: int) -> list[Phases]:
    """Return the phases of one axis that any tap meets, with the most taps first."""
    (stride, dilation, before), period = slide, _period(slide)
    shift, count = dilation * period // stride, min(period, taps)

    def phases(first: int, stop: int, sharing: range) -> Phases:
        """Return phases `first` to `stop`, with the windows that any of the `sharing` phases needs."""
        low = ceil_div(before - sharing[-1] * dilation, stride)
        high = (size - 1 + before - sharing[0] * dilation) // stride
        own, start = range(first, taps, period)[::-1], first * dilation - before
        entries = range(start + low * stride, start + (high + 1) * stride, stride)
        return Phases(stop - first, own, entries, dilation, Slide(1, shift, (len(own) - 1) * shift - low))

    if stride % dilation:  # the phases would lie more than a stride apart, and need other windows
        found = [phases(r, r + 1, range(r, r + 1)) for r in range(count)]
    else:
        longer = (taps - 1) % period + 1
        found = [phases(0, longer, range(count)), phases(longer, count, range(count))]
    return [x for x in found if x.count and x.entries]


@dataclass(frozen=True, kw_only=True)
class Transposed(Sliding):
    """Tap t of input i adds to entry i * stride + t * dilation - before. That is also a convolution's gradient."""

    @property
    def kind(self) -> str:
        return "transposed" if self.k else "scaling"

    @property
    def m(self) -> int:
        """The most windows that a stage can have."""
        sides = (ceil_div(size - 1, x.stride) + 1 for size, x in zip(self.outputs, self.slides, strict=True))
        return self.out.shape[1] * math.prod(sides)

    @property
    def k(self) -> int:
        """The most terms of any entry."""
        return self.a.shape[-1] * math.prod(map(ceil_div, self.taps, map(_period, self.slides)))

    @property
    def has_gaps(self) -> bool:
        """Whether some entries may meet no tap, so that no stage writes them."""
        return any(min(_period(x), taps) < x.stride for x, taps in zip(self.slides, self.taps, strict=True))

    @property
    def shares_windows(self) -> bool:
        """Whether each stage's windows are the ends of those of the first."""
        return all(
            x.stride % x.dilation == 0 or min(_period(x), n) == 1 for x, n in zip(self.slides, self.taps, strict=True)
        )

    def stages(self) -> list[Stage]:
        return [*map(self._stage, itertools.product(*map(_axis_phases, self.slides, self.outputs, self.taps)))]

    def _stage(self, phases: tuple[Phases, ...]) -> Stage:
        b, out, n = self.b, self.out, self.n * math.prod(x.count for x in phases)
        axes = list(zip(phases, self.outputs, b.strides[1:-2], out.strides[2:-1], strict=True))
        phase_groups = [
            PhaseGroup(x.count, x.entries[0], x.entries.step, x.step, size, tap, x.step * entry)
            for x, size, tap, entry in axes
        ]
        is_plain = n == self.n and all(x.entries[0] >= 0 and x.entries[-1] < size for x, size, _, _ in axes)

        def apart(indices: range, stride: int) -> int:
            return stride * indices.step if len(indices) > 1 else stride

        filters = b._replace(
            shape=(b.shape[0], *(len(x.taps) for x in phases), b.shape[-2], n),
            strides=(b.strides[0], *(apart(x.taps, tap) for x, _, tap, _ in axes), *b.strides[-2:]),
        )
        result = out._replace(
            shape=(*out.shape[:2], *(len(x.entries) for x in phases), n),
            strides=(*out.strides[:2], *(apart(x.entries, entry) for x, _, _, entry in axes), out.strides[-1]),
        )
        arrays = self.a, filters, self.c._replace(shape=result.shape) if self.c else None, result
        common = *arrays, self.algo, self.engine, self.override, self.low_workspace, self.counts_host
        slides = tuple(x.slide for x in phases)
        skips = any(map(Slide.reads_padding, slides, result.shape[2:-1], filters.shape[1:-2], self.inputs))
        groups = () if is_plain else tuple(phase_groups)
        problem = Convolution(*common, slides=slides, phase_groups=groups, skips_padding=skips)
        in_b, in_out = (0, *(x.taps[0] for x in phases), 0, 0), (0, 0, *(x.entries[0] for x in phases), 0)
        return Stage(problem, b.offset(in_b), out.offset(in_out), phases)

    def _cropped(self, axis: int, first: int, outputs: int) -> tuple[int, int, Slide]:
        slide = self.slides[axis]
        stride, before = slide.stride, slide.before + first
        start = max(ceil_div(before - (self.taps[axis] - 1) * slide.dilation, stride), 0)
        stop = min((outputs - 1 + before) // stride + 1, self.inputs[axis])
        if start >= stop:  # no input reaches them, so any one pixel just out of reach will do, in the same phase
            return 0, 1, slide._replace(before=before % stride - ceil_div(outputs + stride - 1, stride) * stride)
        return start, stop - start, slide._replace(before=before - start * stride)

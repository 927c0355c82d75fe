"""The grid on which a convolution's pixels are packed, so that each tap lies a fixed distance from its window.

The images lie one after another, with zeros between their rows, and a stride deals their pixels into several phases.
"""

import math
from typing import NamedTuple

from ape.arrays import ceil_div
from ape.cuda.lower.convolution.gather import AXES, Digit, TapAxis
from ape.problem import Convolution, Shape, Slide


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


class Grid(NamedTuple):
    images: int
    lengths: Shape
    phases: Shape
    shifts: Shape

    @classmethod
    def of(cls, problem: Convolution) -> "Grid":
        sides = map(_side, problem.slides, problem.taps, problem.inputs, problem.outputs)
        return cls(problem.out.shape[1], *zip(*sides, strict=True))

    @property
    def places(self) -> int:
        """The number of places in each phase."""
        return self.images * math.prod(self.lengths)

    def tap_axes(self, taps: Shape, phase_places: int) -> tuple[TapAxis, ...]:
        """Return where the taps lie, for phases that start these many places apart."""
        axes = [
            TapAxis(
                Digit.of(taps[i]),
                Digit.of(self.phases[i]),
                phase_places * math.prod(self.phases[i + 1 :]),
                self.shifts[i] * math.prod(self.lengths[i + 1 :]),
            )
            for i in range(len(taps))
        ]
        return (*[TapAxis()] * (AXES - len(axes)), *axes)

    def reach(self, taps: Shape) -> int:
        """The most places that a tap lies from its window, within its phase."""
        return sum((x.taps.base - 1) // x.period.base * x.shift for x in self.tap_axes(taps, 0))

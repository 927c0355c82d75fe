"""Convolutions to test, the ways to run them, and the contract entry by entry."""

from dataclasses import dataclass, replace

import numpy as np
from hypothesis import strategies as st

import ape
from ape.problem import Override
from tests.support import data
from tests.support.contract import assert_contract
from tests.support.targets import CUBLAS, HOPPER, NUMPY


def packed(form, **tiling):
    name = "-".join([form, *(f"{key}{value}".replace(" ", "") for key, value in tiling.items())])
    return replace(HOPPER, name=name, override=Override("packed", form=form, **tiling))


BY_WINDOWS, BY_PIXELS = packed("windows"), packed("pixels")
WIDE, THIN = (replace(HOPPER, name=x, engine=None, override=Override("native", form=x)) for x in ("wide", "thin"))
EMULATING = (NUMPY, CUBLAS, BY_WINDOWS, BY_PIXELS)
EVERY_WAY = (*EMULATING, WIDE, THIN)


@dataclass(frozen=True)
class Layer:
    images: int
    channels: int  # in each group, as are the outputs
    outputs: int
    sides: tuple
    taps: tuple = (3, 3)
    stride: tuple = (1, 1)
    padding: tuple = (1, 1)
    dilation: tuple = (1, 1)
    groups: int = 1

    @property
    def options(self):
        return {name: getattr(self, name) for name in ("stride", "padding", "dilation", "groups")}

    def operands(self, kind="normal"):
        """Images whose pixels are the rows of that kind of matrix, filters, and a bias."""
        pixels, n = self.images * self.sides[0] * self.sides[1], self.groups * self.outputs
        x, _ = data.operands(kind, pixels * self.groups, 1, self.channels)
        _, weight = data.operands(kind, 1, n * self.taps[0] * self.taps[1], self.channels)
        x = x.reshape(self.images, *self.sides, -1).transpose(0, 3, 1, 2)
        return x.copy(), weight.reshape(-1, n, *self.taps).swapaxes(0, 1).copy(), data.normal(n)

    def check(self, result, x, weight, bias=None, algo="auto"):
        padded = np.pad(x, [(0, 0), (0, 0), *((p, p) for p in self.padding)])
        spans = [(taps - 1) * step + 1 for taps, step in zip(self.taps, self.dilation, strict=True)]
        windows = np.lib.stride_tricks.sliding_window_view(padded, spans, axis=(2, 3))
        windows = windows[..., *(slice(None, None, step) for step in (*self.stride, *self.dilation))]
        assert result.shape == (len(x), len(weight), *windows.shape[2:4])
        rows = len(x) * windows.shape[2] * windows.shape[3]
        a = windows.transpose(0, 2, 3, 1, 4, 5).reshape(rows, self.groups, -1).swapaxes(0, 1)
        b = weight.reshape(self.groups, self.outputs, -1).mT
        entries = result.transpose(0, 2, 3, 1).reshape(rows, self.groups, -1).swapaxes(0, 1)
        assert_contract(entries, a, b, None if bias is None else bias.reshape(self.groups, 1, -1), algo=algo)

    def run(self, target, x, weight, bias=None, algo="auto"):
        """Convolve on a target, check the result, and return it."""
        result = target.run(ape.conv2d, x, weight, bias, algo=algo, **self.options)
        self.check(result, x, weight, bias, "native" if target.engine is None else algo)
        return result


def channels_last(x):
    return x.transpose(0, 2, 3, 1).copy().transpose(0, 3, 1, 2)


@st.composite
def layers(draw):
    def pair(low, high):
        return draw(st.tuples(st.integers(low, high), st.integers(low, high)))

    taps, stride, padding, dilation = pair(1, 5), pair(1, 4), pair(0, 4), pair(1, 3)
    least = [max((t - 1) * d + 1 - 2 * p, 1) for t, d, p in zip(taps, dilation, padding, strict=True)]
    sides = tuple(side + more for side, more in zip(least, pair(0, 12), strict=True))
    channels, outputs = (draw(st.sampled_from([1, 2, 3, 8, 17, 32, 40, 70])) for _ in range(2))
    return Layer(
        draw(st.integers(1, 3)), channels, outputs, sides, taps, stride, padding, dilation, draw(st.integers(1, 3))
    )

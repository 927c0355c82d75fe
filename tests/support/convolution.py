"""Convolutions to test, the ways to run them, and the contract entry by entry."""

import itertools
import math
from dataclasses import dataclass, replace

import numpy as np
import pytest
from hypothesis import strategies as st

import ape
from ape.problem import Override
from tests.support import data
from tests.support.contract import assert_contract
from tests.support.targets import CUBLAS, HOPPER, NUMPY


def packed(form, **tiling):
    name = "-".join([form, *(f"{key}{value}".replace(" ", "") for key, value in tiling.items())])
    return replace(HOPPER, name=name, override=Override("packed", form=form, **tiling))


BY_WINDOWS, BY_PIXELS, BY_LANES = packed("windows"), packed("pixels"), packed("lanes")
WIDE, THIN = (replace(HOPPER, name=x, engine=None, override=Override("native", form=x)) for x in ("wide", "thin"))
EMULATING = (NUMPY, CUBLAS, BY_WINDOWS, BY_PIXELS, BY_LANES)
EVERY_WAY = (*EMULATING, WIDE, THIN)


@dataclass(frozen=True)
class Layer:
    """An option that is an integer holds for every axis."""

    images: int
    channels: int  # in each group, as are the outputs
    outputs: int
    sides: tuple
    taps: tuple | int = 3
    stride: tuple | int = 1
    padding: tuple | int = 1
    dilation: tuple | int = 1
    groups: int = 1
    transposed: bool = False
    output_padding: tuple | int = 0

    def __post_init__(self):
        for name in ("taps", "stride", "padding", "dilation", "output_padding"):
            if isinstance(value := getattr(self, name), int):
                object.__setattr__(self, name, (value,) * len(self.sides))

    @property
    def options(self):
        names = ("stride", "padding", "dilation", *("transposed", "output_padding") * self.transposed, "groups")
        return {name: getattr(self, name) for name in names}

    @property
    def size(self):
        """Of the result."""
        lost = np.subtract(self.taps, 1) * self.dilation - np.multiply(self.padding, 2)
        steps = np.subtract(self.sides, 1)
        size = steps * self.stride + lost + self.output_padding if self.transposed else (steps - lost) // self.stride
        return tuple((size + 1).tolist())

    def operands(self, kind="normal"):
        """Images whose pixels are the rows of that kind of matrix, filters, and a bias."""
        pixels, n = self.images * math.prod(self.sides), self.groups * self.outputs
        x, _ = data.operands(kind, pixels * self.groups, 1, self.channels)
        _, weight = data.operands(kind, 1, n * math.prod(self.taps), self.channels)
        weight = weight.reshape(self.channels, self.groups, self.outputs, *self.taps).swapaxes(0, 1)
        weight = weight if self.transposed else weight.swapaxes(1, 2)
        x = np.moveaxis(x.reshape(self.images, *self.sides, -1), -1, 1)
        return x.copy(), weight.reshape(-1, *weight.shape[2:]).copy(), data.normal(n)

    @np.errstate(invalid="ignore")
    def by_definition(self, x, weight, bias=None):
        """In FP64, a tap at a time. A plain layer pads its images, and a transposed one crops its result."""
        x = x.astype(np.float64).reshape(len(x), self.groups, -1, *self.sides)
        weight = weight.reshape(self.groups, -1, *weight.shape[1:])
        if self.transposed:
            steps, room = self.sides, np.add(self.size, np.multiply(self.padding, 2))
        else:
            steps, room, x = self.size, self.size, np.pad(x, [(n, n) for n in (0, 0, 0, *self.padding)])
        y = np.zeros((len(x), self.groups, self.outputs, *room))
        for tap in np.ndindex(self.taps):
            axes = zip(np.multiply(tap, self.dilation), steps, self.stride, strict=True)
            met = (..., *(slice(first, first + (n - 1) * stride + 1, stride) for first, n, stride in axes))
            if self.transposed:
                y[met] += np.einsum("ngc...,gco->ngo...", x, weight[..., *tap])
            else:
                y += np.einsum("ngc...,goc->ngo...", x[met], weight[..., *tap])
        if self.transposed:
            y = y[..., *map(slice, self.padding, np.add(self.padding, self.size))]
        y = y.reshape(len(x), -1, *self.size)
        return y if bias is None else y + bias.reshape(-1, *[1] * len(self.sides))

    def _pixels(self, skips_padding):
        """For each axis, the pixel that each tap of each entry reads, and whether the entry has such a term at all."""
        for side, size, taps, stride, padding, dilation in zip(
            self.sides, self.size, self.taps, self.stride, self.padding, self.dilation, strict=True
        ):
            entry, tap = np.arange(size)[:, None], np.arange(taps) * dilation - padding
            pixel, rest = np.divmod(entry - tap, stride) if self.transposed else (entry * stride + tap, 0 * entry * tap)
            yield pixel, (rest == 0) & ((pixel >= 0) & (pixel < side) | (not skips_padding))

    def check(self, result, x, weight, bias=None, algo="auto"):
        """The entries that have the same taps are one product."""
        assert result.shape == (len(x), self.groups * self.outputs, *self.size)
        x = np.pad(x, [(0, 0), (0, 0), *[(0, 1)] * len(self.sides)])  # the last pixel stands for all padding
        weight = weight.reshape(self.groups, -1, *weight.shape[1:])
        weight = weight.swapaxes(1, 2) if self.transposed else weight
        skips_padding = self.transposed and not np.isfinite(weight).all()  # else zeros do as well, in fewer products
        kinds = [
            [
                (
                    np.flatnonzero((meets == own).all(1)),
                    np.flatnonzero(own),
                    np.where((pixel >= 0) & (pixel < side), pixel, side),
                )
                for own in np.unique(meets, axis=0)
            ]
            for (pixel, meets), side in zip(self._pixels(skips_padding), self.sides, strict=True)
        ]
        for axes in itertools.product(*kinds):
            windows, filters, entries = x, weight, result
            for axis, (own, taps, pixel) in reversed(list(enumerate(axes, 2))):
                windows = np.moveaxis(windows.take(pixel[np.ix_(own, taps)], axis), axis + 1, 1 + len(axes) + 1)
                filters, entries = filters.take(taps, axis + 1), entries.take(own, axis)
            rows, k = entries[:, 0].size, filters[0, 0].size
            a = np.moveaxis(windows, 1, 1 + len(axes)).reshape(rows, self.groups, k).swapaxes(0, 1)
            b = filters.reshape(self.groups, self.outputs, k).mT
            entries = np.moveaxis(entries, 1, -1).reshape(rows, self.groups, -1).swapaxes(0, 1)
            assert_contract(entries, a, b, None if bias is None else bias.reshape(self.groups, 1, -1), algo=algo)

    def run(self, target, x, weight, bias=None, algo="auto"):
        """Convolve on a target, check the result, and return it."""
        result = target.run(ape.conv, x, weight, bias, algo=algo, **self.options)
        self.check(result, x, weight, bias, "native" if target.engine is None else algo)
        return result

    def for_its_weight(self):
        """The layer that makes this one's weight gradient, from x and y with their first two axes swapped."""
        options = self.dilation, self.padding, self.stride, self.groups
        return Layer(self.channels, self.images, self.outputs, self.sides, self.size, *options)


FORMS = {
    "signal": Layer(3, 37, 45, (150,), taps=5, stride=2, padding=3),
    "volume": Layer(2, 11, 13, (5, 7, 6), stride=(1, 2, 1)),
    "doubling": Layer(2, 37, 19, (4, 5, 6), taps=2, stride=2, padding=0, transposed=True),
    "overlapping": Layer(3, 37, 21, (70,), taps=16, stride=8, padding=4, transposed=True),
    "gradient": Layer(3, 37, 45, (13, 11), stride=2, transposed=True, output_padding=(1, 0)),
    "gaps": Layer(2, 9, 7, (6, 7), taps=(1, 3), stride=(2, 5), dilation=(1, 2), groups=2, transposed=True),
}
in_every_form = pytest.mark.parametrize("layer", FORMS.values(), ids=FORMS)


def with_infinities(layer, counts, seed=0):
    """Images, filters and a bias of small integers, few of them 0, with these many infinities and NaNs in each."""
    random, integers = np.random.default_rng(seed), [0, *[-2, -1, 1, 3] * 8]
    arrays = (random.choice(integers, x.shape).astype(np.float32) for x in layer.operands())
    return [data.sprinkle(random, x, [np.inf, -np.inf, np.nan], n) for x, n in zip(arrays, counts, strict=True)]


def channels_last(x):
    return np.moveaxis(np.moveaxis(x, 1, -1).copy(), -1, 1)


def images_first(x):
    """As the gradient of a weight sees contiguous images."""
    return x.swapaxes(0, 1).copy().swapaxes(0, 1)


def images_last(x):
    """And channels-last ones."""
    return channels_last(x.swapaxes(0, 1)).swapaxes(0, 1)


@st.composite
def layers(draw, transposed=None):
    axes = draw(st.integers(1, 3))
    transposed = draw(st.booleans()) if transposed is None else transposed

    def each(low, high):
        return draw(st.tuples(*[st.integers(low, high)] * axes))

    taps, stride, padding, dilation = each(1, 8 - 2 * axes + axes // 2), each(1, 4), each(0, 4), each(1, 3)
    if draw(st.booleans()):
        dilation = (1,) * axes
    extra = [draw(st.integers(0, max(s, d) - 1)) * transposed for s, d in zip(stride, dilation, strict=True)]
    lost = np.subtract(taps, 1) * dilation - np.multiply(padding, 2)
    least = np.maximum(-((lost + extra) // stride) if transposed else lost, 0) + 1
    sides = tuple((least + each(0, (40, 12, 4)[axes - 1] // (1 + transposed))).tolist())
    channels, outputs = (draw(st.sampled_from([1, 2, 3, 8, 17, 32, 40, 70][: 10 - axes])) for _ in range(2))
    images, groups = (draw(st.integers(1, 3)) for _ in range(2))
    return Layer(images, channels, outputs, sides, taps, stride, padding, dilation, groups, transposed, tuple(extra))

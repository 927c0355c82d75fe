"""A convolution and its two gradients as ape's convolutions of views. Nothing here is differentiable.

Along each axis, entry i of the output y takes tap j of the weight from entry i * stride + j * dilation - padding of the
input x, which is zero outside its bounds. The sizes of all three are given, so padding has no far side.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from ape.api import shortcut
from ape.api.checks.images import Options
from ape.api.request import planned_convolution


class Axis(NamedTuple):
    stride: int
    padding: int  # negative to skip entries
    dilation: int


def output(
    x: Tensor, weight: Tensor, y: Tensor, bias: Tensor | None, axes: Sequence[Axis], groups: int, algo: str
) -> None:
    """Write y."""
    if y.numel() == 0 or weight.numel() == 0:  # the second is the weight's gradient for an empty batch
        y.zero_()
        return
    stride, padding, dilation = zip(*axes, strict=True)
    options = Options(stride, padding, dilation, groups, (y.shape[2], y.shape[3]))
    shortcut.run(planned_convolution, (x, weight, bias, y, None, None), (options, algo, None))


def input_gradient(
    y: Tensor, weight: Tensor, x: Tensor, bias: None, axes: Sequence[Axis], groups: int, algo: str
) -> None:
    """Write x. Entries a stride apart meet the same taps, so each such phase is a convolution of its own."""
    flipped = weight.unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1)
    if weight.shape[2:] != (1, 1):
        flipped = flipped.flip(2, 3)
    rows, columns = (_phases(axis, x.shape[index], weight.shape[index]) for index, axis in enumerate(axes, 2))
    if len(rows) * len(columns) < math.prod(min(axis.stride, x.shape[index]) for index, axis in enumerate(axes, 2)):
        x.zero_()
    for row, column in itertools.product(rows, columns):
        taps, entries = flipped[:, :, row.taps, column.taps], x[:, :, row.entries, column.entries]
        output(y, taps, entries, None, (row.axis, column.axis), groups, algo)


class _Phase(NamedTuple):
    entries: slice
    taps: slice  # of the flipped weight
    axis: Axis


def _phases(axis: Axis, length: int, n_taps: int) -> list[_Phase]:
    """List the phases that any tap meets."""
    stride, padding, dilation = axis
    common = math.gcd(stride, dilation)
    period, phases = stride // common, []
    for tap in range(min(period, n_taps)):
        shift, entry = divmod((n_taps - 1 - tap) * dilation - padding, stride)
        if entry < length:
            entries, taps = slice(entry, None, stride), slice(tap, None, period)
            phases.append(_Phase(entries, taps, Axis(1, shift, dilation // common)))
    return phases


def weight_gradient(
    x: Tensor, y: Tensor, weight: Tensor, bias: None, axes: Sequence[Axis], groups: int, algo: str
) -> None:
    """Write the weight. y slides over x, with the batch as their channels, and stride and dilation change places."""
    images = x.unflatten(1, (groups, x.shape[1] // groups)).transpose(0, 2).flatten(1, 2)  # a view for one group
    exchanged = [Axis(axis.dilation, axis.padding, axis.stride) for axis in axes]
    output(images, y.transpose(0, 1), weight.transpose(0, 1), None, exchanged, groups, algo)

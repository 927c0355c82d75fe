"""Convolutions, in terms of the real product."""

import itertools
import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import DTypeLike, NDArray

from ape.algos import Algo
from ape.arrays import ceil_div
from ape.epilogue import Finish
from ape.problem import Convolution, Outcome, Slide, Transposed
from ape.problem.transposed import Phases, Stage
from ape.reference.composites import Multiply

_FEW_FILTERS = 8  # more filters than this repay a copy of the windows
_TAPS_PER_FILTER = 32  # fewer taps do not repay a call of the BLAS for each entry
_DOT_LENGTH = 2048  # terms of a dot product whose two vectors stay in the L1 cache

_Index = slice | NDArray[np.intp]


class _Line(NamedTuple):
    """The pixels that the windows read along one axis, laid out with their padding."""

    length: int
    output_step: int
    tap_step: int
    target: _Index  # the places that are not padding
    source: _Index  # the pixels that go there


def _line(slide: Slide, outputs: int, taps: int, inputs: int) -> _Line:
    """Lay out the stretch that the windows span, or one window after another if that is shorter."""
    stride, dilation, before = slide
    if (span := slide.span(outputs, taps)) <= outputs * taps:
        start = max(-before, 0)
        stop = max(min(span - before, inputs), start)
        return _Line(span, stride, dilation, slice(start + before, stop + before), slice(start, stop))
    pixels = np.add.outer(np.arange(outputs) * stride - before, np.arange(taps) * dilation).ravel()
    inside = np.flatnonzero((pixels >= 0) & (pixels < inputs))
    return _Line(len(pixels), taps, 1, inside, pixels[inside])


def _crossed(indices: list[_Index]) -> tuple[_Index, ...]:
    """An index of images that takes every combination of these, one for each spatial axis."""
    arrays = iter(np.ix_(*(x for x in indices if not isinstance(x, slice))))
    return slice(None), slice(None), *(x if isinstance(x, slice) else next(arrays) for x in indices)


def _windows(problem: Convolution, x: NDArray[Any], dtype: DTypeLike, channels_last: bool) -> NDArray[Any]:
    """A view (group, image, *output, *tap, channel) of a padded copy of the images."""
    lines = list(map(_line, problem.slides, problem.outputs, problem.taps, problem.inputs))
    sides, channels = [line.length for line in lines], x.shape[-1]
    if channels_last:
        padded = np.zeros((*x.shape[:2], *sides, channels), dtype)
    else:
        padded = np.moveaxis(np.zeros((*x.shape[:2], channels, *sides), dtype), 2, -1)
    padded[_crossed([line.target for line in lines])] = x[_crossed([line.source for line in lines])]
    group, image, *pixels, channel = padded.strides
    steps = np.multiply([[line.output_step for line in lines], [line.tap_step for line in lines]], pixels).ravel()
    shape = (*problem.out.shape[:-1], *problem.taps, channels)
    return as_strided(padded, shape, (group, image, *steps, channel), writeable=False)


def _window_matrices(problem: Convolution, x: NDArray[Any]) -> NDArray[Any]:
    """Return each group's matrix of windows, in the order that copies the longest runs."""
    if problem.taps[-1] * x.shape[-1] >= problem.outputs[-1]:
        windows = np.ascontiguousarray(_windows(problem, x, np.float32, channels_last=True))
        return windows.reshape(len(x), problem.m, problem.k)
    windows, first_tap = _windows(problem, x, np.float32, channels_last=False), x.ndim - 1
    windows = np.ascontiguousarray(windows.transpose(0, *range(first_tap, windows.ndim), *range(1, first_tap)))
    return windows.reshape(len(x), problem.k, problem.m).mT


def _inside(firsts: Iterable[int], stride: int, count: int, size: int) -> list[tuple[int, slice, slice]]:
    """Clip to `size` a run of `count` places from each of `firsts`. List its index, steps left, and their places."""
    found = []
    for index, first in enumerate(firsts):
        start, stop = max(ceil_div(-first, stride), 0), min(ceil_div(size - first, stride), count)
        if start < stop:
            found.append((index, slice(start, stop), slice(first + start * stride, first + stop * stride, stride)))
    return found


def _sums_inside(problem: Convolution, x: NDArray[Any], filters: NDArray[Any]) -> NDArray[np.float64]:
    """Sum every entry in FP64, a tap at a time, with no term for a pixel outside the image."""
    sums, filters = np.zeros(problem.out.shape), filters.reshape(problem.b.shape)
    axes = zip(problem.slides, problem.taps, problem.outputs, problem.inputs, strict=True)
    inside = (
        _inside(np.arange(taps) * slide.dilation - slide.before, slide.stride, outputs, inputs)
        for slide, taps, outputs, inputs in axes
    )
    for places in itertools.product(*inside):
        tap, windows, pixels = zip(*places, strict=True)
        weights = np.expand_dims(filters[:, *tap].astype(np.float64), tuple(range(1, 1 + len(tap))))
        sums[:, :, *windows] += x[:, :, *pixels] @ weights
    return sums


def _multiplied(
    problem: Convolution, product: Multiply, x: NDArray[Any], weight: NDArray[Any], finish: Finish
) -> tuple[NDArray[Any], Outcome]:
    """Return a new array of the result's shape. With phase groups, its last axis holds one phase after another."""
    result, bias = np.empty((len(x), problem.m, problem.n), np.float32), None
    if finish.c is not None:
        first_pixel: tuple[slice | int, ...] = (slice(None), slice(1), *[0] * len(problem.slides))
        bias = np.tile(finish.c[first_pixel], problem.n // finish.c.shape[-1])
    filters = weight.reshape(len(x), problem.k, problem.n)
    outcome = product(_window_matrices(problem, x), filters, None, replace(finish, out=result, c=bias))
    if problem.skips_padding and not np.isfinite(filters).all():  # the padding's zeros may have made NaNs
        sums = _sums_inside(problem, x, filters).reshape(result.shape)
        np.copyto(result, sums if bias is None else sums + bias, where=np.isnan(result))
    return result.reshape(problem.out.shape), outcome


def convolve(
    problem: Convolution, product: Multiply, x: NDArray[Any], weight: NDArray[Any], prepared: object, finish: Finish
) -> Outcome:
    finish.out[...], outcome = _multiplied(problem, product, x, weight, finish)
    return outcome


def _filters(stage: Stage, weight: NDArray[Any]) -> NDArray[Any]:
    """Return a stage's filters, with the axes (group, *tap, input channel, *phase, output channel)."""
    axes = len(stage.phases)
    for axis, x in reversed(list(enumerate(stage.phases, 1))):
        weight = weight.take(np.add.outer(x.taps, np.arange(x.count)), axis)
    return np.moveaxis(weight, range(2, 2 * axes + 1, 2), range(-1 - axes, -1))


def _in_result(phases: Phases, size: int) -> list[tuple[int, slice, slice]]:
    """List each phase, its windows whose entries lie in the result, and those entries."""
    firsts = (phases.entries[0] + r * phases.step for r in range(phases.count))
    return _inside(firsts, phases.entries.step, len(phases.entries), size)


def convolve_transposed(
    problem: Transposed,
    stages: list[Stage],
    product: Multiply,
    x: NDArray[Any],
    weight: NDArray[Any],
    prepared: object,
    finish: Finish,
) -> Outcome:
    if problem.has_gaps:
        finish.out[...] = 0 if finish.c is None else finish.c
    whole = Outcome(Algo.NATIVE, products=0)
    for stage in stages:
        result, outcome = _multiplied(stage.problem, product, x, _filters(stage, weight), finish)
        result = result.reshape(*result.shape[:-1], *(x.count for x in stage.phases), problem.n)
        for places in itertools.product(*map(_in_result, stage.phases, problem.outputs)):
            phase, windows, entries = zip(*places, strict=True)
            finish.out[:, :, *entries] = result[:, :, *windows, *phase]
        most = max(whole, outcome, key=lambda x: x.products)
        whole = replace(most, repaired=whole.repaired + outcome.repaired)
    return whole


def has_few_long_filters(problem: Convolution) -> bool:
    return problem.n <= min(_FEW_FILTERS, max(problem.taps) // _TAPS_PER_FILTER)


def correlate_sizes(problem: Convolution) -> tuple[int, int]:
    """How many values of the operands `correlate` holds, and how many sums."""
    axes = zip(problem.slides, problem.outputs, problem.taps, strict=True)
    pixels = math.prod(min(slide.span(outputs, taps), outputs * taps) for slide, outputs, taps in axes)
    images = math.prod(problem.a.shape[:2]) * pixels * problem.a.shape[-1]
    return images + problem.b.size, problem.out.size * problem.k // max(problem.taps)


def correlate(problem: Convolution, x: NDArray[Any], weight: NDArray[Any], prepared: object, finish: Finish) -> Outcome:
    """Convolve by dot products along the filters' longest side. They copy no window, and in FP64 need no repair."""
    axes, longest = len(problem.taps), int(np.argmax(problem.taps))
    # The axes are (group, image, *output, filter, *tap along the other sides, channel, tap along the longest side).
    windows = np.moveaxis(_windows(problem, x, np.float64, channels_last=False), 2 + axes + longest, -1)
    windows = np.expand_dims(windows, 2 + axes)
    filters = np.ascontiguousarray(np.moveaxis(weight, (-1, 1 + longest), (1, -1)), np.float64)
    filters = np.expand_dims(filters, tuple(range(1, 2 + axes)))
    runs = (np.s_[..., start : start + _DOT_LENGTH] for start in range(0, max(problem.taps), _DOT_LENGTH))
    sums = sum(np.vecdot(windows[run], filters[run]) for run in runs)
    finish.store(np.sum(sums, axis=tuple(range(-axes, 0))))
    return Outcome(Algo.NATIVE, products=1)

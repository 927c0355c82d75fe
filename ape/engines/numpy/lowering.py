"""Complex, symmetric and convolution products, in terms of the real one."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import DTypeLike, NDArray

from ape.algos import Algo
from ape.engines.numpy.views import converted, once
from ape.epilogue import Finish
from ape.problem import Convolution, Outcome, Slide

# Multiplies a by b, given what was prepared of b, and finishes the product.
Multiply = Callable[[NDArray[Any], NDArray[Any], Any, Finish], Outcome]

_FEW_FILTERS = 8  # more of them repay a copy of the windows
_TAPS_PER_FILTER = 32  # fewer do not repay a call of the BLAS for each entry
_DOT_LENGTH = 2048  # of which both vectors stay in the first cache


def multiply_complex(product: Multiply, a: NDArray[Any], b: NDArray[Any], prepared: Any, finish: Finish) -> Outcome:
    """With parts side by side, a row of `a` times the rows b and ib is a row of the result."""
    b = once(b)
    *batch, k, n = b.shape
    rows = np.empty((*batch, k, 2, n), np.complex64)
    rows[..., 0, :] = b
    rows[..., 1, :].real, rows[..., 1, :].imag = -rows[..., 0, :].imag, rows[..., 0, :].real
    result = np.empty(finish.out.shape, np.complex128)
    left, right = converted(a, np.complex64), rows.reshape(*batch, 2 * k, n)
    outcome = product(left.view(np.float32), right.view(np.float32), None, Finish(result.view(np.float64), 1, 0))
    finish.store(result)
    return outcome


def mirror(side: int, a: NDArray[Any], b: NDArray[Any], prepared: Any, finish: Finish) -> Outcome:
    """Works on blocks of this side, so that each is transposed within the cache."""
    out = finish.out
    blocks = [slice(start, start + side) for start in range(0, len(out), side)]
    for i, rows in enumerate(blocks):
        for columns in blocks[: i + 1]:
            lower = out[rows, columns].copy()
            if rows == columns:
                lower = np.where(np.tri(len(lower), dtype=bool), lower, lower.T)
            for at, values in (((rows, columns), lower), ((columns, rows), lower.T)):
                replace(finish, out=out[at], c=None if finish.c is None else finish.c[at]).store(values)
    return Outcome(Algo.NATIVE, products=0)


class _Line(NamedTuple):
    """The pixels that the windows read along one axis, laid out with their padding."""

    length: int
    output_step: int
    tap_step: int
    target: Any  # the places that are not padding: a slice or indices
    source: Any  # and their pixels


def _line(slide: Slide, outputs: int, taps: int, inputs: int) -> _Line:
    """The stretch that the windows span, or, if that is longer, one window after another."""
    stride, dilation, before = slide
    if (span := slide.span(outputs, taps)) <= outputs * taps:
        start = max(-before, 0)
        stop = max(min(span - before, inputs), start)
        return _Line(span, stride, dilation, slice(start + before, stop + before), slice(start, stop))
    pixels = np.add.outer(np.arange(outputs) * stride - before, np.arange(taps) * dilation).ravel()
    inside = np.flatnonzero((pixels >= 0) & (pixels < inputs))
    return _Line(len(pixels), taps, 1, inside, pixels[inside])


def _windows(problem: Convolution, x: NDArray[Any], dtype: DTypeLike, channels_last: bool) -> NDArray[Any]:
    """A view (group, image, y, x, tap along y, tap along x, channel) of a padded copy of the images."""
    down, across = map(_line, problem.slides, problem.out.shape[2:4], problem.taps, x.shape[2:4])
    if isinstance(down.source, np.ndarray) and isinstance(across.source, np.ndarray):
        down = down._replace(target=down.target[:, None], source=down.source[:, None])
    if channels_last:
        padded = np.zeros((*x.shape[:2], down.length, across.length, x.shape[-1]), dtype)
    else:
        padded = np.zeros((*x.shape[:2], x.shape[-1], down.length, across.length), dtype).transpose(0, 1, 3, 4, 2)
    padded[:, :, down.target, across.target] = x[:, :, down.source, across.source]
    group, image, row, pixel, channel = padded.strides
    steps = row * down.output_step, pixel * across.output_step, row * down.tap_step, pixel * across.tap_step
    shape = (*problem.out.shape[:4], *problem.taps, x.shape[-1])
    return as_strided(padded, shape, (group, image, *steps, channel), writeable=False)


def _window_matrices(problem: Convolution, x: NDArray[Any]) -> NDArray[Any]:
    """For each group, the matrix of windows, in the order that copies the longest runs."""
    if problem.taps[1] * x.shape[-1] >= problem.out.shape[3]:
        windows = np.ascontiguousarray(_windows(problem, x, np.float32, channels_last=True))
        return windows.reshape(len(x), problem.m, problem.k)
    windows = np.ascontiguousarray(_windows(problem, x, np.float32, channels_last=False).transpose(0, 4, 5, 6, 1, 2, 3))
    return windows.reshape(len(x), problem.k, problem.m).mT


def convolve(
    problem: Convolution, product: Multiply, x: NDArray[Any], weight: NDArray[Any], prepared: Any, finish: Finish
) -> Outcome:
    result = np.empty((len(x), problem.m, problem.n), np.float32)
    bias = None if finish.c is None else finish.c[:, :1, 0, 0]
    filters = weight.reshape(len(x), problem.k, problem.n)
    outcome = product(_window_matrices(problem, x), filters, None, replace(finish, out=result, c=bias))
    finish.out[...] = result.reshape(finish.out.shape)
    return outcome


def has_few_long_filters(problem: Convolution) -> bool:
    return problem.n <= min(_FEW_FILTERS, max(problem.taps) // _TAPS_PER_FILTER)


def correlate_sizes(problem: Convolution) -> tuple[int, int]:
    """How many values of the operands `correlate` holds, and how many sums."""
    axes = zip(problem.slides, problem.out.shape[2:4], problem.taps, strict=True)
    pixels = math.prod(min(slide.span(outputs, taps), outputs * taps) for slide, outputs, taps in axes)
    images = math.prod(problem.a.shape[:2]) * pixels * problem.a.shape[-1]
    return images + problem.b.size, problem.out.size * problem.k // max(problem.taps)


def correlate(problem: Convolution, x: NDArray[Any], weight: NDArray[Any], prepared: Any, finish: Finish) -> Outcome:
    """Dot products along the filters' longer side, which copy no window. They are in FP64, so none needs repair."""
    windows = _windows(problem, x, np.float64, channels_last=False)
    if problem.taps[0] > problem.taps[1]:
        windows, weight = windows.swapaxes(4, 5), weight.swapaxes(1, 2)
    # The axes are (group, image, y, x, filter, tap along the shorter side, channel, tap along the longer side).
    windows = windows.swapaxes(-1, -2)[:, :, :, :, None]
    filters = np.ascontiguousarray(weight.transpose(0, 4, 1, 3, 2), np.float64)[:, None, None, None]
    runs = (np.s_[..., start : start + _DOT_LENGTH] for start in range(0, max(problem.taps), _DOT_LENGTH))
    finish.store(np.sum(sum(np.vecdot(windows[run], filters[run]) for run in runs), axis=(-2, -1)))
    return Outcome(Algo.NATIVE, products=1)

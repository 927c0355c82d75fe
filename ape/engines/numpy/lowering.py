"""Complex, symmetric and convolution products, in terms of the real one."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ape.algos import Algo
from ape.epilogue import Finish
from ape.problem import Convolution, Outcome

# Multiplies a by b, given what was prepared of b, and finishes the product.
Product = Callable[[NDArray[Any], NDArray[Any], Any, Finish], Outcome]


def multiply_complex(product: Product, a: NDArray[Any], b: NDArray[Any], prepared: Any, finish: Finish) -> Outcome:
    """With parts side by side, a row of `a` times the rows b and ib is a row of the result."""
    *batch, k, n = b.shape
    rows = np.empty((*batch, k, 2, n), np.complex64)
    rows[..., 0, :] = b
    rows[..., 1, :].real, rows[..., 1, :].imag = -rows[..., 0, :].imag, rows[..., 0, :].real
    result = np.empty(finish.out.shape, np.complex64)
    left, right = np.ascontiguousarray(a, np.complex64), rows.reshape(*batch, 2 * k, n)
    outcome = product(left.view(np.float32), right.view(np.float32), None, replace(finish, out=result.view(np.float32)))
    finish.out[...] = result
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


def _windows(problem: Convolution, x: NDArray[Any]) -> NDArray[Any]:
    """For each group, the matrix of windows."""
    windows = np.zeros((*problem.out.shape[:4], *problem.taps, x.shape[-1]), np.float32)
    for taps in np.ndindex(problem.taps):
        targets, sources = [], []
        for slide, tap, inputs, outputs in zip(problem.slides, taps, x.shape[2:4], windows.shape[2:4], strict=True):
            offset = tap * slide.dilation - slide.before
            first = max(-(offset // slide.stride), 0)
            count = max(min((inputs - 1 - offset) // slide.stride + 1, outputs) - first, 0)
            start = first * slide.stride + offset
            targets.append(slice(first, first + count))
            sources.append(slice(start, start + count * slide.stride, slide.stride))
        windows[:, :, *targets, *taps] = x[:, :, *sources]
    return windows.reshape(len(x), problem.m, problem.k)


def convolve(
    problem: Convolution, product: Product, x: NDArray[Any], weight: NDArray[Any], prepared: Any, finish: Finish
) -> Outcome:
    result = np.empty((len(x), problem.m, problem.n), np.float32)
    bias = None if finish.c is None else finish.c[:, :1, 0, 0]
    filters = weight.reshape(len(x), problem.k, problem.n)
    outcome = product(_windows(problem, x), filters, None, replace(finish, out=result, c=bias))
    finish.out[...] = result.reshape(finish.out.shape)
    return outcome

"""Awkward products and integers on the CPU, against NumPy: `python -m benchmarks.host`.

Each row gives the whole public call's time as a multiple of NumPy's, and checks that the two agree. The exit status is
1 if a target is missed or a result differs.
"""

import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

import ape
from ape.measure import machine, timing
from benchmarks.command import SHRINK, exit_with, parser_for
from benchmarks.report import Line, compared, report


@dataclass(frozen=True)
class Row:
    title: str
    most: float | None  # times NumPy's time, or None for no target
    ours: timing.Step
    peer: timing.Step


def _product(title: str, most: float | None, a: NDArray[Any], b: NDArray[Any], **options: Any) -> Row:
    peer = (lambda: options["alpha"] * (a @ b)) if "alpha" in options else partial(np.matmul, a, b)
    return Row(title, most, partial(ape.matmul, a, b, **options), peer)


def _filter(title: str, signal: NDArray[Any], taps: NDArray[Any]) -> Row:
    ours = partial(ape.conv2d, signal[None, None], taps[None, None, None])
    return Row(f"{len(taps)} taps over {len(signal)} {title}", 10, ours, partial(np.correlate, signal, taps))


def _with(value: float, x: NDArray[Any]) -> NDArray[Any]:
    """A copy of a batch with this value in each matrix, in a row that varies."""
    x = x.copy()
    x[np.arange(len(x)), np.arange(len(x)) % x.shape[1], 0] = value
    return x


def rows(shrink: int) -> Iterator[Row]:
    rng, count, taps = np.random.default_rng(0), 50000 // shrink, 48000 // shrink

    def normal(*shape: int) -> NDArray[np.float32]:
        return rng.standard_normal(shape, np.float32)

    a, b, batch = normal(count, 4, 4), normal(count, 4, 4), f"{count} products of 4 x 4"
    yield _product(batch, 10, a, b)
    yield _product(f"{batch}, a NaN in each", 10, _with(np.nan, a), b)
    yield _product(f"{batch}, a NaN in each, complex64", 10, _with(np.nan, a) + 1j * b, b + 1j * a)
    yield _product(f"{batch}, a NaN in each, float16", 10, _with(np.nan, a).astype("f2"), b.astype("f2"))
    yield _product(f"{batch}, an infinity in each", None, _with(np.inf, a), b)
    yield _product(f"{batch}, every entry overflows", None, np.abs(a) * 1e30, np.abs(b) * 1e30)
    yield _product(f"{batch}, zeros, alpha = 2", 10, np.zeros_like(a), b, alpha=2)
    yield _product(f"{batch}, an infinity in each, fp32f", None, _with(np.inf, a), b, algo="fp32f")
    for dtype in ("int8", "int64"):
        x, y = rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, (2, count, 4, 4), dtype)
        yield _product(f"{batch}, {dtype}", None, x, y)
    x, y = rng.integers(-(2**15), 2**15, (2, 1024 // shrink, 1024 // shrink), "int16")
    ours, title = partial(ape.gemm_int16, x, y), f"int16 to int64, n = {len(x)}, against"
    yield Row(f"{title} int64", 0.1, ours, partial(np.matmul, x, y, dtype="int64"))
    yield Row(f"{title} a cast and DGEMM", None, ours, lambda: np.matmul(x, y, dtype=float).astype("int64"))
    for outputs in (100, 2000, 96000):
        yield _filter("samples", normal(taps + outputs // shrink), normal(taps))
    signal = normal(taps + 2000 // shrink)
    signal[taps // 2] = np.inf
    yield _filter("samples, one infinite", signal, normal(taps))


def _seconds(step: timing.Step, budget: float) -> float:
    """The seconds of a step: the best of three turns, or one call if that is long."""
    first = timing.wall_seconds(step)
    return first if first > 1 else min(timing.seconds(step, machine.CPU, budget) for _ in range(3))


def measure(row: Row, budget: float) -> Line:
    result, expected = np.ravel(row.ours()), np.ravel(row.peer())
    if result.dtype.kind == "i":
        right = np.array_equal(result, expected)
    else:
        right = np.allclose(result, expected, rtol=1e-2, atol=1e-2, equal_nan=True)
    if not right:
        sys.exit(f"{row.title}: the result differs from NumPy's.")
    ours, peer = (_seconds(step, budget) for step in (row.ours, row.peer))
    target = f"of {row.most}x" if row.most else ""
    line = f"{row.title:<56} {ours / peer:6.2f}x {target:<6} {1e3 * ours:.3g}/{1e3 * peer:.3g} ms"
    return Line(ours <= row.most * peer if row.most else None, line, compared((ours, peer), (), right, title=row.title))


def main() -> int:
    options = parser_for("benchmarks.host", __doc__).parse_args()
    shrink, budget = (SHRINK, 1e-3) if options.tiny else (1, timing.BUDGET)
    os.environ["CUDA_VISIBLE_DEVICES"] = "-1"  # or the larger rows would go to a GPU
    print(f"ape {ape.__version__} on the {machine.CPU.name}, against NumPy {np.__version__}")
    with np.errstate(all="ignore"):
        return report((measure(row, budget) for row in rows(shrink)), options, machine.CPU.name)


if __name__ == "__main__":
    exit_with(main)

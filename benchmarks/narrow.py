"""Narrow types, epilogues and fp16x2 against their targets on a Hopper GPU: `python -m benchmarks.narrow [WORD ...]`.

Each row times `ape.matmul` against its peer on the same operands, by graph replay, and checks a sample of the result's
rows against FP64. The exit status is 1 if a target is missed or a result is wrong.
"""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

import ape
from ape.measure.accuracy import relative_error
from ape.measure.timing import Step, wall_seconds
from benchmarks.command import SHRINK, exit_with, parser_for
from benchmarks.deepbench import deepbench_shapes
from benchmarks.replay import Replayer
from benchmarks.report import Line, compared, report
from benchmarks.setting import Setting, place_to_measure
from benchmarks.shapes import operands

_POOL = 1 << 28  # elements
_SAMPLED_ROWS = 128
_FROBENIUS_LIMITS = {torch.float16: 3e-4, torch.bfloat16: 2.4e-3}  # about 1.4 times what the last rounding alone costs


@dataclass(frozen=True)
class Result:
    seconds: tuple[float, float]  # ours and theirs. Of many shapes, their geometric means.
    error: float
    right: bool
    detail: str


class Benchmark:
    def __init__(self, at: Setting) -> None:
        self._tiny, self._device, self._engine, self._normal = at.is_small, at.device, at.engine, at.normal
        self._replayer = None if at.is_small else Replayer()
        torch.manual_seed(0)

    def square(self, dtype: torch.dtype) -> Result:
        n = self._sized(8192)
        a, b, out = (self._normal(n, n, dtype=dtype) for _ in range(3))
        return self._compare(a, b, out, partial(torch.mm, a, b, out=out), _FROBENIUS_LIMITS[dtype])

    def deepbench(self, dtype: torch.dtype) -> Result:
        """The calls of a graph take turns among more operands than the cache holds."""
        pool, times, errors = self._normal(1 << 16 if self._tiny else _POOL, dtype=dtype), {}, []
        for full in deepbench_shapes():
            shape, turns = (full.shrunk(SHRINK), 1) if self._tiny else (full, full.cold_turns(itemsize=2))
            pairs, out = operands(pool, shape, turns), pool.new_empty((shape.m, shape.n))
            theirs = self._seconds([partial(torch.mm, a, b, out=out) for a, b in pairs], 0.002)
            out.fill_(math.nan)
            ours = self._seconds([partial(ape.matmul, a, b, engine=self._engine, out=out) for a, b in pairs], 0.002)
            times[full] = ours, theirs
            errors.append(_error(out, *pairs[-1]))
        # A tiny result has too few entries for their errors to average out.
        right = all(error <= _FROBENIUS_LIMITS[dtype] * (2 if self._tiny else 1) for error in errors)
        speedups = {shape: theirs / ours for shape, (ours, theirs) in times.items()}
        slowest = ", ".join(f"{x} {speedups[x]:.2f}x" for x in sorted(speedups, key=speedups.__getitem__)[:3])
        ours, theirs = map(statistics.geometric_mean, zip(*times.values(), strict=True))
        return Result((ours, theirs), max(errors), right, f"slowest {slowest}")

    def int8(self, column_major: bool) -> Result:
        n = self._sized(8192)
        a, b = torch.randint(-128, 128, (2, n, n), dtype=torch.int8, device=self._device)
        b, out = b.T if column_major else b, a.new_empty((n, n), dtype=torch.int32)
        return self._compare(a, b, out, partial(torch._int_mm, a, b, out=out), 0, out_dtype="int32")

    def epilogue(self) -> Result:
        n = self._sized(4096)
        (a, b, residual, out), bias = self._normal(4, n, n), self._normal(n)
        b /= math.sqrt(n)  # as a layer's weights are, so that GELU sees values on which it bends

        def finish(z: Tensor, rows: slice) -> Tensor:
            return torch.nn.functional.gelu(z + bias.double()) + residual[rows].double()

        plain = partial(ape.matmul, a, b, engine=self._engine, out=out)
        return self._compare(a, b, out, plain, 1e-6, finish, bias=bias, activation="gelu", residual=residual)

    def router(self) -> Result:
        m, n, k = map(self._sized, (32768, 256, 6144))
        a, b, out = self._normal(m, k, dtype=torch.bfloat16), self._normal(k, n), self._normal(m, n)
        return self._compare(a, b, out, lambda: torch.mm(a.float(), b, out=out), 1e-6)

    def fp16x2(self) -> Result:
        a, b, out = self._normal(3, self._sized(8192), self._sized(8192))
        return self._compare(a, b, out, partial(torch.mm, a, b, out=out), 7e-6, algo="fp16x2")

    def _compare(
        self,
        a: Tensor,
        b: Tensor,
        out: Tensor,
        peer: Step,
        limit: float,
        finish: Callable[[Tensor, slice], Tensor] | None = None,
        **options: Any,
    ) -> Result:
        """Time each side twice, in mirrored order, because the clock falls as the card reaches its power limit."""
        options |= {"engine": self._engine, "out": out}
        step = partial(ape.matmul, a, b, **options)
        first, theirs = self._seconds([step]), (self._seconds([peer]) + self._seconds([peer])) / 2
        out.zero_()
        ours = (first + self._seconds([step])) / 2
        error, ran = _error(out, a, b, finish), ape.explain(a, b, **options)
        times = f"{ours * 1e6:.0f}/{theirs * 1e6:.0f} us"
        detail = f"{times}; {ran.algo} on {ran.engine}, {ran.products} products, {ran.repaired} repaired"
        return Result((ours, theirs), error, error <= limit, detail)

    def _seconds(self, steps: Sequence[Step], budget: float = 0.06) -> float:
        if self._replayer:
            return self._replayer.seconds(steps, budget)
        return statistics.fmean(map(wall_seconds, steps))

    def _sized(self, side: int) -> int:
        return math.ceil(side / SHRINK) if self._tiny else side


def _error(result: Tensor, a: Tensor, b: Tensor, finish: Callable[[Tensor, slice], Tensor] | None = None) -> float:
    """The relative Frobenius error of evenly spaced rows. An odd step meets each tile at a different place."""
    rows = slice(None, None, len(a) // _SAMPLED_ROWS | 1)
    expected = a[rows].double() @ b.double()
    if finish:
        expected = finish(expected, rows)
    return relative_error(result[rows], expected)


# The title, the target as a multiple of the peer's speed, and how to measure it.
ROWS: tuple[tuple[str, float, Callable[[Benchmark], Result]], ...] = (
    ("float16, n = 8192, against `torch.mm`", 0.95, lambda x: x.square(torch.float16)),
    ("bfloat16, n = 8192, against `torch.mm`", 0.95, lambda x: x.square(torch.bfloat16)),
    ("float16, DeepBench's mean, against `torch.mm`", 0.95, lambda x: x.deepbench(torch.float16)),
    ("bfloat16, DeepBench's mean, against `torch.mm`", 0.95, lambda x: x.deepbench(torch.bfloat16)),
    ("int8, n = 8192, NN, against `torch._int_mm`", 1.2, lambda x: x.int8(column_major=False)),
    ("int8, n = 8192, NT, against `torch._int_mm`", 1.2, lambda x: x.int8(column_major=True)),
    ("float32, n = 4096, with bias, GELU and residual, against ape without", 1 / 1.06, Benchmark.epilogue),
    ("bfloat16 times float32, 32768 x 256 x 6144, against a cast and SGEMM", 3.5, Benchmark.router),
    ("`fp16x2`, n = 8192, against SGEMM", 5.3, Benchmark.fp16x2),
)


def _line(title: str, target: float, result: Result) -> Line:
    speedup, check = result.seconds[1] / result.seconds[0], "right" if result.right else "WRONG"
    return Line(
        result.right and speedup >= target,
        f"{title:<68} {speedup:6.3f}x of {target:.3g}x {check}; error {result.error:.1e}; {result.detail}",
        compared(result.seconds, (result.error,), result.right, title=title),
    )


def main(arguments: Sequence[str] | None = None) -> int:
    parser = parser_for("benchmarks.narrow", __doc__)
    parser.add_argument("words", nargs="*", help="run only the rows whose title holds one of these")
    options = parser.parse_args(arguments)
    rows = [row for row in ROWS if not options.words or any(word in row[0] for word in options.words)]
    if not rows:
        parser.error(f"no row matches. The rows are: {'; '.join(row[0] for row in ROWS)}.")
    place = place_to_measure(options.tiny)
    print("Times are ours/theirs.")
    benchmark = Benchmark(Setting(place))
    return report((_line(title, target, measure(benchmark)) for title, target, measure in rows), options, place.name)


if __name__ == "__main__":
    exit_with(main)

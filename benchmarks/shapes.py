"""`auto` on every kind of shape, against its targets on a Hopper GPU: `python -m benchmarks.shapes [GROUP ...]`.

Each row times `ape.matmul` against cuBLAS SGEMM, through PyTorch, on the same N(0,1) operands, and checks the result
against FP64. The exit status is 1 if a target is missed or the contract is broken. DeepBench's shapes are
measured by `python -m paper_repro.deepbench`.
"""

import math
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

import ape
from ape.cli import overrides
from ape.measure import timing
from ape.measure.accuracy import Error, Reference
from ape.measure.data import LAYOUTS
from ape.measure.timing import Step
from ape.planner.tuning import UNTUNED
from benchmarks.command import SHRINK, exit_with, parse_with_words, parser_for
from benchmarks.deepbench import Shape
from benchmarks.products import (
    COLUMNS,
    Result,
    is_accurate,
    judged,
    mean_speedup,
    plain_seconds,
    seconds_in_turns,
    survey,
)
from benchmarks.replay import Replayer
from benchmarks.report import Line, report
from benchmarks.setting import Setting, place_to_measure

_LONGEST_SIDE = 16384
_ALIGNMENT = 512  # bytes: that of a fresh tensor

Pairs = list[tuple[Tensor, Tensor]]
Timer = Callable[[Sequence[Step]], float]


def operands(pool: Tensor, shape: Shape, count: int) -> Pairs:
    """Pairs of operands that lie one after another in a pool of random numbers."""
    start, unit = 0, _ALIGNMENT // pool.element_size()

    def take(rows: int, columns: int, op: str) -> Tensor:
        nonlocal start
        size = math.prod(shape.batch) * rows * columns
        flat = pool[start : start + size]
        start += math.ceil(size / unit) * unit
        if op == "T":
            return flat.view(*shape.batch, columns, rows).mT
        return flat.view(*shape.batch, rows, columns)

    return [(take(shape.m, shape.k, shape.op[0]), take(shape.k, shape.n, shape.op[1])) for _ in range(count)]


class Benchmark:
    def __init__(self, at: Setting) -> None:
        self._tiny, self._engine = at.is_small, at.engine
        self._budget = None if at.is_small else timing.BUDGET
        self._replayer = None if at.is_small else Replayer()
        size = at.size(_LONGEST_SIDE**2, 1 << 20)
        torch.manual_seed(0)
        self._inputs = at.normal(2 * (size + _ALIGNMENT // 4))
        self._outputs = torch.empty(size, device=at.device)

    def replayed(self, shape: Shape, *, cold: bool = False, budget: float = 0.02) -> Result:
        """Time a graph of several calls. With `cold`, they take turns among more operands than the cache holds."""
        shape = self._sized(shape)
        turns = shape.cold_turns(itemsize=4) if cold and not self._tiny else 1
        calls = 1 if self._tiny else min(max(2, 20_000_000_000 // shape.flops), 20)
        timer = partial(self._replayer.seconds, budget=budget) if self._replayer else self._wall_seconds
        return self._compare(shape, operands(self._inputs, shape, turns) * math.ceil(calls / turns), timer)

    def called(self, shape: Shape, *, prepared: bool = False) -> Result:
        """Time plain Python calls, back to back."""
        shape = self._sized(shape)
        return self._compare(shape, operands(self._inputs, shape, 1), self._wall_seconds, prepared)

    def scaled(self, shape: Shape, *, alpha: float, in_place: bool = False) -> Result:
        """Time plain calls of alpha * a @ b, where alpha is a power of two. `in_place` adds that to the result."""
        shape = self._sized(shape)
        ((a, b),), out = operands(self._inputs, shape, 1), self._out(shape).zero_()
        options: dict[str, Any] = {"alpha": alpha, "engine": self._engine, "out": out}
        options |= {"c": out} if in_place else {}
        ours = partial(ape.gemm_fp32 if in_place else ape.matmul, a, b, **options)
        theirs = partial(out.baddbmm_ if shape.batch else out.addmm_, a, b, alpha=alpha, beta=int(in_place))
        seconds, reference = seconds_in_turns(ours, theirs, self._budget), Reference((1 + in_place) * alpha * a, b)

        def error_of(step: Step) -> Error:
            out.zero_()
            step()
            return reference.error(step())  # the second call has something to add to

        errors = error_of(ours), error_of(theirs)
        result = judged(shape, *seconds, *errors, ape.explain(a, b, **options))
        return replace(result, kept=result.kept and is_accurate(shape.k, *errors))

    def _out(self, shape: Shape) -> Tensor:
        return self._outputs[: math.prod(shape.batch) * shape.m * shape.n].view(*shape.batch, shape.m, shape.n)

    def _compare(self, shape: Shape, pairs: Pairs, timer: Timer, prepared: bool = False) -> Result:
        out = self._out(shape)
        reference, sgemm = Reference(*pairs[-1]), torch.bmm if shape.batch else torch.mm
        their_steps = [partial(sgemm, a, b, out=out) for a, b in pairs]
        if prepared:
            pairs = [(a, ape.prepare(b, engine=self._engine)) for a, b in pairs]
        our_steps = [partial(ape.matmul, a, b, engine=self._engine, out=out) for a, b in pairs]
        # Two graphs of the same kernels can differ by 0.2 us a kernel. So each side has two turns, in mirrored order.
        ours, theirs = timer(our_steps), min(timer(their_steps), timer(their_steps))
        peer_error = reference.error(out)
        out.fill_(math.nan)
        ours = min(ours, timer(our_steps))
        error = reference.error(out)
        with overrides.in_force(None if timer == self._wall_seconds else UNTUNED):  # a replay's plan ignores the host
            ran = ape.explain(*pairs[-1], engine=self._engine)
        return judged(shape, ours, theirs, error, peer_error, ran)

    def _wall_seconds(self, steps: Sequence[Step]) -> float:
        (step,) = steps
        return plain_seconds(step, self._budget)

    def _sized(self, shape: Shape) -> Shape:
        return shape.shrunk(SHRINK) if self._tiny else shape


def random_shapes() -> list[Shape]:
    rng = random.Random(0)
    sides = [round(_LONGEST_SIDE ** rng.random()) for _ in range(900)]
    return [Shape(m, n, k) for m, n, k in zip(sides[::3], sides[1::3], sides[2::3], strict=True)]


def small_batches() -> list[Shape]:
    """8 to 160 rows against sides of 1500 to 9000, in any layout."""
    rng = random.Random(0)
    sides = [(rng.randint(8, 160), rng.randint(1500, 9000), rng.randint(1500, 9000)) for _ in range(60)]
    return [Shape(*x, rng.choice(LAYOUTS)) for x in sides]


def _squares(benchmark: Benchmark, verbose: bool) -> Iterator[Line]:
    rows: list[tuple[str, float | None, Callable[[Shape], Result], Shape]] = [
        ("calls", 3.7, benchmark.called, Shape(2048, 2048, 2048)),
        ("replay", 2.0, benchmark.replayed, Shape(1024, 1024, 1024)),
        ("calls", 0.9, benchmark.called, Shape(1024, 1024, 1024)),
        ("batch", 2.5, benchmark.called, Shape(1024, 1024, 1024, batch=(64,))),
        ("batch", 1, benchmark.called, Shape(4, 4, 4, batch=(100_000,))),
        ("prepared", 3.7, partial(benchmark.called, prepared=True), Shape(4096, 4096, 4096)),
        ("update", 3.9, partial(benchmark.scaled, alpha=-1, in_place=True), Shape(8192, 8192, 1024)),
        ("alpha", 0.7, partial(benchmark.scaled, alpha=2), Shape(4, 4, 4, batch=(100_000,))),
        ("alpha", 0.7, partial(benchmark.scaled, alpha=2), Shape(1, 1, 2**24)),
        ("tall", None, benchmark.replayed, Shape(1_000_000, 128, 128)),
        ("long", None, benchmark.replayed, Shape(128, 128, 1_000_000)),
    ]
    for name, target, measure, shape in rows:
        result = measure(shape)
        label = f"{name}, {target}x" if target else name
        yield Line(result.kept and result.speedup >= (target or 0), f"{label:<14} {result}", result.row(group=name))


def _random(benchmark: Benchmark, verbose: bool) -> Iterator[Line]:
    results = [benchmark.replayed(shape, budget=0.002) for shape in random_shapes()]
    yield Line(None, f"random: geometric mean {mean_speedup(results):.2f}x")
    yield from survey("random", results, 0.9, lambda result: result.ran, verbose)


def _batches(benchmark: Benchmark, verbose: bool) -> Iterator[Line]:
    results = [benchmark.replayed(shape, cold=True) for shape in small_batches()]
    yield Line(mean_speedup(results) >= 1.9, f"batches: geometric mean {mean_speedup(results):.2f}x of 1.9x")
    yield from survey("batches", results, 0.9, lambda result: result.shape.op, verbose)


GROUPS = {"batches": _batches, "squares": _squares, "random": _random}


def main() -> int:
    parser = parser_for("benchmarks.shapes", __doc__)
    parser.add_argument("--verbose", action="store_true", help="print every shape, not only the slowest")
    options, rows = parse_with_words(parser, [(name,) for name in GROUPS])
    place = place_to_measure(options.tiny)
    print(f"Columns: {COLUMNS}")
    benchmark = Benchmark(Setting(place))
    lines = (line for (name,) in rows for line in GROUPS[name](benchmark, options.verbose))
    return report(lines, options, place.name)


if __name__ == "__main__":
    exit_with(main)

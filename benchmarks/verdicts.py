"""Single calls under `ape.enable`, on a Hopper GPU: `python -m benchmarks.verdicts [GROUP ...]`.

It times the calls that are handed back, random products and convolutions, and a program whose shapes never repeat.
The exit status is 1 if a target is missed.
"""

import itertools
import math
import random
import statistics
from collections.abc import Callable, Iterator
from functools import partial

import torch

import ape
from ape.costs.host import PLANNING_ALLOWANCE
from ape.measure import timing
from ape.measure.timing import Step
from ape.routing import verdict
from benchmarks.command import exit_with, parse_with_words, parser_for
from benchmarks.report import Line, report
from benchmarks.setting import Setting, enabled, place_to_measure

_SEED = 1  # the cost model was fitted on other draws
_LEAST, _MOST_ADDED, _MOST_ADDED_TO_A_CONVOLUTION = 0.95, 0.5e-6, 2.5e-6
_WIDTHS = (3, 16, 24, 32, 48, 64, 80, 96, 128, 160, 192, 256, 320, 384, 512, 768, 1024, 2048)
_SLOWEST_SHOWN = 5


class Benchmark:
    def __init__(self, at: Setting) -> None:
        self._tiny, self.place, self._normal, self._seconds = at.is_small, at.place, at.normal, at.seconds
        self._algo, self._random = at.algo(), random.Random(_SEED)
        self._flops = (1e3, 1e6) if at.is_small else (1e8, 1e11)

    def handed_back(self) -> Iterator[Line]:
        x, image = self._normal(8, 8), self._normal(1, 8, 8, 8)
        for name, step in {
            "mm": partial(torch.mm, x, x),
            "linear": partial(torch.nn.functional.linear, x, x, x[0]),
            "mm in bfloat16": partial(torch.mm, x.bfloat16(), x.bfloat16()),
            "conv2d": partial(torch.conv2d, image, self._normal(8, 8, 3, 3)),
        }.items():
            turns = []
            for _ in range(1 if self._tiny else 100):
                plain = timing.wall_seconds(step, self.place.wait, 200)
                with enabled("auto"):
                    step()  # which gets the verdict
                    turns.append((plain, timing.wall_seconds(step, self.place.wait, 200)))
            plain, routed = map(min, zip(*turns, strict=True))
            yield Line(
                routed - plain <= (_MOST_ADDED_TO_A_CONVOLUTION if name == "conv2d" else _MOST_ADDED),
                f"{name}, handed back: {(routed - plain) * 1e6:+.1f} us on {plain * 1e6:.1f}",
                {"group": "handed back", "title": name, "seconds": routed, "native_seconds": plain},
            )

    def products(self) -> Iterator[Line]:
        return self._survey("products", self._products(), 300)

    def convolutions(self) -> Iterator[Line]:
        return self._survey("passes of convolutions", self._passes(), 450)

    def changing(self) -> Iterator[Line]:
        """Time shapes that never repeat, as on samples of a graph. The first use up the allowance for planning."""
        count, width = (10, 8) if self._tiny else (20000, 512)
        x, weight = self._normal(2 * count, width), self._normal(width, width)
        lengths = self._random.sample(range(count // 2, 2 * count), count)

        def step(part: slice) -> None:
            for length in lengths[part]:
                x[:length] @ weight

        rest = partial(step, slice(count // 10, None))
        with enabled(self._algo):
            step(slice(count // 10))
            ours = timing.wall_seconds(rest, self.place.wait)
        theirs = timing.wall_seconds(rest, self.place.wait)
        row = {"group": "changing", "seconds": ours, "native_seconds": theirs}
        yield Line(theirs / ours >= _LEAST, f"products whose shapes never repeat: {theirs / ours:.2f}x", row)

    def _products(self) -> Iterator[tuple[str, Step]]:
        while True:
            batch = self._random.choice([(), (self._length(2, 2000),)])
            unit = self._random.choice([1, 8])
            m, n, k = (unit * self._length(1, 60000 // unit) for _ in range(3))
            if self._fits(math.prod(batch) * m * n * k, math.prod(batch) * max(m * n, m * k, n * k)):
                layout, dtype = (
                    self._random.choice(["NN", "NT", "TN"]),
                    self._random.choice([torch.float32] * 4 + [torch.complex64]),
                )
                a, b = (
                    self._normal(*batch, *sides, dtype=dtype)
                    if way == "N"
                    else self._normal(*batch, *sides[::-1], dtype=dtype).mT
                    for way, sides in zip(layout, ((m, k), (k, n)), strict=True)
                )
                yield f"{' x '.join(map(str, (*batch, m, n, k)))} {layout} {dtype}", partial(torch.matmul, a, b)

    def _passes(self) -> Iterator[tuple[str, Step]]:
        choice = self._random.choice
        while True:
            images, side, channels = self._length(1, 128), self._length(7, 200), choice(_WIDTHS)
            outputs, taps = choice([channels, choice(_WIDTHS)]), choice([1, 1, 1, 3, 3, 3, 2, 5, 7])
            stride, groups = 2 if taps == 2 else choice([1, 1, 1, 2]), choice([1] * 7 + [2, 8, channels])
            terms = images * (side // stride) ** 2 * channels * outputs * taps**2 // groups
            if (
                channels % groups
                or outputs % groups
                or not self._fits(terms, images * side**2 * max(channels, outputs))
            ):
                continue
            layout = choice([torch.contiguous_format, torch.contiguous_format, torch.channels_last])
            shapes = (images, channels, side, side), (outputs, channels // groups, taps, taps)
            x, weight = (self._normal(*shape).contiguous(memory_format=layout) for shape in shapes)
            options = [stride] * 2, [(taps - 1) // 2] * 2, [1, 1], False, [0, 0], groups
            name, forward = (
                f"{shapes}, stride {stride}, {layout}",
                partial(torch.convolution, x, weight, None, *options),
            )
            backward = partial(torch.ops.aten.convolution_backward.default, forward(), x, weight, None, *options)
            yield name, forward
            yield f"{name}, input gradient", partial(backward, [True, False, False])
            yield f"{name}, weight gradient", partial(backward, [False, True, False])

    def _survey(self, title: str, calls: Iterator[tuple[str, Step]], count: int) -> Iterator[Line]:
        """A call that is handed back runs PyTorch's own kernel, so only the others are timed."""
        count, speedups = 3 if self._tiny else count, {}
        for name, step in itertools.islice(calls, count):
            verdict.PLANNING.credit = PLANNING_ALLOWANCE  # each stands for a program of its own
            with enabled(self._algo):
                step()
            if ape.report().share:
                turns = [self._in_turn(step) for _ in range(2)]
                ours, theirs = map(min, zip(*turns, strict=True))
                speedups[name] = theirs / ours
                row = {"group": title, "title": name, "of": count, "seconds": ours, "native_seconds": theirs}
                yield Line(None, "", row)
        ranked = sorted(speedups, key=speedups.__getitem__)
        mean, below = statistics.geometric_mean(speedups.values()), sum(x < _LEAST for x in speedups.values())
        yield Line(
            not below,
            f"{len(speedups)} of {count} random {title} are taken: mean {mean:.2f}x, {below} under {_LEAST}x",
        )
        for name in ranked[:_SLOWEST_SHOWN]:
            yield Line(None, f"{speedups[name]:.2f}x {name}")

    def _in_turn(self, step: Step) -> tuple[float, float]:
        seconds = partial(self._seconds, step, budget=0.003)
        with enabled(self._algo):
            ours = seconds()
        return ours, seconds()

    def _fits(self, terms: int, largest: int) -> bool:
        return self._flops[0] <= 2 * terms <= self._flops[1] and largest <= 1 << 27

    def _length(self, least: int, most: int) -> int:
        return round(math.exp(self._random.uniform(math.log(least), math.log(most))))


GROUPS: dict[str, Callable[[Benchmark], Iterator[Line]]] = {
    "handed-back": Benchmark.handed_back,
    "products": Benchmark.products,
    "convolutions": Benchmark.convolutions,
    "changing": Benchmark.changing,
}


def main() -> int:
    options, rows = parse_with_words(parser_for("benchmarks.verdicts", __doc__), [(name,) for name in GROUPS])
    benchmark = Benchmark(Setting(place_to_measure(options.tiny)))
    return report((line for (name,) in rows for line in GROUPS[name](benchmark)), options, benchmark.place.name)


if __name__ == "__main__":
    exit_with(main)

"""`auto` on real and hostile data, at every kind of shape: `python -m benchmarks.real_data [WORD ...]`.

Each row times plain calls against cuBLAS on the same operands, and checks the result against FP64. The exit status is
1 if a target is missed or the contract is broken.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor

import ape
from ape.measure import data
from ape.measure.accuracy import Reference
from ape.measure.timing import Step
from ape.measure.trial import summary
from benchmarks import training
from benchmarks.command import SHRINK, Words, exit_with, parse_with_words, parser_for
from benchmarks.deepbench import Shape
from benchmarks.products import COLUMNS, Result, is_accurate, seconds_in_turns
from benchmarks.report import Line, report
from benchmarks.setting import Setting, place_to_measure

# Times cuBLAS's speed.
TARGETS = {"real": 1.0, "any": 0.85, "syrk": 0.85, "training": 1.0}

KINDS = {
    "real": ("softmax", "lognormal2", "rbf", "rbf_pair", "banded", "sparse"),
    "any": ("lognormal4", "triangular", "masked", "opposed", "extreme", "blocks", "inf", "nan"),
}
SHAPES = (
    Shape(64, 16, 802816),
    Shape(768, 768, 262144),
    Shape(768, 768, 32768),
    Shape(1024, 1024, 1024),
    Shape(2048, 2048, 2048),
    Shape(1024, 64, 1024, batch=(96,)),
    Shape(48, 5000, 3000),
    Shape(300, 3000, 9000),
    Shape(20000, 100, 2000),
    Shape(3500, 4500, 500),
)
GRAM_KINDS, GRAM_SHAPE = ("lognormal4", "sparse"), Shape(512, 512, 262144, "NT")

_BUDGET = 0.02  # seconds, for each of a row's four turns


class Benchmark:
    def __init__(self, at: Setting) -> None:
        self._place, self._device, self._engine = at.place, at.device, at.engine

    def generated(self, kind: str, shape: Shape) -> Iterator[Result]:
        yield self._product(*self._operands(kind, shape))

    def captured(self, program: str) -> Iterator[Result]:
        return itertools.starmap(self._product, training.captured(program, self._device, not self._place.is_gpu))

    def gram(self, kind: str) -> Iterator[Result]:
        """Time `syrk` against SSYRK, which writes one triangle."""
        a, _ = self._operands(kind, GRAM_SHAPE)
        out = a.new_empty((len(a), len(a)))
        theirs = partial(torch.mm, a, a.T, out=out)
        if self._place.is_gpu:
            from cupy import asarray, cublas

            theirs = partial(cublas.syrk, "N", asarray(a), out=asarray(out), lower=True)
        yield self._compare(a, a.T, out, partial(ape.syrk, a, engine=self._engine, out=out), theirs, "syrk")

    def _product(self, a: Tensor, b: Tensor) -> Result:
        out = a.new_empty((*a.shape[:-1], b.shape[-1]))
        ours, theirs = partial(ape.matmul, a, b, engine=self._engine, out=out), partial(torch.matmul, a, b, out=out)
        return self._compare(a, b, out, ours, theirs, summary(ape.explain(a, b, engine=self._engine)))

    def _compare(self, a: Tensor, b: Tensor, out: Tensor, ours: Step, theirs: Step, ran: str) -> Result:
        seconds = seconds_in_turns(ours, theirs, _BUDGET if self._place.is_gpu else None)
        out.fill_(math.pi)  # NaN is the right answer on some of this data
        ours()
        reference, (*batch, m, k) = Reference(a, b), a.shape
        error, peer_error = reference.error(out), reference.error(a @ b)
        layout = "".join("N" if x.stride(-1) == 1 else "T" for x in (a, b))
        shape = Shape(m, b.shape[-1], k, layout, tuple(batch))
        return Result(shape, *seconds, error.frobenius, is_accurate(k, error, peer_error), ran)

    def _operands(self, kind: str, shape: Shape) -> tuple[Tensor, Tensor]:
        """Two operands of this kind of data. The matrices of a batch are copies of one."""
        shape = shape if self._place.is_gpu else shape.shrunk(SHRINK)
        pair = data.operands(kind, data.Size(shape.m, shape.n, shape.k), self._place.xp)
        a, b = (torch.from_dlpack(x).repeat(*shape.batch, 1, 1) for x in pair)
        return a, b


def _rows() -> dict[Words, Callable[[Benchmark], Iterator[Result]]]:
    """How to measure each row, by its words, of which the first is the group."""
    rows: dict[Words, Callable[[Benchmark], Iterator[Result]]] = {}
    for group, kinds in KINDS.items():
        for kind, shape in itertools.product(kinds, SHAPES):
            rows[group, kind, str(shape).split()[0]] = partial(Benchmark.generated, kind=kind, shape=shape)
    rows |= {("syrk", kind): partial(Benchmark.gram, kind=kind) for kind in GRAM_KINDS}
    return rows | {("training", name): partial(Benchmark.captured, program=name) for name in training.PROGRAMS}


def main() -> int:
    rows = _rows()
    options, chosen = parse_with_words(parser_for("benchmarks.real_data", __doc__), list(rows))
    place = place_to_measure(options.tiny)
    benchmark = Benchmark(Setting(place))
    print(f"Columns: group, target, data, {COLUMNS}")

    def lines() -> Iterator[Line]:
        for words in chosen:
            group, kind, *_ = words
            for result in rows[words](benchmark):
                yield Line(
                    result.kept and result.speedup >= TARGETS[group],
                    f"{group:<8} {TARGETS[group]}x {kind:<12} {result}",
                    result.row(group=group, data=kind),
                )

    return report(lines(), options, place.name)


if __name__ == "__main__":
    exit_with(main)

"""A model, and complex and Gram matrices on a Hopper GPU: `python -m benchmarks.programs [GROUP ...]`.

Each row times plain calls against PyTorch's in FP32, and measures both results against FP64. The exit status is 1 if a
target is missed or a result is wrong.
"""

import contextlib
import copy
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

import ape
import ape.torch
from ape.measure import timing
from ape.measure.accuracy import relative_error
from ape.measure.validation import FROBENIUS_LIMITS
from benchmarks.command import exit_with, parse_with_words, parser_for
from benchmarks.gpt2 import Decoder
from benchmarks.report import Line, compared, report
from benchmarks.setting import Setting, place_to_measure

_Context = Callable[[], contextlib.AbstractContextManager[object]]


def _joined(parts: Sequence[Tensor]) -> Tensor:
    return torch.cat([part.flatten() for part in parts])


class Result(NamedTuple):
    seconds: tuple[float, float]  # ours and theirs, as are the errors
    errors: tuple[float, float]
    margin: float = 1  # by which our error may exceed theirs

    @property
    def speedup(self) -> float:
        return self.seconds[1] / self.seconds[0]

    @property
    def is_right(self) -> bool:
        return self.errors[0] <= max(self.margin * self.errors[1], FROBENIUS_LIMITS["hopper"])

    def line(self, title: str, target: float | None = None) -> Line:
        times = "{:.3f}/{:.3f} ms".format(*(1e3 * x for x in self.seconds))
        errors = "{:.1e}/{:.1e}".format(*self.errors)
        text = f"{title}{f', target {target}x' if target else ''}: {self.speedup:5.2f}x {times}, error {errors}"
        met = self.speedup >= target and self.is_right if target else None
        return Line(met, text, compared(self.seconds, self.errors, self.is_right, title=title))


class Benchmark:
    def __init__(self, at: Setting) -> None:
        self._at, self._tiny, self._algo = at, at.is_small, at.algo()
        torch.manual_seed(0)

    def model(self) -> Iterator[Line]:
        with self._at.device:
            model = Decoder(2, 32, 2, 100) if self._tiny else Decoder()
            tokens = torch.randint(model.words.num_embeddings, (2, 17) if self._tiny else (8, 1025))

        def step(model: Decoder, tokens: Tensor, context: _Context = contextlib.nullcontext) -> list[Tensor]:
            with context():
                logits = model(tokens[:, :-1])
                loss = functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())
            return [logits.detach(), *torch.autograd.grad(loss, list(model.parameters()))]

        # One sequence at a time, since FP64 attention keeps its whole matrices.
        double = copy.deepcopy(model).double()
        logits, gradients = [], [torch.zeros_like(x) for x in double.parameters()]
        for sequence in tokens.split(1):
            own, *parts = step(double, sequence)
            logits.append(own)
            for total, part in zip(gradients, parts, strict=True):
                total += part / len(tokens)
        del double, parts
        steps = partial(step, model, tokens, partial(ape.torch.precision, self._algo)), partial(step, model, tokens)

        def errors_of(run: Callable[[], list[Tensor]]) -> tuple[float, float, float]:
            own, *parts = run()
            together = relative_error(_joined(parts), _joined(gradients))
            return relative_error(own, torch.cat(logits)), together, max(map(relative_error, parts, gradients))

        errors = [errors_of(run) for run in steps]
        seconds = self._seconds(steps, budget=1.5)
        for name, ours, theirs in zip(("logits", "all gradients", "worst gradient"), *errors, strict=True):
            yield Result(seconds, (ours, theirs), margin=1.5).line(f"GPT-2 medium, {name}", 1.8)

    def complex(self) -> Iterator[Line]:
        a, b = self._at.normal(2, *[48 if self._tiny else 4096] * 2, dtype=torch.complex64)
        for name, left in (("a @ b", a), ("a.mH @ b", a.mH)):
            steps = partial(ape.matmul, left, b, algo=self._algo), partial(torch.matmul, left, b)
            result = self._compare(steps, left.cdouble() @ b.cdouble())
            yield result.line(f"complex64, n = {len(a)}, `{name}`, against PyTorch", 3.3 if left is a else None)

    def syrk(self) -> Iterator[Line]:
        a = self._at.normal(*[48 if self._tiny else 8192] * 2)
        ours, exact = partial(ape.syrk, a, algo=self._algo), a.double() @ a.double().T
        result = self._compare((ours, lambda: a @ a.T), exact)
        yield result.line(f"`syrk`, n = {len(a)}, against a full SGEMM", 6)
        if not self._tiny:
            from cupy import asarray, cublas

            x, triangle = asarray(a), torch.zeros_like(a)
            theirs = partial(cublas.syrk, "N", x, out=asarray(triangle), lower=True)
            seconds = self._seconds((ours, theirs), 0.3)
            result = Result(seconds, (result.errors[0], relative_error(triangle.tril(), exact.tril())))
            yield result.line(f"`syrk`, n = {len(a)}, against SSYRK, which writes one triangle")

    def _compare(self, steps: Sequence[Callable[[], Tensor]], exact: Tensor) -> Result:
        ours, theirs = (relative_error(step(), exact) for step in steps)
        return Result(self._seconds(steps, 0.3), (ours, theirs))

    def _seconds(self, steps: Sequence[Callable[[], object]], budget: float) -> tuple[float, float]:
        ours, theirs = (timing.seconds(step, self._at.place, 1e-4 if self._tiny else budget) for step in steps)
        return ours, theirs


GROUPS: dict[str, Callable[[Benchmark], Iterator[Line]]] = {
    "model": Benchmark.model,
    "complex": Benchmark.complex,
    "syrk": Benchmark.syrk,
}


def main() -> int:
    options, rows = parse_with_words(parser_for("benchmarks.programs", __doc__), [(name,) for name in GROUPS])
    benchmark = Benchmark(Setting(place := place_to_measure(options.tiny)))
    print("Times and errors are ours/theirs.")
    return report((line for (name,) in rows for line in GROUPS[name](benchmark)), options, place.name)


if __name__ == "__main__":
    exit_with(main)

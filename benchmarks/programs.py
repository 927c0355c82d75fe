"""A model, convolutions, complex and Gram matrices on a Hopper GPU: `python -m benchmarks.programs [GROUP ...]`.

Each row times plain calls against PyTorch's in FP32, and measures both results against FP64. The exit status is 1 if a
target is missed or a result is wrong.
"""

import contextlib
import copy
import statistics
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

import ape
import ape.torch
from ape.measure import timing
from ape.measure.accuracy import relative_error
from ape.measure.validation import FROBENIUS_LIMITS
from benchmarks.command import exit_with, parser_for
from benchmarks.gpt2 import Decoder
from benchmarks.layers import NETWORKS, Layer
from benchmarks.report import Line, report
from benchmarks.setting import place_to_measure

_CHECKED_IMAGES = 2


def _joined(parts: Sequence[Tensor]) -> Tensor:
    return torch.cat([part.flatten() for part in parts])


class Result(NamedTuple):
    seconds: tuple[float, float]  # ours and theirs, as are the errors
    errors: tuple[float, float]

    @property
    def speedup(self) -> float:
        return self.seconds[1] / self.seconds[0]

    @property
    def is_right(self) -> bool:
        return self.errors[0] <= max(self.errors[1], FROBENIUS_LIMITS["hopper"])

    def __str__(self) -> str:
        times = "{:.3f}/{:.3f} ms".format(*(1e3 * x for x in self.seconds))
        return f"{self.speedup:5.2f}x {times}, error " + "{:.1e}/{:.1e}".format(*self.errors)


class Benchmark:
    def __init__(self, tiny: bool) -> None:
        self._tiny, self._place, self._device = tiny, place_to_measure(tiny), "cpu" if tiny else "cuda"
        self._algo = "fp32f" if tiny else "auto"
        torch.manual_seed(0)

    def model(self) -> Iterator[Line]:
        with torch.device(self._device):
            model = Decoder(2, 32, 2, 100) if self._tiny else Decoder()
            tokens = torch.randint(model.words.num_embeddings, (2, 17) if self._tiny else (8, 1025))

        def step(model: Decoder, tokens: Tensor, context: Callable[[], Any] = contextlib.nullcontext) -> list[Tensor]:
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
            result = Result(seconds, (ours, theirs))
            yield result.speedup >= 1.8 and ours <= 1.5 * theirs, f"GPT-2 medium, target 1.8x; {name}: {result}"

    def convolutions(self, memory_format: Any = torch.contiguous_format) -> Iterator[Line]:
        results = []
        for network, layers in NETWORKS.items():
            for layer in layers:
                results.append(result := self._convolution(layer, memory_format))
                yield result.speedup >= 0.9 and result.is_right, f"{network:<9} {layer!s:<23} {result}"
        mean = statistics.geometric_mean(result.speedup for result in results)
        yield mean >= 1.5, f"conv2d, target 1.5x and 0.9x for each layer: geometric mean {mean:.2f}x"

    def complex(self) -> Iterator[Line]:
        a, b = self._normal(2, *[48 if self._tiny else 4096] * 2, dtype=torch.complex64)
        for name, left in (("a @ b", a), ("a.mH @ b", a.mH)):
            steps = partial(ape.matmul, left, b, algo=self._algo), partial(torch.matmul, left, b)
            result = self._compare(steps, left.cdouble() @ b.cdouble())
            met = result.speedup >= 3.3 and result.is_right
            yield met if left is a else None, f"complex64 {name}{', target 3.3x' * (left is a)}: {result}"

    def syrk(self) -> Iterator[Line]:
        a = self._normal(*[48 if self._tiny else 8192] * 2)
        ours, exact = partial(ape.syrk, a, algo=self._algo), a.double() @ a.double().T
        result = self._compare((ours, lambda: a @ a.T), exact)
        yield result.speedup >= 6 and result.is_right, f"syrk against a full GEMM, target 6x: {result}"
        if not self._tiny:
            from cupy import asarray, cublas

            x, triangle = asarray(a), torch.zeros_like(a)
            theirs = partial(cublas.syrk, "N", x, out=asarray(triangle), lower=True)
            seconds = self._seconds((ours, theirs), 0.3)
            result = Result(seconds, (result.errors[0], relative_error(triangle.tril(), exact.tril())))
            yield None, f"syrk against cuBLAS's SSYRK, which writes one triangle: {result}"

    def _convolution(self, layer: Layer, memory_format: Any) -> Result:
        channels, outputs, side, taps, stride = layer
        images, shrink = (2, 16) if self._tiny else (64, 1)
        channels, outputs, side = (-(-x // shrink) for x in (channels, outputs, side))
        shapes = (images, channels, side, side), (outputs, channels, taps, taps)
        x, weight = (self._normal(*shape).contiguous(memory_format=memory_format) for shape in shapes)
        options: dict[str, Any] = {"stride": stride, "padding": taps // 2}
        steps = partial(ape.conv2d, x, weight, algo=self._algo, **options), partial(torch.conv2d, x, weight, **options)
        return self._compare(steps, torch.conv2d(x[-_CHECKED_IMAGES:].double(), weight.double(), **options), 0.05)

    def _compare(self, steps: Sequence[Callable[[], Tensor]], exact: Tensor, budget: float = 0.3) -> Result:
        ours, theirs = (relative_error(step()[-len(exact) :], exact) for step in steps)
        return Result(self._seconds(steps, budget), (ours, theirs))

    def _seconds(self, steps: Sequence[Callable[[], object]], budget: float) -> tuple[float, float]:
        ours, theirs = (timing.seconds(step, self._place, 1e-4 if self._tiny else budget) for step in steps)
        return ours, theirs

    def _normal(self, *shape: int, dtype: Any = torch.float32) -> Tensor:
        return torch.randn(shape, dtype=dtype, device=self._device)


GROUPS: dict[str, Callable[[Benchmark], Iterator[Line]]] = {
    "model": Benchmark.model,
    "conv2d": Benchmark.convolutions,
    "complex": Benchmark.complex,
    "syrk": Benchmark.syrk,
}
ON_REQUEST: dict[str, Callable[[Benchmark], Iterator[Line]]] = {
    "channels-last": partial(Benchmark.convolutions, memory_format=torch.channels_last),
}


def main() -> int:
    groups = GROUPS | ON_REQUEST
    parser = parser_for("programs", __doc__)
    parser.add_argument("groups", nargs="*", help=f"{', '.join(GROUPS)}; and for conv2d {', '.join(ON_REQUEST)}")
    options = parser.parse_args()
    if unknown := [name for name in options.groups if name not in groups]:
        parser.error(f"there is no group {unknown[0]!r}. The groups are {', '.join(groups)}.")
    benchmark = Benchmark(options.tiny)
    print("Times and errors are ours/theirs.")
    return report((line for name in options.groups or GROUPS for line in groups[name](benchmark)), options.tiny)


if __name__ == "__main__":
    exit_with(main)

"""Convolutions and their gradients on a Hopper GPU: `python -m benchmarks.convolutions [WORD ...]`.

The peer is cuDNN in FP32, with its autotuner on. Each pass is a whole call, by way of autograd for the gradients. The
speed-ups are those of the forward pass, the input's gradient and the weight's: first of `ape.torch`, and then of
PyTorch under `enable`. The errors are the largest of the three passes, against FP64: ours; PyTorch's.
The exit status is 1 if a target is missed, or a result is less accurate than the contract allows.
"""

import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from types import ModuleType
from typing import NamedTuple

import torch
from torch import Tensor

import ape.torch
from ape.measure.accuracy import relative_error
from ape.measure.validation import FROBENIUS_LIMITS
from benchmarks.command import exit_with, parse_with_words, parser_for
from benchmarks.layers import NETWORKS
from benchmarks.report import Line, compared, report
from benchmarks.setting import Setting, enabled, place_to_measure

_MEAN, _LEAST = 1.8, 0.95
_ROUNDS, _SECONDS = 2, 0.01
_CHECKED_IMAGES = 2
_RESULTS = ("output", "input gradient", "weight gradient")  # of the three passes

Step = Callable[[], Tensor]


class Case(NamedTuple):
    model: str
    images: int
    channels: int
    outputs: int
    sides: tuple[int, ...]
    taps: int
    stride: int = 1
    dilation: int = 1
    transposed: bool = False

    @property
    def words(self) -> tuple[str, ...]:
        return "networks" if self.model in NETWORKS else "forms", self.model, self.function

    @property
    def function(self) -> str:
        return f"conv{'_transpose' if self.transposed else ''}{len(self.sides)}d"

    def bound(self, owner: ModuleType) -> Callable[[Tensor, Tensor], Tensor]:
        padding = (self.taps - self.stride) // 2 if self.transposed else (self.taps - 1) // 2 * self.dilation
        return partial(getattr(owner, self.function), stride=self.stride, padding=padding, dilation=self.dilation)

    def __str__(self) -> str:
        sides, mark = "x".join(map(str, self.sides)), "T" if self.transposed else ""
        return f"{self.model} {self.channels}>{self.outputs} at {sides}, {self.taps}/{self.stride}{mark}"


# The other forms have the shapes of those models' layers with 64 channels or more.
CASES = [
    *(
        Case(name, 64, x.channels, x.outputs, (x.side, x.side), x.taps, x.stride)
        for name, layers in NETWORKS.items()
        for x in layers
    ),
    *(Case("3D-U-Net", 2, 64 << i, 64 << i, (64 >> i,) * 3, 3) for i in range(3)),
    *(Case("3D-U-Net", 2, 64 << i, 128 << i, (64 >> i,) * 3, 3, 2) for i in range(2)),
    *(Case("3D-U-Net", 2, 128 << i, 64 << i, (32 >> i,) * 3, 2, 2, transposed=True) for i in range(2)),
    *(Case("R3D-18", 16, 64 << i, 64 << i, (16 >> i, 56 >> i, 56 >> i), 3) for i in range(4)),
    Case("Whisper", 16, 80, 768, (3000,), 3),
    Case("Whisper", 16, 768, 768, (3000,), 3, 2),
    Case("wav2vec2", 8, 512, 512, (16000,), 3, 2),
    Case("wav2vec2", 8, 512, 512, (1000,), 2, 2),
    *(Case("HiFi-GAN", 16, width, width, (n,), 7, dilation=3) for width, n in ((256, 256), (128, 2048), (64, 4096))),
    *(Case("HiFi-GAN", 16, 512 >> i, 256 >> i, (32 << 3 * i,), 16, 8, transposed=True) for i in range(2)),
    *(Case("DCGAN", 128, 512 >> i, 256 >> i, (4 << i,) * 2, 4, 2, transposed=True) for i in range(3)),
    *(Case("U-Net", 8, 1024 >> i, 512 >> i, (32 << i,) * 2, 2, 2, transposed=True) for i in range(4)),
]


def _tensors(case: Case, at: Setting, is_channels_last: bool) -> list[Tensor]:
    """A layer's random input, weight and gradient of the result."""
    channels = (case.channels, case.outputs) if case.transposed else (case.outputs, case.channels)
    shapes = (case.images, case.channels, *case.sides), (*channels, *[case.taps] * len(case.sides))
    x, weight = (at.normal(*shape) for shape in shapes)
    if is_channels_last:
        x, weight = (y.movedim(1, -1).contiguous().movedim(-1, 1) for y in (x, weight))
    return [x, weight, torch.randn_like(case.bound(torch)(x, weight))]


def _passes(function: Callable[[Tensor, Tensor], Tensor], x: Tensor, weight: Tensor, grad: Tensor) -> list[Step]:
    def gradient(at: int) -> Step:
        inputs = [y.detach().requires_grad_(i == at) for i, y in enumerate((x, weight))]
        result = function(*inputs)
        return lambda: torch.autograd.grad(result, inputs[at], grad, retain_graph=True)[0]

    return [partial(function, x, weight), gradient(0), gradient(1)]


def _errors(case: Case, x: Tensor, weight: Tensor, grad: Tensor) -> list[float]:
    tensors = x[:_CHECKED_IMAGES], weight, grad[:_CHECKED_IMAGES]
    exact = [step() for step in _passes(case.bound(torch), *(y.double() for y in tensors))]
    results = ([step() for step in _passes(case.bound(owner), *tensors)] for owner in (ape.torch, torch))
    return [max(map(relative_error, each, exact)) for each in results]


def _race(ours: Step, theirs: Step, at: Setting) -> list[float]:
    """The seconds of `theirs`, of `ours`, and of `theirs` under `enable`."""
    seconds = partial(at.seconds, budget=_SECONDS)

    def routed() -> float:
        with enabled("auto"):
            return seconds(theirs)

    rounds = [(seconds(theirs), seconds(ours), routed()) for _ in range(_ROUNDS)]
    return [*map(min, zip(*rounds, strict=True))]


def lines(cases: list[Case], at: Setting, is_channels_last: bool) -> Iterator[Line]:
    groups = defaultdict(list)
    for case in cases:
        torch.manual_seed(0)
        small = case._replace(images=1, channels=4, outputs=4, sides=tuple(min(side, 8) for side in case.sides))
        tensors = _tensors(small if at.is_small else case, at, is_channels_last)
        ours, theirs = (_passes(case.bound(owner), *tensors) for owner in (ape.torch, torch))
        times = [*map(partial(_race, at=at), ours, theirs)]
        direct, routed = ([seconds[0] / seconds[way] for seconds in times] for way in (1, 2))
        groups[case.words[0]].append(direct)
        speedups = " ".join(f"{x:5.2f}" for x in (*direct, *routed))
        error, peer = _errors(case, *tensors)
        is_right = error <= max(peer, FROBENIUS_LIMITS["hopper"])
        yield Line(is_right and min(routed) >= _LEAST, f"{case!s:<40} {speedups}  {error:.1e}; {peer:.1e}")
        for makes, (plain, own, switched) in zip(_RESULTS, times, strict=True):
            labels = {"group": case.words[0], "layer": str(case), "makes": makes, "routed_seconds": switched}
            yield Line(None, "", compared((own, plain), (error, peer), is_right, **labels))
    for name, rows in groups.items():
        each = [*map(statistics.geometric_mean, zip(*rows, strict=True))]
        mean = statistics.geometric_mean(each)
        title = f"{name}, geometric mean {mean:.2f}"
        yield Line(mean >= _MEAN, f"{title:<40} " + " ".join(f"{x:5.2f}" for x in each))


def main() -> int:
    parser = parser_for("benchmarks.convolutions", __doc__)
    parser.add_argument("--channels-last", action="store_true", help="store the tensors that way")
    options, rows = parse_with_words(parser, [case.words for case in CASES])
    place = place_to_measure(options.tiny)
    torch.autograd.set_multithreading_enabled(False)  # a model wakes autograd's thread once a step, not once a layer
    print(f"{'':<5}{'layer':<40} {'ape.torch':>17} {'under enable':>17}  errors")
    chosen = [case for case in CASES if case.words in rows]
    return report(lines(chosen, Setting(place), options.channels_last), options, place.name)


if __name__ == "__main__":
    exit_with(main)

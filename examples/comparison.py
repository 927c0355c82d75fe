"""Run one PyTorch program twice, in native FP32 and under `ape.torch.precision`, and compare.

Only the LU calls ape itself. A time is that of the whole program, from inputs on the GPU to its answer: the median of
three runs, after one that compiles kernels. Native FP32 has TF32 off, and cuDNN's autotuner on.
"""

import argparse
import statistics
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

import ape.torch
from ape.measure.timing import wall_seconds

Agreement = tuple[bool, str]  # whether two answers agree, and by what measure


@dataclass(frozen=True)
class Application:
    name: str
    inputs: Callable[[bool], tuple[Any, ...]]  # given whether to keep them small
    program: Callable[..., Any]
    agreement: Callable[..., Agreement]  # of ape's answer and the native one, followed by the inputs
    with_ape: Callable[..., Any] | None = None  # the program, if it is rewritten to call ape


@dataclass(frozen=True)
class Comparison:
    name: str
    agrees: bool
    evidence: str
    seconds: float | None = None  # these two are measured on a GPU only
    native_seconds: float | None = None

    def __str__(self) -> str:
        speed = "Speed was not measured: that takes a GPU."
        if self.seconds and self.native_seconds:
            ratio = self.native_seconds / self.seconds
            speed = f"Speed-up {ratio:.2f}x: {self.seconds:.3f} s, from {self.native_seconds:.3f} s."
        return f"{self.name}: the answers {'agree' if self.agrees else 'DIFFER'} ({self.evidence}). {speed}"


def compare(application: Application, small: bool, on_cpu: bool = False) -> Comparison:
    on_gpu = torch.cuda.is_available() and not on_cpu
    torch.backends.cuda.matmul.fp32_precision = torch.backends.cudnn.conv.fp32_precision = "ieee"
    torch.backends.cudnn.benchmark = True
    torch.manual_seed(0)
    with torch.device("cuda" if on_gpu else "cpu"):
        inputs = application.inputs(small)

    def native() -> Any:
        ape.disable()  # which takes away the kernels that `precision` put in
        return application.program(*inputs)

    def emulated() -> Any:
        algo = "auto" if on_gpu else "fp32f"  # on a CPU, `auto` would not emulate
        if application.with_ape:
            return application.with_ape(*inputs, algo=algo)
        with ape.torch.precision(algo):
            return application.program(*inputs)

    agrees, evidence = application.agreement(emulated(), native(), *inputs)
    rounds = 3 if on_gpu else 0
    turns = [[wall_seconds(run, torch.cuda.synchronize) for run in (emulated, native)] for _ in range(rounds)]
    return Comparison(application.name, agrees, evidence, *map(statistics.median, zip(*turns, strict=True)))


def main(application: Application, description: str | None) -> None:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--small", action="store_true", help="use small inputs, as it always does without a GPU")
    comparison = compare(application, parser.parse_args().small or not torch.cuda.is_available())
    print(comparison)
    sys.exit(not comparison.agrees)

"""What the benchmarks against PyTorch do first."""

import contextlib
import sys
from collections.abc import Iterator

import torch

import ape
from ape.measure import machine
from ape.measure.machine import Place


def _allow_tf32(is_allowed: bool) -> None:
    """By the older flags, which libraries still read."""
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = is_allowed


@contextlib.contextmanager
def tf32() -> Iterator[None]:
    _allow_tf32(True)
    try:
        yield
    finally:
        _allow_tf32(False)


@contextlib.contextmanager
def enabled(algo: str) -> Iterator[None]:
    ape.enable(algo)
    try:
        yield
    finally:
        ape.disable()


def place_to_measure(tiny: bool) -> Place:
    """Turn TF32 off and cuDNN's autotuner on, and say where the run is. It takes a GPU, unless it is `tiny`."""
    place, reason = (machine.CPU, None) if tiny else machine.best_place()
    if reason or not (tiny or torch.cuda.is_available()):
        sys.exit(f"This benchmark needs a GPU: {reason or 'PyTorch was built without CUDA'}.")
    _allow_tf32(False)
    torch.backends.cudnn.benchmark = True
    print(f"ape {ape.__version__} on the {place.name}, against PyTorch {torch.__version__} with TF32 off")
    return place

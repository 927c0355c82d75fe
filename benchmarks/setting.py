"""What the benchmarks against PyTorch do first."""

import sys

import torch

import ape
from ape.measure import machine
from ape.measure.machine import Place


def place_to_measure(tiny: bool) -> Place:
    """Turn TF32 off, and say where the run is. It takes a GPU, unless it is `tiny`."""
    place, reason = (machine.CPU, None) if tiny else machine.best_place()
    if reason or not (tiny or torch.cuda.is_available()):
        sys.exit(f"This benchmark needs a GPU: {reason or 'PyTorch was built without CUDA'}.")
    torch.backends.cuda.matmul.fp32_precision = torch.backends.cudnn.conv.fp32_precision = "ieee"
    print(f"ape {ape.__version__} on the {place.name}, against PyTorch {torch.__version__} with TF32 off")
    return place

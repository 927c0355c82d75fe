"""The ways to multiply two FP32 matrices that the results compare."""

import importlib.util
import os
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

import ape
from ape.measure.timing import Step
from paper_repro.machine import Machine

Method = Callable[[Tensor, Tensor], Step]  # does what is not to be timed, and returns the call

NATIVE = "native FP32"

# BF16_BF16_F32_X9 is left out: on Hopper it gives plain TF32's result.
_JAX_PRESETS = ("BF16_BF16_F32_X3", "BF16_BF16_F32_X6", "TF32_TF32_F32_X3")
_TRITON_PRECISIONS = ("bf16x3", "bf16x6", "tf32x3")


def _calling(function: Callable[[Tensor, Tensor], Tensor]) -> Method:
    return lambda a, b: partial(function, a, b)


def _tf32(a: Tensor, b: Tensor) -> Tensor:
    torch.backends.cuda.matmul.fp32_precision = "tf32"
    try:
        return a @ b
    finally:
        torch.backends.cuda.matmul.fp32_precision = "ieee"


def _jax(preset: str, a: Tensor, b: Tensor) -> Step:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # or it would take most of the GPU's memory
    import jax

    product = jax.jit(partial(jax.numpy.dot, precision=jax.lax.DotAlgorithmPreset[preset]))
    return partial(product, jax.dlpack.from_dlpack(a), jax.dlpack.from_dlpack(b))


def _triton(precision: str, a: Tensor, b: Tensor) -> Step:
    from paper_repro.triton_matmul import matmul

    return partial(matmul, a, b, precision)


def of_ape(machine: Machine, *algos: str) -> dict[str, Method]:
    return {f"ape {algo}": _calling(partial(ape.gemm_fp32, algo=algo, engine=machine.engine)) for algo in algos}


def of_pytorch(machine: Machine, tf32: bool = False) -> dict[str, Method]:
    """On a GPU these are cuBLAS's."""
    return {NATIVE: _calling(torch.mm)} | ({"cuBLAS TF32": _calling(_tf32)} if tf32 and machine.on_gpu else {})


def of_other_libraries(machine: Machine) -> dict[str, Method]:
    """The split products of JAX and Triton, where those are installed. They need a GPU."""
    found: dict[str, Method] = {}
    if machine.on_gpu and importlib.util.find_spec("jax"):
        found |= {f"JAX {x.partition('_')[0].lower()}{x[-2:].lower()}": partial(_jax, x) for x in _JAX_PRESETS}
    if machine.on_gpu and importlib.util.find_spec("triton"):
        found |= {f"Triton {x}": partial(_triton, x) for x in _TRITON_PRECISIONS}
    return found

"""The ways to multiply two FP32 matrices that the results compare, and how they are timed."""

import importlib.util
import os
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

import ape
from ape.measure.timing import BUDGET, Step, sustained_seconds
from benchmarks.setting import Setting, tf32

Method = Callable[[Tensor, Tensor], Step]  # does what is not to be timed, and returns the call

NATIVE = "native FP32"

# BF16_BF16_F32_X9 is left out: on Hopper it gives plain TF32's result.
_JAX_PRESETS = ("BF16_BF16_F32_X3", "BF16_BF16_F32_X6", "TF32_TF32_F32_X3")
_TRITON_PRECISIONS = ("bf16x3", "bf16x6", "tf32x3")


def _calling(function: Callable[[Tensor, Tensor], Tensor]) -> Method:
    return lambda a, b: partial(function, a, b)


def _tf32(a: Tensor, b: Tensor) -> Tensor:
    with tf32():
        return a @ b


def _jax(preset: str, a: Tensor, b: Tensor) -> Step:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # or it would take most of the GPU's memory
    import jax

    product = jax.jit(partial(jax.numpy.dot, precision=jax.lax.DotAlgorithmPreset[preset]))
    return partial(product, jax.dlpack.from_dlpack(a), jax.dlpack.from_dlpack(b))


def _triton(precision: str, a: Tensor, b: Tensor) -> Step:
    from paper_repro.triton_matmul import matmul

    return partial(matmul, a, b, precision)


def of_ape(at: Setting, *algos: str) -> dict[str, Method]:
    return {f"ape {algo}": _calling(partial(ape.gemm_fp32, algo=algo, engine=at.engine)) for algo in algos}


def of_pytorch(at: Setting, with_tf32: bool = False) -> dict[str, Method]:
    """PyTorch's own products, which on a GPU are cuBLAS's."""
    return {NATIVE: _calling(torch.mm)} | ({"cuBLAS TF32": _calling(_tf32)} if with_tf32 and at.place.is_gpu else {})


def of_other_libraries(at: Setting) -> dict[str, Method]:
    """The split products of JAX and Triton, where those are installed. They need a GPU."""
    found: dict[str, Method] = {}
    if at.place.is_gpu and importlib.util.find_spec("jax"):
        found |= {f"JAX {x.partition('_')[0].lower()}{x[-2:].lower()}": partial(_jax, x) for x in _JAX_PRESETS}
    if at.place.is_gpu and importlib.util.find_spec("triton"):
        found |= {f"Triton {x}": partial(_triton, x) for x in _TRITON_PRECISIONS}
    return found


def sizes(at: Setting) -> list[int]:
    """The powers of two from 128 to 16384, or in a small run the first two."""
    return [128 << i for i in range(at.size(8, 2))]


def seconds(at: Setting, step: Step, budget: float = BUDGET) -> float | None:
    """The mean of back-to-back calls by the wall clock, over about `budget` seconds. None without a GPU."""
    if not at.place.is_gpu:
        return None
    result: object = None

    def call() -> None:
        nonlocal result
        result = step()

    def wait() -> None:
        if hasattr(result, "block_until_ready"):  # JAX launches from a thread of its own
            result.block_until_ready()
        torch.cuda.synchronize()

    return sustained_seconds(call, wait, budget, fewest=2)

"""What the functions take, in code that `torch.compile` can trace."""

from typing import Any

import torch
from torch import Tensor

from ape.algos import parse_algo
from ape.algos.recipes import FLOAT32_ALGOS
from ape.errors import ApeTypeError, ApeValueError

_NAMES = tuple(algo.value for algo in FLOAT32_ALGOS)


def algo_name(algo: Any) -> str:
    name = str(algo).lower() if isinstance(algo, str) else ""
    if name not in _NAMES:
        raise ApeValueError(f"`algo` '{parse_algo(algo)}' cannot multiply float32. Choose from {', '.join(_NAMES)}.")
    return name


def is_dense(x: Tensor) -> bool:
    return x.layout == torch.strided and not x.is_nested


def tensors(**named: Any) -> None:
    first = next(iter(named))
    for name, x in named.items():
        if not isinstance(x, Tensor):
            raise ApeTypeError(f"`{name}` must be a tensor, not {type(x).__name__}.")
        if x.dtype != torch.float32:
            raise ApeTypeError(f"ape.torch takes float32, but `{name}` is {x.dtype}. Pass {name}.float().")
        if not is_dense(x):
            raise ApeTypeError(f"`{name}` is sparse or nested, and ape multiplies dense tensors.")
        if x.device != named[first].device:
            raise ApeValueError(
                f"`{name}` is on {x.device}, but `{first}` is on {named[first].device}. Move them to one device."
            )


def multiply(a: Tensor, b: Tensor) -> bool:
    """Whether the shapes suit `torch.matmul`."""
    if a.ndim == 0 or b.ndim == 0 or a.shape[-1] != b.shape[-2 if b.ndim > 1 else 0]:
        return False
    return all(x == y or x == 1 or y == 1 for x, y in zip(a.shape[:-2][::-1], b.shape[:-2][::-1], strict=False))


def broadcasts_to(x: Tensor, shape: tuple[int, ...]) -> bool:
    return x.ndim <= len(shape) and all(m == n or m == 1 for m, n in zip(x.shape[::-1], shape[::-1], strict=False))


def form_a_layer(input: Tensor, weight: Tensor, bias: Tensor | None) -> bool:
    """Whether the shapes suit `linear`."""
    if input.ndim == 0 or weight.ndim not in (1, 2) or input.shape[-1] != weight.shape[-1]:
        return False
    return bias is None or broadcasts_to(bias, (*input.shape[:-1], *weight.shape[:-1]))

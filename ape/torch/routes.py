"""Which calls of PyTorch's functions ape can take, and as what.

A route takes the arguments of one of those functions, and returns None to leave the call to PyTorch. Wrong calls are
left too, so that they raise what they always did.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ape.errors import ApeTypeError, ApeValueError
from ape.torch import checks
from ape.torch.functions import affine
from ape.torch.layers import convolved, convolved_transposed
from ape.torch.sharding import SHARDED_TYPES

KNOWN_TYPES = (Tensor, torch.nn.Parameter, *SHARDED_TYPES)


def are_ours(*tensors: Any) -> bool:
    for x in tensors:
        if type(x) not in KNOWN_TYPES or x.dtype != torch.float32 or not checks.is_dense(x):
            return False
        if x.device != tensors[0].device:
            return False
    device = tensors[0].device.type
    return device in ("cpu", "cuda") and not torch.is_autocast_enabled(device)


def _matmul(algo: str, input: Any, other: Any) -> Tensor | None:
    return affine(input, other, None, algo) if are_ours(input, other) and checks.suit_matmul(input, other) else None


def _mm(algo: str, input: Any, mat2: Any) -> Tensor | None:
    return _matmul(algo, input, mat2) if are_ours(input, mat2) and input.ndim == mat2.ndim == 2 else None


def _bmm(algo: str, input: Any, mat2: Any) -> Tensor | None:
    if are_ours(input, mat2) and input.ndim == mat2.ndim == 3 and input.shape[0] == mat2.shape[0]:
        return _matmul(algo, input, mat2)
    return None


def _addmm(algo: str, input: Any, mat1: Any, mat2: Any, beta: Any = 1, alpha: Any = 1) -> Tensor | None:
    if are_ours(input, mat1, mat2) and mat1.ndim == mat2.ndim == 2:
        return _added(algo, input, mat1, mat2, beta, alpha)
    return None


def _baddbmm(algo: str, input: Any, batch1: Any, batch2: Any, beta: Any = 1, alpha: Any = 1) -> Tensor | None:
    if are_ours(input, batch1, batch2) and batch1.ndim == batch2.ndim == 3 and batch1.shape[0] == batch2.shape[0]:
        return _added(algo, input, batch1, batch2, beta, alpha)
    return None


def _added(algo: str, input: Tensor, a: Tensor, b: Tensor, beta: Any, alpha: Any) -> Tensor | None:
    if not (checks.suit_matmul(a, b) and checks.broadcasts_to(input, (*a.shape[:-1], b.shape[-1]))):
        return None
    if not all(type(x) in (int, float) and x != 0 for x in (alpha, beta)):  # a zero must hide its operand's NaNs
        return None
    bias = input if beta == 1 else input * beta
    return affine(a, b, bias, algo) if alpha == 1 else bias.add(affine(a, b, None, algo), alpha=alpha)


def _linear(algo: str, input: Any, weight: Any, bias: Any = None) -> Tensor | None:
    if are_ours(input, weight, *([] if bias is None else [bias])) and checks.suit_linear(input, weight, bias):
        return affine(input, weight.t(), bias, algo)
    return None


def _convolution(function: Callable[..., Tensor], axes: int) -> Callable[..., Tensor | None]:
    def route(algo: str, input: Any, weight: Any, bias: Any = None, *others: Any, **options: Any) -> Tensor | None:
        if not are_ours(input, weight, *([] if bias is None else [bias])):
            return None
        try:
            return function(axes, algo, input, weight, bias, *others, **options)
        except (ApeTypeError, ApeValueError):
            return None

    return route


_PLAIN = ("bias", "stride", "padding", "dilation", "groups")
_TRANSPOSED = ("bias", "stride", "padding", "output_padding", "groups", "dilation")

# A function's route, the names of the arguments that it needs, and the options that it understands.
ROUTES: dict[Any, tuple[Callable[..., Tensor | None], tuple[str, ...], tuple[str, ...]]] = {
    function: (route, needed, options)
    for functions, route, needed, options in (
        ((torch.matmul, torch.linalg.matmul, Tensor.matmul, Tensor.__matmul__), _matmul, ("input", "other"), ()),
        ((torch.mm, Tensor.mm), _mm, ("input", "mat2"), ()),
        ((torch.bmm, Tensor.bmm), _bmm, ("input", "mat2"), ()),
        ((torch.addmm, Tensor.addmm), _addmm, ("input", "mat1", "mat2"), ("beta", "alpha")),
        ((torch.baddbmm, Tensor.baddbmm), _baddbmm, ("input", "batch1", "batch2"), ("beta", "alpha")),
        ((torch.nn.functional.linear,), _linear, ("input", "weight"), ("bias",)),
    )
    for function in functions
}
for _axes in (1, 2, 3):
    ROUTES[getattr(torch, f"conv{_axes}d")] = _convolution(convolved, _axes), ("input", "weight"), _PLAIN
    ROUTES[getattr(torch, f"conv_transpose{_axes}d")] = (
        _convolution(convolved_transposed, _axes),
        ("input", "weight"),
        _TRANSPOSED,
    )


def routed(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], algo: str) -> Tensor | None:
    """Return the result of a function in `ROUTES`, or None to leave the call to PyTorch."""
    route, needed, options = ROUTES[function]
    names = (*needed, *options)[len(args) :]
    fits = all(name in names for name in kwargs) and all(name in kwargs for name in needed[len(args) :])
    return route(algo, *args, **kwargs) if fits and len(args) <= len(needed) + len(options) else None

"""What the functions take, in code that `torch.compile` can trace."""

import operator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ape.algos import FLOAT32_ALGOS, FLOAT64_ALGOS, parse_algo
from ape.errors import ApeTypeError, ApeValueError

_SINGLE, _DOUBLE = (tuple(algo.value for algo in algos) for algos in (FLOAT32_ALGOS, FLOAT64_ALGOS))
_ALGOS = {torch.float32: _SINGLE, torch.complex64: _SINGLE, torch.float64: _DOUBLE, torch.complex128: _DOUBLE}


def algo_name(algo: Any, dtype: torch.dtype = torch.float32) -> str:
    name = str(algo).lower() if isinstance(algo, str) else ""
    if name not in _ALGOS[dtype]:
        kind, choices = str(dtype).removeprefix("torch."), ", ".join(_ALGOS[dtype])
        raise ApeValueError(f"`algo` '{parse_algo(algo)}' cannot multiply {kind}. Choose from {choices}.")
    return name


def is_dense(x: Tensor) -> bool:
    return x.layout == torch.strided and not x.is_nested


def tensors(**named: Any) -> None:
    for name, x in named.items():
        if isinstance(x, Tensor) and x.dtype != torch.float32:
            is_exact = x.element_size() <= 2
            way_out = f"Pass {name}.float()." if is_exact else "Call PyTorch's own function, which keeps that type."
            raise ApeTypeError(f"This call takes float32, but `{name}` is {x.dtype}. {way_out}")
    dense_tensors(**named)


def factors(**named: Any) -> None:
    """The same for a product's, which may all be float64 or complex instead."""
    dense_tensors(**named)
    first = next(iter(named))
    if any(x.dtype not in _ALGOS for x in named.values()):
        tensors(**named)
    for name, x in named.items():
        if x.dtype != named[first].dtype:
            raise ApeTypeError(
                f"`{name}` is {x.dtype}, but `{first}` is {named[first].dtype}. Cast one to the other's."
            )


def dense_tensors(**named: Any) -> None:
    first = next(iter(named))
    for name, x in named.items():
        if not isinstance(x, Tensor):
            raise ApeTypeError(f"`{name}` must be a tensor, not {type(x).__name__}.")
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


def convolution(
    input: Tensor, weight: Tensor, bias: Tensor | None, stride: Any, padding: Any, dilation: Any, groups: Any
) -> dict[str, Any]:
    """Check the arguments of `conv2d`, and return the options that give its operator's geometry."""
    groups = _integer("groups", groups, 1)
    _form_a_convolution(input, weight, bias, groups)
    stride, dilation = _pair("stride", stride, 1), _pair("dilation", dilation, 1)
    spans = [(weight.shape[2 + axis] - 1) * dilation[axis] for axis in range(2)]
    if not isinstance(padding, str):
        both_sides = [2 * side for side in _pair("padding", padding, 0)]
    elif padding not in ("same", "valid"):
        raise ApeValueError(f"Unknown `padding` '{padding}'. Pass 'same', 'valid', an integer or a pair.")
    elif padding == "same" and stride != [1, 1]:
        raise ApeValueError(f"`padding` 'same' needs a `stride` of 1, not {tuple(stride)}.")
    else:
        both_sides = spans if padding == "same" else [0, 0]
    room = [input.shape[axis - 2] + both_sides[axis] - spans[axis] for axis in range(2)]
    if room[0] < 1 or room[1] < 1:
        raise ApeValueError(
            f"`weight` spans {spans[0] + 1} by {spans[1] + 1} entries, more than the padded `input`'s "
            f"{room[0] + spans[0]} by {room[1] + spans[1]}."
        )
    return {
        "size": [(room[axis] - 1) // stride[axis] + 1 for axis in range(2)],
        "stride": stride,
        "padding": [total // 2 for total in both_sides],
        "dilation": dilation,
        "groups": groups,
    }


def _form_a_convolution(input: Tensor, weight: Tensor, bias: Tensor | None, groups: int) -> None:
    if input.ndim not in (3, 4) or weight.ndim != 4 or any(n == 0 for n in (*input.shape[-3:], *weight.shape)):
        raise ApeValueError(
            f"`input` has shape {tuple(input.shape)} and `weight` {tuple(weight.shape)}, but they must be "
            "(N, C, H, W) or (C, H, W), and (K, C / groups, R, S). Only N may be 0."
        )
    if input.shape[-3] != weight.shape[1] * groups or weight.shape[0] % groups != 0:
        raise ApeValueError(
            f"`input` has {input.shape[-3]} channels and `weight` has shape {tuple(weight.shape)}, "
            f"which do not make {groups} `groups`."
        )
    if bias is not None and (bias.ndim != 1 or bias.shape[0] != weight.shape[0]):
        raise ApeValueError(f"`bias` has shape {tuple(bias.shape)}, but the result has {weight.shape[0]} channels.")


def _pair(name: str, value: Any, least: int) -> list[int]:
    values = value if isinstance(value, (tuple, list)) else (value,)
    if len(values) not in (1, 2):
        raise ApeValueError(f"`{name}` must be an integer or a pair, not {value}.")
    return [_integer(name, values[0], least), _integer(name, values[-1], least)]


def _integer(name: str, value: Any, least: int) -> Any:
    if isinstance(value, np.integer):
        value = operator.index(value)
    if isinstance(value, bool) or not isinstance(value, (int, torch.SymInt)):
        raise ApeTypeError(f"`{name}` takes integers, not {type(value).__name__}.")
    if value < least:
        raise ApeValueError(f"`{name}` must be at least {least}, not {value}.")
    return value

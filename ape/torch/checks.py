"""What the functions take, in code that `torch.compile` can trace."""

import operator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ape.algos import FLOAT32_ALGOS, FLOAT64_ALGOS, parse_algo
from ape.dispatch.checks import windows
from ape.dispatch.checks.windows import ConvOptions
from ape.errors import ApeTypeError, ApeValueError

_SINGLE, _DOUBLE = (tuple(algo.value for algo in algos) for algos in (FLOAT32_ALGOS, FLOAT64_ALGOS))
_ALGOS = {torch.float32: _SINGLE, torch.complex64: _SINGLE, torch.float64: _DOUBLE, torch.complex128: _DOUBLE}
_SIDES = {1: "L", 2: "H, W", 3: "D, H, W"}
_COUNTS = {1: "an integer", 2: "an integer or a pair", 3: "an integer or three"}


def algo_name(algo: Any, dtype: torch.dtype = torch.float32) -> str:
    name = str(algo).lower() if isinstance(algo, str) else ""
    if name not in _ALGOS[dtype]:
        kind, choices = str(dtype).removeprefix("torch."), ", ".join(_ALGOS[dtype])
        raise ApeValueError(f"`algo` '{parse_algo(algo)}' cannot multiply {kind}. Choose from {choices}.")
    return name


def is_dense(x: Tensor) -> bool:
    """Dynamo traces no sparse tensor, and refuses to read a layout in a custom function's `backward`."""
    return (torch.compiler.is_dynamo_compiling() or x.layout == torch.strided) and not x.is_nested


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


def suit_matmul(a: Tensor, b: Tensor) -> bool:
    """Whether the shapes suit `torch.matmul`."""
    if a.ndim == 0 or b.ndim == 0 or a.shape[-1] != b.shape[-2 if b.ndim > 1 else 0]:
        return False
    return all(x == y or x == 1 or y == 1 for x, y in zip(a.shape[:-2][::-1], b.shape[:-2][::-1], strict=False))


def broadcasts_to(x: Tensor, shape: tuple[int, ...]) -> bool:
    return x.ndim <= len(shape) and all(m == n or m == 1 for m, n in zip(x.shape[::-1], shape[::-1], strict=False))


def suit_linear(input: Tensor, weight: Tensor, bias: Tensor | None) -> bool:
    """Whether the shapes suit `linear`."""
    if input.ndim == 0 or weight.ndim not in (1, 2) or input.shape[-1] != weight.shape[-1]:
        return False
    return bias is None or broadcasts_to(bias, (*input.shape[:-1], *weight.shape[:-1]))


def convolution(
    axes: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: Any,
    is_transposed: bool = False,
    output_padding: Any = 0,
) -> dict[str, Any]:
    """Check a convolution's arguments, and return the options that give its operator's geometry."""
    groups = _integer("groups", groups, 1)
    _check_axes(axes, input, weight, is_transposed)
    stride, dilation = _each("stride", stride, axes, 1), _each("dilation", dilation, axes, 1)
    if isinstance(padding, str) and not is_transposed:
        padding = None if windows.named_padding(padding, stride, False) is None else [0] * axes
    else:
        padding = _each("padding", padding, axes, 0)
    options = ConvOptions(
        stride, padding, dilation, groups, is_transposed, _each("output_padding", output_padding, axes, 0)
    )
    shape, before = windows.geometry("input", input.shape, weight.shape, None if bias is None else bias.shape, options)
    return {"size": list(shape[-axes:]), "stride": stride, "padding": before, "dilation": dilation, "groups": groups}


def _check_axes(axes: int, input: Tensor, weight: Tensor, is_transposed: bool) -> None:
    has_axes = input.ndim - axes in (1, 2) and weight.ndim == axes + 2
    if not has_axes or any(n == 0 for n in (*input.shape[-1 - axes :], *weight.shape)):
        sides, channels = _SIDES[axes], "C, K / groups" if is_transposed else "K, C / groups"
        raise ApeValueError(
            f"`input` has shape {tuple(input.shape)} and `weight` {tuple(weight.shape)}, but they must be "
            f"(N, C, {sides}) or (C, {sides}), and ({channels}, {sides.lower()}). Only N may be 0."
        )


def _each(name: str, value: Any, axes: int, least: int) -> list[int]:
    values = value if isinstance(value, (tuple, list)) else (value,)
    if len(values) not in (1, axes):
        raise ApeValueError(f"`{name}` must be {_COUNTS[axes]}, not {value}.")
    return [_integer(name, x, least) for x in values] * (axes // len(values))


def _integer(name: str, value: Any, least: int) -> Any:
    if isinstance(value, np.integer):
        value = operator.index(value)
    if isinstance(value, bool) or not isinstance(value, (int, torch.SymInt)):
        raise ApeTypeError(f"`{name}` takes integers, not {type(value).__name__}.")
    if value < least:
        raise ApeValueError(f"`{name}` must be at least {least}, not {value}.")
    return value

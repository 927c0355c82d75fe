"""The checks of the functions' arguments, in code that `torch.compile` can trace."""

import operator
from typing import NamedTuple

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


def algo_name(algo: str, dtype: torch.dtype = torch.float32) -> str:
    name = str(algo).lower() if isinstance(algo, str) else ""
    if name not in _ALGOS[dtype]:
        kind, choices = str(dtype).removeprefix("torch."), ", ".join(_ALGOS[dtype])
        raise ApeValueError(f"`algo` '{parse_algo(algo)}' cannot multiply {kind}. Choose from {choices}.")
    return name


def tensors(**named: object) -> None:
    """Check that all are dense float32 tensors on one device."""
    for name, x in named.items():
        if isinstance(x, Tensor) and x.dtype != torch.float32:
            is_exact = x.element_size() <= 2
            way_out = f"Pass {name}.float()." if is_exact else "Call PyTorch's own function, which keeps that type."
            raise ApeTypeError(f"This call takes float32, but `{name}` is {x.dtype}. {way_out}")
    dense_tensors(**named)


def factors(**named: Tensor) -> None:
    """Check a product's operands, which share one type: float32, float64 or complex."""
    dense_tensors(**named)
    first = next(iter(named))
    if any(x.dtype not in _ALGOS for x in named.values()):
        tensors(**named)
    for name, x in named.items():
        if x.dtype != named[first].dtype:
            raise ApeTypeError(
                f"`{name}` is {x.dtype}, but `{first}` is {named[first].dtype}. Cast one to the other's."
            )


def dense_tensors(**named: Tensor) -> None:
    first = next(iter(named))
    for name, x in named.items():
        if not isinstance(x, Tensor):
            raise ApeTypeError(f"`{name}` must be a tensor, not {type(x).__name__}.")
        # Dynamo traces no sparse tensor, and refuses to read a layout in a custom function's `backward`.
        if (not torch.compiler.is_dynamo_compiling() and x.layout != torch.strided) or x.is_nested:
            raise ApeTypeError(f"`{name}` is sparse or nested, and ape multiplies dense tensors.")
        if x.device != named[first].device:
            raise ApeValueError(
                f"`{name}` is on {x.device}, but `{first}` is on {named[first].device}. Move them to one device."
            )


def can_multiply(a: Tensor, b: Tensor) -> bool:
    """Whether the shapes suit `torch.matmul`."""
    if a.ndim == 0 or b.ndim == 0 or a.shape[-1] != b.shape[-2 if b.ndim > 1 else 0]:
        return False
    return all(x == y or x == 1 or y == 1 for x, y in zip(a.shape[:-2][::-1], b.shape[:-2][::-1], strict=False))


class Layer(NamedTuple):
    """A convolution's options, as the caller gave them."""

    stride: object
    padding: object
    dilation: object
    groups: object
    is_transposed: bool = False
    output_padding: object = 0


def convolution(axes: int, input: Tensor, weight: Tensor, bias: Tensor | None, given: Layer) -> dict[str, object]:
    """Check a convolution's arguments, and return the options that give its operator's geometry."""
    groups = _integer("groups", given.groups, 1)
    _check_axes(axes, input, weight, given.is_transposed)
    stride, dilation = _each("stride", given.stride, axes, 1), _each("dilation", given.dilation, axes, 1)
    if isinstance(given.padding, str) and not given.is_transposed:
        padding = None if windows.named_padding(given.padding, stride, False) is None else [0] * axes
    else:
        padding = _each("padding", given.padding, axes, 0)
    output_padding = _each("output_padding", given.output_padding, axes, 0)
    options = ConvOptions(stride, padding, dilation, groups, given.is_transposed, output_padding)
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


def _each(name: str, value: object, axes: int, least: int) -> list[int]:
    values = value if isinstance(value, (tuple, list)) else (value,)
    if len(values) not in (1, axes):
        raise ApeValueError(f"`{name}` must be {_COUNTS[axes]}, not {value}.")
    return [_integer(name, x, least) for x in values] * (axes // len(values))


def _integer(name: str, value: object, least: int) -> int:
    if isinstance(value, np.integer):
        value = operator.index(value)
    if isinstance(value, bool) or not isinstance(value, (int, torch.SymInt)):
        raise ApeTypeError(f"`{name}` takes integers, not {type(value).__name__}.")
    if value < least:
        raise ApeValueError(f"`{name}` must be at least {least}, not {value}.")
    return value

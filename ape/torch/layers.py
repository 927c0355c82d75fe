"""PyTorch's six convolutions, reduced to the operators. The bias is fused."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ape.algos import Algo
from ape.arrays.of_torch import private
from ape.torch import checks
from ape.torch.bilinear import Bilinear, OperatorOptions
from ape.torch.convolution import INPUT_GRADIENT, OUTPUT

_Lengths = int | Sequence[int]


def conv1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: _Lengths = 1,
    padding: _Lengths | str = 0,
    dilation: _Lengths = 1,
    groups: int = 1,
    *,
    algo: Algo | str = "auto",
) -> Tensor:
    """Return `torch.nn.functional.conv1d` of float32 tensors. Derivatives use the same `algo`."""
    return convolved(1, algo, input, weight, bias, stride, padding, dilation, groups)


def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: _Lengths = 1,
    padding: _Lengths | str = 0,
    dilation: _Lengths = 1,
    groups: int = 1,
    *,
    algo: Algo | str = "auto",
) -> Tensor:
    """Return `torch.nn.functional.conv2d` of float32 tensors. Derivatives use the same `algo`."""
    return convolved(2, algo, input, weight, bias, stride, padding, dilation, groups)


def conv3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: _Lengths = 1,
    padding: _Lengths | str = 0,
    dilation: _Lengths = 1,
    groups: int = 1,
    *,
    algo: Algo | str = "auto",
) -> Tensor:
    """Return `torch.nn.functional.conv3d` of float32 tensors. Derivatives use the same `algo`."""
    return convolved(3, algo, input, weight, bias, stride, padding, dilation, groups)


def conv_transpose1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: _Lengths = 1,
    padding: _Lengths = 0,
    output_padding: _Lengths = 0,
    groups: int = 1,
    dilation: _Lengths = 1,
    *,
    algo: Algo | str = "auto",
) -> Tensor:
    """Return `torch.nn.functional.conv_transpose1d` of float32 tensors. Derivatives use the same `algo`."""
    return convolved_transposed(1, algo, input, weight, bias, stride, padding, output_padding, groups, dilation)


def conv_transpose2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: _Lengths = 1,
    padding: _Lengths = 0,
    output_padding: _Lengths = 0,
    groups: int = 1,
    dilation: _Lengths = 1,
    *,
    algo: Algo | str = "auto",
) -> Tensor:
    """Return `torch.nn.functional.conv_transpose2d` of float32 tensors. Derivatives use the same `algo`."""
    return convolved_transposed(2, algo, input, weight, bias, stride, padding, output_padding, groups, dilation)


def conv_transpose3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: _Lengths = 1,
    padding: _Lengths = 0,
    output_padding: _Lengths = 0,
    groups: int = 1,
    dilation: _Lengths = 1,
    *,
    algo: Algo | str = "auto",
) -> Tensor:
    """Return `torch.nn.functional.conv_transpose3d` of float32 tensors. Derivatives use the same `algo`."""
    return convolved_transposed(3, algo, input, weight, bias, stride, padding, output_padding, groups, dilation)


def convolved(
    axes: int,
    algo: Algo | str,
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: Any = 1,
) -> Tensor:
    checks.tensors(input=input, weight=weight, **({} if bias is None else {"bias": bias}))
    geometry = checks.convolution(axes, input, weight, bias, stride, padding, dilation, groups)
    return _applied(OUTPUT, input, weight, bias, {**geometry, "algo": checks.algo_name(algo)})


def convolved_transposed(
    axes: int,
    algo: Algo | str,
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: Any = 1,
    dilation: Any = 1,
) -> Tensor:
    checks.tensors(input=input, weight=weight, **({} if bias is None else {"bias": bias}))
    geometry = checks.convolution(axes, input, weight, bias, stride, padding, dilation, groups, True, output_padding)
    return _applied(INPUT_GRADIENT, input, weight, bias, {**geometry, "algo": checks.algo_name(algo)})


def _applied(operator: Bilinear, x: Tensor, weight: Tensor, bias: Tensor | None, options: OperatorOptions) -> Tensor:
    """The result is channels-last if an image or volume `x` is, or its `weight`."""
    if x.ndim < weight.ndim:
        return _applied(operator, x.unsqueeze(0), weight, bias, options).squeeze(0)
    channels_last = any(private.suggest_memory_format(y) != torch.contiguous_format for y in (x, weight))
    bias = None if bias is None else bias.view(1, -1, *[1] * (x.ndim - 2))
    return operator(x, weight, bias, {**options, "channels_last": channels_last})

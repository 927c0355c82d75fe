"""PyTorch's six convolutions, reduced to the operators. The bias is fused."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ape.algos import Algo
from ape.arrays.of_torch import private
from ape.torch import checks
from ape.torch.bilinear import Bilinear, OperatorOptions
from ape.torch.checks import Layer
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
    return _convolved(1, algo, input, weight, bias, Layer(stride, padding, dilation, groups))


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
    return _convolved(2, algo, input, weight, bias, Layer(stride, padding, dilation, groups))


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
    return _convolved(3, algo, input, weight, bias, Layer(stride, padding, dilation, groups))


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
    return _convolved(1, algo, input, weight, bias, Layer(stride, padding, dilation, groups, True, output_padding))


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
    return _convolved(2, algo, input, weight, bias, Layer(stride, padding, dilation, groups, True, output_padding))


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
    return _convolved(3, algo, input, weight, bias, Layer(stride, padding, dilation, groups, True, output_padding))


def _convolved(axes: int, algo: Algo | str, input: Tensor, weight: Tensor, bias: Tensor | None, layer: Layer) -> Tensor:
    checks.tensors(input=input, weight=weight, **({} if bias is None else {"bias": bias}))
    options = {**checks.convolution(axes, input, weight, bias, layer), "algo": checks.algo_name(algo)}
    return _applied(INPUT_GRADIENT if layer.is_transposed else OUTPUT, input, weight, bias, options)


def _applied(operator: Bilinear, x: Tensor, weight: Tensor, bias: Tensor | None, options: OperatorOptions) -> Tensor:
    """Apply the operator. Its result is channels-last if an image or volume `x` is, or its `weight`."""
    if x.ndim < weight.ndim:
        return _applied(operator, x.unsqueeze(0), weight, bias, options).squeeze(0)
    channels_last = any(private.suggest_memory_format(y) != torch.contiguous_format for y in (x, weight))
    bias = None if bias is None else bias.view(1, -1, *[1] * (x.ndim - 2))
    return operator(x, weight, bias, {**options, "channels_last": channels_last})

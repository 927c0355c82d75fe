"""Three operators, each of which makes one of a convolution's x, weight and y from the other two.

They are one another's derivatives, and take the same options. `size` is the height and width of the result, and
`padding` is the near side's. Only `OUTPUT` takes a bias, of shape (1, channels, 1, 1).
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ape.torch import windows
from ape.torch.bilinear import ROUTED, Bilinear, Layout, Options, in_front

# A role's axis of channels, along which the groups lie side by side. Axis 0 of x and of y is the batch.
_GROUPED = {"x": 1, "weight": 0, "y": 1, "bias": 1}
_OPERANDS = {"y": ("x", "weight"), "x": ("y", "weight"), "weight": ("x", "y")}


def _empty(role: str, a: Tensor, b: Tensor, size: Sequence[int], groups: int, channels_last: bool) -> Tensor:
    if role == "weight":
        shape = (b.shape[1], a.shape[1] // groups, *size)
    else:
        shape = (a.shape[0], b.shape[0] if role == "y" else b.shape[1] * groups, *size)
    layout = torch.channels_last if channels_last else torch.contiguous_format
    return torch.empty(shape, dtype=a.dtype, device=a.device, memory_format=layout)


def _gradient(of: str, result: str, other: str) -> Callable[[Tensor, Tensor, Layout, Options], Tensor]:
    def rule(grad: Tensor, operand: Tensor, layout: Layout, options: Options) -> Tensor:
        a, b = ({result: grad, other: operand}[role] for role in _OPERANDS[of])
        return _MAKES[of](a, b, None, {**options, "size": list(layout.shape[2:])})

    return rule


def _mapped(
    role: str, length: int, axes: tuple[int | None, ...], a: Tensor, b: Tensor, bias: Tensor | None, options: Options
) -> tuple[Tensor, int]:
    """The axis that `vmap` maps over joins the batch where it can, and otherwise the groups."""
    if role != "weight" and axes[1] is None and axes[2] is None:
        a = in_front(a, axes[0])
        return _MAKES[role](a.flatten(0, 1), b, bias, options).unflatten(0, a.shape[:2]), 0
    grouped = [_GROUPED[name] for name in (*_OPERANDS[role], "bias")]
    a, b, bias = (
        None if x is None else in_front(x, axis).expand(length, -1, -1, -1, -1).movedim(0, at).flatten(at, at + 1)
        for x, axis, at in zip((a, b, bias), axes, grouped, strict=False)
    )
    result = _MAKES[role](a, b, bias, {**options, "groups": options["groups"] * length})
    return result.unflatten(_GROUPED[role], (length, result.shape[_GROUPED[role]] // length)), _GROUPED[role]


def _operator(name: str, role: str, write: Callable[..., None]) -> Bilinear:
    def run(
        a: Tensor,
        b: Tensor,
        bias: Tensor | None,
        *,
        size: Sequence[int],
        stride: Sequence[int],
        padding: Sequence[int],
        dilation: Sequence[int],
        groups: int,
        channels_last: bool,
        algo: str,
    ) -> Tensor:
        result = _empty(role, a, b, size, groups, channels_last)
        axes = [windows.Axis(*axis) for axis in zip(stride, padding, dilation, strict=True)]
        write(a, b, result, None if bias is None else bias.flatten(), axes, groups, algo.removeprefix(ROUTED))
        return result

    def empty(a: Tensor, b: Tensor, bias: Tensor | None, **options: Any) -> Tensor:
        return _empty(role, a, b, options["size"], options["groups"], options["channels_last"])

    first, second = _OPERANDS[role]
    gradients = _gradient(first, role, second), _gradient(second, role, first)
    return Bilinear(name, run, empty, gradients, partial(_mapped, role))


OUTPUT = _operator("conv2d", "y", windows.output)
INPUT_GRADIENT = _operator("conv2d_input_gradient", "x", windows.input_gradient)
WEIGHT_GRADIENT = _operator("conv2d_weight_gradient", "weight", windows.weight_gradient)
_MAKES: dict[str, Bilinear] = {"y": OUTPUT, "x": INPUT_GRADIENT, "weight": WEIGHT_GRADIENT}

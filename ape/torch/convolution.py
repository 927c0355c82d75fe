"""Three operators, each of which makes one of a convolution's x, weight and y from the other two.

They are one another's derivatives, and take the same options. `size` is that of the result's spatial axes, and
`padding` is the near side's. `INPUT_GRADIENT` is also the transposed convolution. That and `OUTPUT` take a bias, which
has the result's axes, all of length 1 but the channels.
"""

import math
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from torch import Tensor

from ape.algos import Algo
from ape.dispatch.checks.convolution import OPERANDS, ConvPass
from ape.routing.aten.convolutions import convolved
from ape.torch.bilinear import Bilinear, GradientLayout, OperatorOptions, in_front

# A role's axis of channels, along which the groups lie side by side. Axis 0 of x and of y is the batch.
_GROUPED = {"x": 1, "weight": 0, "y": 1, "bias": 1}


def _pass(role: str, *options: Any) -> ConvPass:
    """Return the pass with these options, which are in the order of its fields."""
    return ConvPass._make((role, *(tuple(x) if isinstance(x, Sequence) else x for x in options)))


def _gradient(of: str, result: str, other: str) -> Callable[[Tensor, Tensor, GradientLayout, OperatorOptions], Tensor]:
    def rule(grad: Tensor, operand: Tensor, layout: GradientLayout, options: OperatorOptions) -> Tensor:
        a, b = ({result: grad, other: operand}[role] for role in OPERANDS[of])
        return _BY_RESULT[of](a, b, None, {**options, "size": list(layout.shape[2:])})

    return rule


def _mapped(
    role: str,
    length: int,
    axes: tuple[int | None, ...],
    a: Tensor,
    b: Tensor,
    bias: Tensor | None,
    options: OperatorOptions,
) -> tuple[Tensor, int]:
    """Map a pass for `vmap`. The mapped axis joins the batch where it can, and otherwise the groups."""
    if role != "weight" and axes[1] is None and axes[2] is None:
        a = in_front(a, axes[0])
        return _BY_RESULT[role](a.flatten(0, 1), b, bias, options).unflatten(0, a.shape[:2]), 0
    axis_count = 2 + len(options["size"])
    grouped = [_GROUPED[name] for name in (*OPERANDS[role], "bias")]
    a, b, bias = (
        None if x is None else in_front(x, axis).expand(length, *[-1] * axis_count).movedim(0, at).flatten(at, at + 1)
        for x, axis, at in zip((a, b, bias), axes, grouped, strict=False)
    )
    result = _BY_RESULT[role](a, b, bias, {**options, "groups": options["groups"] * length})
    return result.unflatten(_GROUPED[role], (length, result.shape[_GROUPED[role]] // length)), _GROUPED[role]


def _operator(name: str, role: str) -> Bilinear:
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
        how = _pass(role, size, stride, padding, dilation, groups, channels_last)
        return convolved(how, Algo(algo), sys.maxsize, a, b, None if bias is None else bias.flatten())

    def empty(a: Tensor, b: Tensor, bias: Tensor | None, **options: Any) -> Tensor:
        shape = _pass(role, *(options[name] for name in ConvPass._fields[1:])).shape(a.shape, b.shape)
        if options["channels_last"]:
            return a.new_empty(shape[0], *shape[2:], shape[1]).movedim(-1, 1)
        return a.new_empty(shape)

    def terms(a: Sequence[int], b: Sequence[int], result: Sequence[int]) -> int:
        shapes = {first: a, second: b, role: result}
        return math.prod(shapes["y"]) * math.prod(shapes["weight"][1:])

    first, second = OPERANDS[role]
    gradients = _gradient(first, role, second), _gradient(second, role, first)
    return Bilinear(name, run, empty, gradients, terms, partial(_mapped, role))


OUTPUT = _operator("convolution", "y")
INPUT_GRADIENT = _operator("convolution_input_gradient", "x")
WEIGHT_GRADIENT = _operator("convolution_weight_gradient", "weight")
_BY_RESULT: dict[str, Bilinear] = {"y": OUTPUT, "x": INPUT_GRADIENT, "weight": WEIGHT_GRADIENT}

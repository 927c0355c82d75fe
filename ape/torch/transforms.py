"""The operator under autograd and `vmap`. Each rule is made of the same product and `algo`, so the rules compose."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from ape.torch.op import DEFINITION, OP


def product(a: Tensor, b: Tensor, bias: Tensor | None, algo: str) -> Tensor:
    """Call the operator in a way that every kind of differentiation sees."""
    if forward_ad._current_level >= 0 or (not torch.compiler.is_compiling() and is_transformed()):
        return _uncompiled(a, b, bias, algo)
    return OP(a, b, bias, algo=algo)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _uncompiled(a: Tensor, b: Tensor, bias: Tensor | None, algo: str) -> Tensor:
    """The compiler would trace `forward` alone, and silently drop the tangents."""
    return _Transformable.apply(a, b, bias, algo)


def is_transformed() -> bool:
    """Whether forward mode or a transform of `torch.func` is running."""
    return bool(forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active())


def _gradient(x: Tensor, y: Tensor, shape: tuple[int, ...], by_columns: bool, algo: str) -> Tensor:
    """Return x.mT @ y, summed over the batch axes that have length 1 in `shape`."""
    if by_columns:  # autograd copies a gradient that is not laid out like its parameter
        return _gradient(y, x, (*shape[:-2], shape[-1], shape[-2]), False, algo).mT
    if len(shape) > 2 and math.prod(shape[:-2]) == 1:  # one long sum, and no gradient for each member of the batch
        return product(x.flatten(0, -2).mT, y.flatten(0, -2), None, algo).view(shape)
    return _summed(product(x.mT, y, None, algo), shape)


def _summed(x: Tensor, shape: tuple[int, ...]) -> Tensor:
    axes = [axis for axis, length in enumerate(shape) if length == 1 and x.shape[axis] != 1]
    return x.sum(axes, keepdim=True) if axes else x


def _remember(ctx: Any, inputs: tuple[Any, ...], keyword_only_inputs: dict[str, str], output: Tensor) -> None:
    a, b, bias = inputs
    ctx.algo = keyword_only_inputs["algo"]
    ctx.layouts = [(x.shape, x.stride(-2) == 1 and x.stride(-1) != 1) for x in (a, b)]
    ctx.bias_shape = None if bias is None else bias.shape
    # Each operand serves only the other's gradient: a frozen layer need not keep its input.
    ctx.save_for_backward(a if ctx.needs_input_grad[1] else None, b if ctx.needs_input_grad[0] else None)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    (a, b), (of_a, of_b), needs = ctx.saved_tensors, ctx.layouts, ctx.needs_input_grad
    return (
        _gradient(grad.mT, b.mT, of_a[0], of_a[1], ctx.algo) if needs[0] else None,
        _gradient(a, grad, of_b[0], of_b[1], ctx.algo) if needs[1] else None,
        _summed(grad, ctx.bias_shape) if needs[2] else None,
    )


def _mapped(
    info: Any, axes: tuple[int | None, ...], a: Tensor, b: Tensor, bias: Tensor | None, algo: str
) -> tuple[Tensor, int]:
    """The axis that `vmap` maps over becomes one more batch axis."""

    def in_front(x: Tensor, axis: int | None) -> Tensor:
        return x.unsqueeze(0) if axis is None else x.movedim(axis, 0)

    a, b = in_front(a, axes[0]), in_front(b, axes[1])
    if axes[0] is None and axes[1] is None:  # a bias cannot widen the result
        return product(a, b, None, algo) + in_front(bias, axes[2]), 0
    return product(a, b, None if bias is None else in_front(bias, axes[2]), algo), 0


DEFINITION.register_autograd(_backward, setup_context=_remember)
DEFINITION.register_vmap(_mapped)


class _Transformable(torch.autograd.Function):  # type: ignore[misc]
    """For `torch.func` and forward mode, which a custom operator's own registration does not reach."""

    vmap = staticmethod(_mapped)

    @staticmethod
    def forward(a: Tensor, b: Tensor, bias: Tensor | None, algo: str) -> Tensor:
        return OP(a, b, bias, algo=algo)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        a, b, bias, algo = inputs
        _remember(ctx, (a, b, bias), {"algo": algo}, output)
        ctx.save_for_backward(a, b)  # `needs_input_grad` speaks for one of the nested transforms only
        ctx.save_for_forward(a, b)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return (*_backward(ctx, grad), None)

    @staticmethod
    def jvp(ctx: Any, da: Tensor, db: Tensor, dbias: Tensor | None, _: None) -> Tensor:
        # PyTorch turns forward mode off here, which would make an enclosing `jvp` see a constant.
        with forward_ad._set_fwd_grad_enabled(True):
            a, b = (forward_ad.unpack_dual(x).primal for x in ctx.saved_tensors)
            return product(da, b, dbias, ctx.algo) + product(a, db, None, ctx.algo)

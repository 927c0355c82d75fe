"""Custom operators of the form f(a, b) + bias, with f linear in each operand, under every kind of differentiation.

An operator's rules are made of such operators, with the same `algo`, so the rules compose to any order.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.overrides import has_torch_function
from torch.utils.flop_counter import register_flop_formula

from ape.arrays.of_torch import private
from ape.dispatch.uncompiled import uncompiled
from ape.routing.aten.kernels import is_transformed

OperatorOptions = dict[str, Any]


class GradientLayout(NamedTuple):
    """What an operand's gradient must look like. The operand itself may be gone by then."""

    shape: tuple[int, ...]
    by_columns: bool


class Bilinear:
    """The operator `ape::<name>`, which takes (a, b, bias, *, algo, ...). A bias has as many axes as the result.

    Args:
        run, empty: Compute the result; and only allocate it, with the same strides.
        gradients: For `a` and for `b`, a function of (the result's gradient, the other operand, layout, options).
        terms: How many products of two values a call takes, from the shapes of a, b and the result.
        mapped: The rule for `vmap`, a function of (the mapped length, the mapped axes, a, b, bias, options).
    """

    def __init__(
        self,
        name: str,
        run: Callable[..., Tensor],
        empty: Callable[..., Tensor],
        gradients: tuple[Callable[[Tensor, Tensor, GradientLayout, OperatorOptions], Tensor], ...],
        terms: Callable[[Sequence[int], Sequence[int], Sequence[int]], int],
        mapped: Callable[..., tuple[Tensor, int]],
    ) -> None:
        self.run, self.gradients, self.mapped = uncompiled(run), gradients, mapped
        definition = torch.library.custom_op(f"ape::{name}", run, mutates_args=())
        definition.register_fake(empty)
        definition.register_autograd(self.backward, setup_context=_remember)
        definition.register_vmap(lambda info, axes, *inputs, **options: mapped(info.batch_size, axes, *inputs, options))
        overloads = getattr(torch.ops.ape, name)
        register_flop_formula(overloads)(lambda a, b, *_, out_shape, **options: 2 * terms(a, b, out_shape))
        self.op = overloads.default

    def __call__(self, a: Tensor, b: Tensor, bias: Tensor | None, options: OperatorOptions) -> Tensor:
        is_compiling = torch.compiler.is_compiling()
        if private.is_in_forward_mode() or (not is_compiling and is_transformed()):
            return _uncompiled(a, b, bias, self, options)
        if not is_compiling and _may_skip_the_dispatcher((a, b) if bias is None else (a, b, bias)):
            return self.run(a, b, bias, **options)
        return self.op(a, b, bias, **options)

    def backward(self, ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (a, b), needs = ctx.saved_tensors, ctx.needs_input_grad
        grad = grad if grad.layout == torch.strided else grad.to_dense()
        return (
            self.gradients[0](grad, b, ctx.layouts[0], ctx.options) if needs[0] else None,
            self.gradients[1](grad, a, ctx.layouts[1], ctx.options) if needs[1] else None,
            summed(grad, ctx.bias_shape) if needs[2] else None,
        )


def is_watched(tensors: tuple[Tensor | None, ...]) -> bool:
    """Whether a subclass's hook, a mode or a tracer needs to see an operator on these tensors."""
    return bool(has_torch_function(tensors) or private.count_dispatch_modes() or private.is_jit_tracing())


def _may_skip_the_dispatcher(tensors: tuple[Tensor, ...]) -> bool:
    """Whether the dispatcher would only pass the call on to its kernel, which takes it longer than many a kernel."""
    if is_watched(tensors) or private.is_profiling():
        return False
    if torch.is_grad_enabled() and any(x.requires_grad for x in tensors):
        return False
    plain = _plain_keys(tensors[0].is_cuda)
    return all(private.dispatch_keys(x).raw_repr() in plain for x in tensors)


@cache
def _plain_keys(is_cuda: bool) -> frozenset[int]:
    """Return the dispatch keys of an ordinary tensor, and of one made in inference mode."""

    def keys(is_inference: bool) -> int:
        with torch.inference_mode(is_inference):
            return int(private.dispatch_keys(torch.empty(0, device="cuda" if is_cuda else "cpu")).raw_repr())

    return frozenset(map(keys, (False, True)))


def summed(x: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Undo a broadcast from `shape`."""
    axes = [axis for axis, length in enumerate(shape) if length == 1 and x.shape[axis] != 1]
    return x.sum(axes, keepdim=True) if axes else x


def in_front(x: Tensor, axis: int | None) -> Tensor:
    """Put the axis that `vmap` maps over first, with length 1 if `x` lacks it."""
    return x.unsqueeze(0) if axis is None else x.movedim(axis, 0)


def _remember(ctx: Any, inputs: tuple[Any, ...], keyword_only_inputs: OperatorOptions, output: Tensor) -> None:
    a, b, bias = inputs
    ctx.options = keyword_only_inputs
    ctx.layouts = [GradientLayout(x.shape, x.stride(-2) == 1 and x.stride(-1) != 1) for x in (a, b)]
    ctx.bias_shape = None if bias is None else bias.shape
    # Each operand serves only the other's gradient: a frozen layer need not keep its input.
    ctx.save_for_backward(a if ctx.needs_input_grad[1] else None, b if ctx.needs_input_grad[0] else None)


@dataclass(frozen=True)
class _Opaque:
    """One argument that `torch.func` does not look into."""

    operator: Bilinear
    options: OperatorOptions


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _uncompiled(a: Tensor, b: Tensor, bias: Tensor | None, operator: Bilinear, options: OperatorOptions) -> Tensor:
    """Apply the operator outside the compiler, which would trace `forward` alone and silently drop the tangents."""
    return _Transformable.apply(a, b, bias, _Opaque(operator, options))


class _Transformable(torch.autograd.Function):  # type: ignore[misc]
    """An operator under `torch.func` and forward mode, which a custom operator's own registration does not reach."""

    @staticmethod
    def forward(a: Tensor, b: Tensor, bias: Tensor | None, call: _Opaque) -> Tensor:
        return call.operator.op(a, b, bias, **call.options)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        a, b, bias, call = inputs
        _remember(ctx, (a, b, bias), call.options, output)
        ctx.operator, ctx.shape = call.operator, output.shape
        ctx.save_for_backward(a, b)  # `needs_input_grad` speaks for one of the nested transforms only
        ctx.save_for_forward(a, b)
        ctx.set_materialize_grads(False)  # zeros for a missing tangent would cost a product, and turn Inf into NaN

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None) -> tuple[Tensor | None, ...]:
        return (None,) * 4 if grad is None else (*ctx.operator.backward(ctx, grad), None)

    @staticmethod
    def jvp(ctx: Any, da: Tensor | None, db: Tensor | None, dbias: Any, _: None) -> Tensor:
        # PyTorch turns forward mode off here, which would make an enclosing `jvp` see a constant.
        with private.forward_grad_enabled(True):
            a, b = (forward_ad.unpack_dual(x).primal for x in ctx.saved_tensors)
            if da is None:
                return dbias.expand(ctx.shape).clone() if db is None else ctx.operator(a, db, dbias, ctx.options)
            tangent = ctx.operator(da, b, dbias, ctx.options)
            return tangent if db is None else tangent + ctx.operator(a, db, None, ctx.options)

    @staticmethod
    def vmap(
        info: Any, axes: tuple[int | None, ...], a: Tensor, b: Tensor, bias: Tensor | None, call: _Opaque
    ) -> tuple[Tensor, int]:
        return call.operator.mapped(info.batch_size, axes, a, b, bias, call.options)

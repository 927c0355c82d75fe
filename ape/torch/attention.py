"""`scaled_dot_product_attention`, and the operators of its two passes."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils.flop_counter import register_flop_formula

from ape.algos import Algo
from ape.api.attention.passes import Options
from ape.api.checks import heads
from ape.aten import attending
from ape.errors import ApeTypeError, ApeValueError
from ape.torch import checks
from ape.torch.bilinear import is_transformed
from ape.torch.functions import affine

_NAMES = heads.Names("query", "key", "value", "attn_mask")


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
    algo: Algo | str = "auto",
) -> Tensor:
    """Return `torch.nn.functional.scaled_dot_product_attention` of float32 tensors. Derivatives use the same `algo`."""
    checks.tensors(query=query, key=key, value=value)
    _check_mask(attn_mask, query)
    axes, name = max(query.ndim, key.ndim, value.ndim), checks.algo_name(algo)
    if enable_gqa and min(query.ndim, key.ndim, value.ndim) > 2 and key.shape[-3] != value.shape[-3]:
        key, value = _ungrouped(key, query.shape[-3]), _ungrouped(value, query.shape[-3])
    mask_shape = None if attn_mask is None else attn_mask.shape
    batch, count, key_count = heads.head_counts(_NAMES, query.shape, key.shape, value.shape, mask_shape)
    if not enable_gqa and key_count != 1 and key_count != count:
        raise ApeValueError(f"`key` has {key_count} heads and `query` {count}. To group them, pass enable_gqa=True.")
    if not 0 <= (dropout_p := _number(dropout_p, "dropout_p")) <= 1:
        raise ApeValueError(f"`dropout_p` must lie between 0 and 1, and is {dropout_p}.")
    if not isinstance(is_causal, bool):
        raise ApeTypeError(f"`is_causal` must be True or False, not {is_causal!r}.")
    scale = None if scale is None else _number(scale, "scale")
    seed = attending.new_seed(query) if dropout_p > 0 else None
    inputs = *attending.aligned(query, key, value, batch, count, key_count), attn_mask, seed
    if is_transformed() or (attn_mask is not None and attn_mask.requires_grad and torch.is_grad_enabled()):
        out = attending.written_out(inputs, _options(query, scale, is_causal, dropout_p, name), partial(_matmul, name))
    else:
        out = _FORWARD(*inputs, scale, is_causal, dropout_p, name)[0]
    return out if axes > 2 else out.squeeze(0)


def _check_mask(mask: Any, query: Tensor) -> None:
    if isinstance(mask, Tensor) and mask.dtype not in (torch.bool, torch.float32):
        raise ApeTypeError(f"`attn_mask` must be torch.bool or torch.float32, and is {mask.dtype}.")
    if mask is not None:
        checks.dense_tensors(query=query, attn_mask=mask)


def _number(value: Any, name: str) -> Any:
    """The compiler may have made it a symbol."""
    return value if torch.compiler.is_compiling() else heads.finite_number(value, name)


def _ungrouped(x: Tensor, count: int) -> Tensor:
    return x.repeat_interleave(count // x.shape[-3], -3) if x.shape[-3] and count % x.shape[-3] == 0 else x


def _matmul(algo: str, a: Tensor, b: Tensor) -> Tensor:
    return affine(a, b, None, algo)


def _options(q: Tensor, scale: float | None, is_causal: bool, dropout: float, algo: str) -> Options:
    return Options(1 / math.sqrt(max(q.shape[-1], 1)) if scale is None else scale, is_causal, dropout, Algo(algo))


def _forward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    seed: Tensor | None,
    scale: float | None,
    is_causal: bool,
    dropout: float,
    algo: str,
) -> tuple[Tensor, Tensor]:
    return attending.forward(q, k, v, mask, seed, _options(q, scale, is_causal, dropout, algo), q.ndim == 4)


def _backward(
    grad: Tensor, saved: list[Tensor | None], scale: float | None, is_causal: bool, dropout: float, algo: str
) -> tuple[Tensor, Tensor, Tensor]:
    return attending.backward(grad, tuple(saved), _options(saved[0], scale, is_causal, dropout, algo), _like)


def _like(x: Any) -> Tensor:
    """By position, as the heads of one projection are. The compiler may change an input's own strides."""
    return attending.empty(x, x.shape, x.ndim == 4)


def _remember(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.options = inputs[5:]
    ctx.save_for_backward(*inputs[:5], *output)
    ctx.mark_non_differentiable(output[1])


def _gradients(ctx: Any, grad: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    saved, grad = ctx.saved_tensors, grad if grad.layout == torch.strided else grad.to_dense()
    if not torch.is_grad_enabled():
        return *_BACKWARD(grad, list(saved), *ctx.options), *[None] * 6
    options, matmul = _options(saved[0], *ctx.options), partial(_matmul, ctx.options[-1])
    return *attending.differentiable_gradients(grad, saved, options, matmul), *[None] * 6


_FORWARD = torch.library.custom_op("ape::attention", _forward, mutates_args=())
_FORWARD.register_fake(lambda q, k, v, *_: attending.new_results(q, v, q.ndim == 4))
_FORWARD.register_autograd(_gradients, setup_context=_remember)
_BACKWARD = torch.library.custom_op("ape::attention_backward", _backward, mutates_args=())
_BACKWARD.register_fake(lambda grad, saved, *_: tuple(map(_like, saved[:3])))
register_flop_formula(torch.ops.ape.attention)(lambda *shapes, **_: attending.flops(*shapes[:3]))
register_flop_formula(torch.ops.ape.attention_backward)(lambda _, saved, *x, **y: 5 * attending.flops(*saved[:3]) // 2)

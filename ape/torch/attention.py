"""`scaled_dot_product_attention`, and the operators of its two passes."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention.bias import CausalBias, CausalVariant
from torch.utils.flop_counter import register_flop_formula

from ape.algos import Algo
from ape.arrays.of_torch import private
from ape.dispatch.attention import AttentionOptions
from ape.dispatch.checks import heads
from ape.errors import ApeTypeError, ApeValueError
from ape.routing.aten import attention_passes
from ape.torch import checks
from ape.torch.bilinear import is_transformed
from ape.torch.functions import affine

_NAMES = heads.Names("query", "key", "value", "attn_mask")
_LAYOUT = attention_passes.by_position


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
    if isinstance(attn_mask, CausalBias):
        attn_mask, is_causal = _unpacked(attn_mask, is_causal, query)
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
    seed = attention_passes.new_seed(query) if dropout_p > 0 else None
    inputs = *attention_passes.aligned(query, key, value, batch, count, key_count), attn_mask, seed
    if is_transformed() or (attn_mask is not None and attn_mask.requires_grad and torch.is_grad_enabled()):
        out = attention_passes.written_out(inputs, _options(scale, is_causal, dropout_p, name), partial(_matmul, name))
    elif torch.compiler.is_compiling() or not _are_unwatched(inputs):
        out = _FORWARD(*inputs, scale, is_causal, dropout_p, name)[0]
    else:
        out = _eager(scale, is_causal, dropout_p, name)(*inputs)
    return out if axes > 2 else out.squeeze(0)


def _unpacked(bias: CausalBias, is_causal: bool, query: Tensor) -> tuple[Tensor | None, bool]:
    """Return the `attn_mask` and the `is_causal` that one of PyTorch's mask objects stands for. It holds no values."""
    if is_causal:
        raise ApeValueError("`attn_mask` is a CausalBias, which already says which keys are seen. Drop is_causal=True.")
    queries, keys = bias.seq_len_q, bias.seq_len_kv
    if bias.variant == CausalVariant.UPPER_LEFT or queries == keys:
        return None, True
    return torch.ones(queries, keys, dtype=torch.bool, device=query.device).tril(keys - queries), False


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


def _are_unwatched(tensors: tuple[Any, ...]) -> bool:
    """Whether no subclass, mode or tracer needs to see an operator."""
    is_watched = private.count_dispatch_modes() or private.count_function_modes() or private.is_jit_tracing()
    return not is_watched and all(x is None or (type(x) is Tensor and not x.is_meta) for x in tensors)


def _options(scale: float | None, is_causal: bool, dropout: float, algo: str) -> AttentionOptions:
    return AttentionOptions(scale, is_causal, dropout, Algo(algo))


@lru_cache
def _eager(scale: float | None, is_causal: bool, dropout: float, algo: str) -> attention_passes.EagerAttention:
    return attention_passes.EagerAttention(_options(scale, is_causal, dropout, algo), _LAYOUT, partial(_matmul, algo))


def _forward(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, seed: Tensor | None, *options: Any) -> Any:
    return tuple(attention_passes.forward((q, k, v, mask, seed), _options(*options), _LAYOUT))


def _backward(grad: Tensor, *arguments: Any) -> Any:
    return tuple(attention_passes.backward(grad, arguments[:7], _options(*arguments[7:]), _LAYOUT))


def _remember(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.options = _options(*inputs[5:])
    ctx.save_for_backward(*inputs[:5], *output)
    ctx.mark_non_differentiable(output[1])


def _gradients(ctx: Any, grad: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    def first_order(grad: Tensor, saved: tuple[Any, ...], options: AttentionOptions) -> Any:
        return _BACKWARD(grad, *saved, *options[:3], options.algo.value)

    return *attention_passes.gradients(ctx, grad, first_order, partial(_matmul, ctx.options.algo.value)), *(None,) * 6


def _operator(name: str, function: Callable[..., Any], tensors: str, results: int) -> Any:
    schema = (
        f"({tensors}, float? scale, bool is_causal, float dropout, str algo) -> ({', '.join(['Tensor'] * results)})"
    )
    return torch.library.custom_op(f"ape::{name}", function, mutates_args=(), schema=schema)


_INPUTS = "Tensor q, Tensor k, Tensor v, Tensor? mask, Tensor? seed"
_FORWARD = _operator("attention", _forward, _INPUTS, 2)
_FORWARD.register_fake(lambda q, k, v, *_: attention_passes.new_results(q, v, _LAYOUT))
_FORWARD.register_autograd(_gradients, setup_context=_remember)
_BACKWARD = _operator("attention_backward", _backward, f"Tensor grad, {_INPUTS}, Tensor out, Tensor statistics", 3)
_BACKWARD.register_fake(lambda grad, *saved: tuple(attention_passes.new_gradients(saved, _LAYOUT)))
register_flop_formula(torch.ops.ape.attention)(lambda *shapes, **_: attention_passes.flops(*shapes[:3]))
register_flop_formula(torch.ops.ape.attention_backward)(
    lambda *shapes, **_: 5 * attention_passes.flops(*shapes[1:4]) // 2
)

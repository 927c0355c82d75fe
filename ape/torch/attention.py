"""`scaled_dot_product_attention`, and the operators of its two passes."""

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention.bias import CausalBias, CausalVariant
from torch.utils.flop_counter import register_flop_formula

from ape.algos import Algo
from ape.dispatch.attention import AttentionOptions
from ape.dispatch.checks import heads
from ape.errors import ApeTypeError, ApeValueError
from ape.routing.aten import attention_passes
from ape.routing.aten.kernels import is_transformed
from ape.torch import checks
from ape.torch.bilinear import is_watched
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
        options = _options(scale, is_causal, dropout_p, name)
        out = attention_passes.written_out(inputs, options, partial(affine, algo=name))
    elif torch.compiler.is_compiling() or is_watched(inputs) or not all(map(_is_plain, inputs)):
        out, _ = _FORWARD(*inputs, scale, is_causal, dropout_p, name)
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


def _check_mask(mask: object, query: Tensor) -> None:
    if isinstance(mask, Tensor) and mask.dtype not in (torch.bool, torch.float32):
        raise ApeTypeError(f"`attn_mask` must be torch.bool or torch.float32, and is {mask.dtype}.")
    if mask is not None:
        checks.dense_tensors(query=query, attn_mask=mask)


def _number(value: float, name: str) -> float:
    """Check a scalar, except under the compiler, which may have made it a symbol."""
    return value if torch.compiler.is_compiling() else heads.finite_number(value, name)


def _ungrouped(x: Tensor, count: int) -> Tensor:
    return x.repeat_interleave(count // x.shape[-3], -3) if x.shape[-3] and count % x.shape[-3] == 0 else x


def _is_plain(x: Tensor | None) -> bool:
    return x is None or (type(x) is Tensor and not x.is_meta)


def _options(scale: float | None, is_causal: bool, dropout: float, algo: str) -> AttentionOptions:
    return AttentionOptions(scale, is_causal, dropout, Algo(algo))


@lru_cache
def _eager(scale: float | None, is_causal: bool, dropout: float, algo: str) -> attention_passes.EagerAttention:
    options = _options(scale, is_causal, dropout, algo)
    return attention_passes.EagerAttention(options, _LAYOUT, partial(affine, algo=algo))


def _forward(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, seed: Tensor | None, *options: Any) -> Any:
    return tuple(attention_passes.forward((q, k, v, mask, seed), _options(*options), _LAYOUT))


def _backward(grad: Tensor, *arguments: Any) -> tuple[Tensor, ...]:
    *saved, scale, is_causal, dropout, algo = arguments
    return tuple(attention_passes.backward(grad, saved, _options(scale, is_causal, dropout, algo), _LAYOUT))


def _remember(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    (*tensors, scale, is_causal, dropout, algo), (out, statistics) = inputs, output
    ctx.options = _options(scale, is_causal, dropout, algo)
    ctx.save_for_backward(*tensors, out, statistics)
    ctx.mark_non_differentiable(statistics)


def _first_order(grad: Tensor, saved: Sequence[Tensor | None], options: AttentionOptions) -> Any:
    return _BACKWARD(grad, *saved, options.scale, options.is_causal, options.dropout, options.algo.value)


def _gradients(ctx: Any, grad: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    matmul = partial(affine, algo=ctx.options.algo.value)
    return *attention_passes.gradients(ctx, grad, _first_order, matmul), *(None,) * 6


_INPUTS = "Tensor q, Tensor k, Tensor v, Tensor? mask, Tensor? seed"
_OPTIONS = "float? scale, bool is_causal, float dropout, str algo"
_FORWARD_SCHEMA = f"({_INPUTS}, {_OPTIONS}) -> (Tensor, Tensor)"
_BACKWARD_SCHEMA = f"(Tensor grad, {_INPUTS}, Tensor out, Tensor statistics, {_OPTIONS}) -> (Tensor, Tensor, Tensor)"

_FORWARD = torch.library.custom_op("ape::attention", _forward, mutates_args=(), schema=_FORWARD_SCHEMA)
_FORWARD.register_fake(lambda q, k, v, *_: attention_passes.new_results(q, v, _LAYOUT))
_FORWARD.register_autograd(_gradients, setup_context=_remember)
_BACKWARD = torch.library.custom_op("ape::attention_backward", _backward, mutates_args=(), schema=_BACKWARD_SCHEMA)
_BACKWARD.register_fake(lambda grad, q, k, v, *_: tuple(_LAYOUT(x, x.shape) for x in (q, k, v)))
register_flop_formula(torch.ops.ape.attention)(lambda q, k, v, *_, **__: attention_passes.flops(q, k, v))
register_flop_formula(torch.ops.ape.attention_backward)(
    lambda grad, q, k, v, *_, **__: 5 * attention_passes.flops(q, k, v) // 2
)

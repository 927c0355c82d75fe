"""Attention on tensors: its two passes, and their derivatives. Routing and `ape.torch` share it.

The tensors have been checked, and `aligned`.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ape.algos import dropout
from ape.api.matmul import matmul as ape_matmul
from ape.arrays import Geometry, View
from ape.arrays.of_torch import IN_A_KERNEL, private
from ape.dispatch import fast_path
from ape.dispatch.attention import AttentionOptions, planned
from ape.dispatch.execute import PlannedCall

Layout = Callable[[Tensor, Sequence[int]], Tensor]  # allocates a result of this shape beside an input
Matmul = Callable[[Tensor, Tensor], Tensor]


def aligned(q: Tensor, k: Tensor, v: Tensor, batch: tuple[int, ...], heads: int, key_heads: int) -> list[Tensor]:
    """Give all the batch's axes and an axis of heads, by views whose gradients autograd sums."""
    shapes = [(*batch, count, *x.shape[-2:]) for x, count in ((q, heads), (k, key_heads), (v, key_heads))]
    return [x if x.shape == shape else x.expand(shape) for x, shape in zip((q, k, v), shapes, strict=True)]


def new_seed(like: Tensor) -> Tensor:
    """It is drawn on the device, so that a checkpoint draws it again and a CUDA graph draws a new one."""
    return torch.randint(2**62, (), device=like.device)


def flops(q: Sequence[int], k: Sequence[int], v: Sequence[int]) -> int:
    """Of the forward pass, from the shapes. As PyTorch counts, nothing is masked, and backward is 2.5 times that."""
    return 2 * math.prod(q[:-1]) * k[-2] * (q[-1] + v[-1])


def dense(q: Tensor, shape: Sequence[int]) -> Tensor:
    return q.new_empty(shape)


def by_position(q: Tensor, shape: Sequence[int]) -> Tensor:
    """Allocate as PyTorch's fused kernels do on a GPU: (batch, length, heads, width) in memory."""
    order = (0, 2, 1, 3) if len(shape) == 4 else tuple(range(len(shape)))
    return torch.empty_permuted(shape, order, dtype=q.dtype, device=q.device)


def alike(q: Tensor, shape: Sequence[int]) -> Tensor:
    """Allocate as PyTorch's fused kernel does on a CPU."""
    return torch.empty_like(q)


def new_results(q: Tensor, v: Tensor, layout: Layout) -> tuple[Tensor, Tensor]:
    """Allocate the output and the statistics."""
    return layout(q, (*q.shape[:-1], v.shape[-1])), q.new_empty((*q.shape[:-1], 2))


def new_gradients(inputs: Sequence[Tensor], layout: Layout) -> list[Tensor]:
    return [layout(x, x.shape) for x in inputs[:3]]


def _views(**tensors: Tensor | None) -> dict[str, View | None]:
    return {name: None if x is None else IN_A_KERNEL.view(x, name, written=False) for name, x in tensors.items()}


def _geometries(**results: Tensor) -> dict[str, Geometry]:
    """Only PyTorch knows its layouts, so a new kind of call allocates its results once just to see theirs."""
    return {name: IN_A_KERNEL.view(x, name, written=False).geometry for name, x in results.items()}


def _planned_forward(
    q: Tensor, k: Tensor, v: Tensor, mask: Any, seed: Any, options: AttentionOptions, layout: Layout
) -> PlannedCall:
    out, statistics = new_results(q, v, layout)
    return planned(_views(q=q, k=k, v=v, mask=mask, seed=seed), _geometries(out=out, statistics=statistics), options)


def _planned_backward(*arguments: Any) -> PlannedCall:
    q, k, v, mask, seed, out, statistics, grad, options, layout = arguments
    dq, dk, dv = new_gradients((q, k, v), layout)
    arrays = _views(q=q, k=k, v=v, mask=mask, seed=seed, out=out, statistics=statistics, grad=grad)
    return planned(arrays, _geometries(dq=dq, dk=dk, dv=dv), options)


def forward(inputs: tuple[Any, ...], options: AttentionOptions, layout: Layout) -> list[Tensor]:
    """Return the output and the statistics, from q, k, v, the mask and the seed."""
    return fast_path.run(_planned_forward, inputs, (options, layout))  # type: ignore[no-any-return]


def backward(grad: Tensor, saved: Sequence[Any], options: AttentionOptions, layout: Layout) -> list[Tensor]:
    """`saved` is the tensors that `forward` took, and those that it returned."""
    *others, statistics = saved
    return fast_path.run(_planned_backward, (*others, statistics.contiguous(), grad), (options, layout))  # type: ignore[no-any-return]


def gradients(ctx: Any, grad: Tensor, first_order: Callable[..., Any], matmul: Matmul) -> Sequence[Tensor | None]:
    """For q, k and v, from a `ctx` with the `options` and `backward`'s tensors. It may be differentiated in turn."""
    saved, grad = ctx.saved_tensors, grad if grad.layout == torch.strided else grad.to_dense()
    is_recorded = torch.is_grad_enabled()
    if not (is_recorded or private.is_batched(grad) or private.are_transforms_active() or private.is_in_forward_mode()):
        return first_order(grad, saved, ctx.options)  # type: ignore[no-any-return]
    with torch.enable_grad():
        inputs = [x.view_as(x) for x in saved[:3]]  # which may be one tensor
        out = written_out((*inputs, *saved[3:5]), ctx.options, matmul)
    found = iter(torch.autograd.grad(out, [x for x in inputs if x.requires_grad], grad, create_graph=is_recorded))
    return [next(found) if x.requires_grad else None for x in inputs]


class EagerAttention(NamedTuple):
    """How one kind of call attends in eager code, where a custom operator would cost more than a short call takes."""

    options: AttentionOptions
    layout: Layout
    matmul: Matmul  # for second derivatives
    around_backward: Callable[[], AbstractContextManager[None]] = nullcontext
    saves_copies: bool = False  # so that the caller may write to the inputs and the result before the backward pass

    def __call__(self, *inputs: Any) -> Tensor:
        """The inputs are `forward`'s."""
        (q, k, v, mask, seed), is_recorded = inputs, torch.is_grad_enabled()
        if is_recorded and mask is not None and mask.requires_grad:
            return written_out(inputs, self.options, self.matmul)
        if not (is_recorded and (q.requires_grad or k.requires_grad or v.requires_grad)):
            return forward(inputs, self.options, self.layout)[0]
        if mask is not None and (self.saves_copies or mask.dtype == torch.bool):  # as PyTorch's conversion does
            mask = mask.clone()
        if self.saves_copies:
            return _Attention.apply(q.clone(), k.clone(), v.clone(), mask, seed, self).clone()
        return _Attention.apply(q, k, v, mask, seed, self)


class _Attention(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        inputs, eager = arguments[:5], arguments[5]
        out, statistics = forward(inputs, eager.options, eager.layout)
        ctx.eager, ctx.options = eager, eager.options
        ctx.save_for_backward(*inputs, out, statistics)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        layout = by_position if ctx.eager.layout is alike else ctx.eager.layout
        with ctx.eager.around_backward():
            return *gradients(ctx, grad, partial(backward, layout=layout), ctx.eager.matmul), None, None, None


def written_out(inputs: tuple[Any, ...], options: AttentionOptions, matmul: Matmul) -> Tensor:
    """Return the output from whole matrices of scores, in steps that autograd can differentiate in every way."""
    q, k, v, mask, seed = inputs
    scores, is_hidden = _scores(q, k, mask, options, matmul)
    p = scores.masked_fill(is_hidden.all(-1, keepdim=True), 0).softmax(-1).masked_fill(is_hidden, 0)
    return matmul(_dropped(p, k, seed, options), _for_each_head(v, q))


def mask_gradient(
    grad: Tensor, inputs: tuple[Any, ...], out: Tensor, log_sums: Tensor, options: AttentionOptions
) -> Tensor:
    """Return the gradient of every score, below autograd, from the logarithm of each query's sum."""
    q, k, v, mask, seed = inputs

    def matmul(a: Tensor, b: Tensor) -> Tensor:
        return ape_matmul(a.detach(), b.detach(), algo=options.algo)

    scores, is_hidden = _scores(q, k, mask, options, matmul)
    dp = _dropped(matmul(grad, _for_each_head(v, q).mT), k, seed, options)
    return ((scores - log_sums).exp() * (dp - (grad * out).sum(-1, keepdim=True))).masked_fill(is_hidden, 0)


def _for_each_head(x: Tensor, q: Tensor) -> Tensor:
    return x.repeat_interleave(q.shape[-3] // max(x.shape[-3], 1), -3)


def _scores(
    q: Tensor, k: Tensor, mask: Tensor | None, options: AttentionOptions, matmul: Matmul
) -> tuple[Tensor, Tensor]:
    """Return the scores, and which are hidden. Each factor takes half the scale, or their product might underflow."""
    scale, (queries, keys) = options.scale_for(q.shape[-1]), (q.shape[-2], k.shape[-2])
    root = abs(scale) ** 0.5 if scale != 0 else 1
    scores = matmul(q * (scale / root), _for_each_head(k * root, q).mT)
    rows, columns = torch.arange(queries, device=q.device)[:, None], torch.arange(keys, device=q.device)
    is_hidden = columns > (rows if options.is_causal else keys)
    if mask is not None:
        is_hidden = is_hidden | (~mask if mask.dtype == torch.bool else mask == -math.inf)
        scores = scores if mask.dtype == torch.bool else scores + mask
    return scores.masked_fill(is_hidden, -math.inf), is_hidden


def _dropped(x: Tensor, k: Tensor, seed: Tensor | None, options: AttentionOptions) -> Tensor:
    """Apply dropout to something of the scores' shape."""
    if seed is None:
        return x
    group, (queries, keys) = x.shape[-3] // max(k.shape[-3], 1), x.shape[-2:]
    heads = torch.arange(math.prod(x.shape[:-2]), device=x.device).view(*x.shape[:-2], 1, 1)
    of_queries = dropout.hashes(seed, heads, torch.arange(queries, device=x.device)[:, None], False)
    of_keys = dropout.hashes(seed, heads // group, torch.arange(keys, device=x.device), True)
    return x * dropout.keeps(of_queries, of_keys, options.dropout) * dropout.boost(options.dropout)

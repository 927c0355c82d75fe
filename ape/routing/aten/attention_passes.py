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
from ape.arrays.of_torch import IN_A_KERNEL, private
from ape.dispatch import fast_path
from ape.dispatch.attention import AttentionOptions, planned
from ape.dispatch.execute import PlannedCall
from ape.routing.aten.kernels import is_transformed

Layout = Callable[[Tensor, Sequence[int]], Tensor]  # allocates a result of this shape beside an input
Matmul = Callable[[Tensor, Tensor], Tensor]
Inputs = tuple[Tensor, ...]  # q, k, v, the mask and the seed. The last two may be None.


def aligned(q: Tensor, k: Tensor, v: Tensor, batch: tuple[int, ...], heads: int, key_heads: int) -> list[Tensor]:
    """Give all the batch's axes and an axis of heads, by views whose gradients autograd sums."""
    shapes = [(*batch, count, *x.shape[-2:]) for x, count in ((q, heads), (k, key_heads), (v, key_heads))]
    return [x if x.shape == shape else x.expand(shape) for x, shape in zip((q, k, v), shapes, strict=True)]


def new_seed(like: Tensor) -> Tensor:
    """Draw dropout's seed on the device, so that a checkpoint draws it again and a CUDA graph draws a new one."""
    return torch.randint(2**62, (), device=like.device)


def flops(q: Sequence[int], k: Sequence[int], v: Sequence[int]) -> int:
    """Return the forward pass's FLOPs. As PyTorch counts, nothing is masked, and backward is 2.5 times that."""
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


def _planned(arrays: dict[str, Tensor | None], results: dict[str, Tensor], options: AttentionOptions) -> PlannedCall:
    """Plan a pass. Only PyTorch knows its layouts, so a new kind of call allocates `results` just to see theirs."""
    views = {name: None if x is None else IN_A_KERNEL.view(x, name, written=False) for name, x in arrays.items()}
    geometries = {name: IN_A_KERNEL.view(x, name, written=False).geometry for name, x in results.items()}
    return planned(views, geometries, options)


def _planned_forward(*arguments: Any) -> PlannedCall:
    q, k, v, mask, seed, options, layout = arguments
    out, statistics = new_results(q, v, layout)
    arrays = {"q": q, "k": k, "v": v, "mask": mask, "seed": seed}
    return _planned(arrays, {"out": out, "statistics": statistics}, options)


def _planned_backward(*arguments: Any) -> PlannedCall:
    q, k, v, mask, seed, out, statistics, grad, options, layout = arguments
    arrays = {"q": q, "k": k, "v": v, "mask": mask, "seed": seed, "out": out, "statistics": statistics, "grad": grad}
    return _planned(arrays, {"dq": layout(q, q.shape), "dk": layout(k, k.shape), "dv": layout(v, v.shape)}, options)


def forward(inputs: Inputs, options: AttentionOptions, layout: Layout) -> list[Tensor]:
    """Return the output and the statistics."""
    return fast_path.run(_planned_forward, inputs, (options, layout))  # type: ignore[no-any-return]


def backward(grad: Tensor, saved: Sequence[Tensor], options: AttentionOptions, layout: Layout) -> list[Tensor]:
    """Return the gradients of q, k and v. `saved` is the tensors that `forward` took, and those that it returned."""
    *others, statistics = saved
    return fast_path.run(_planned_backward, (*others, statistics.contiguous(), grad), (options, layout))  # type: ignore[no-any-return]


def gradients(ctx: Any, grad: Tensor, first_order: Callable[..., Any], matmul: Matmul) -> Sequence[Tensor | None]:
    """Return differentiable gradients of q, k and v, from a `ctx` with the `options` and `backward`'s tensors."""
    saved, grad = ctx.saved_tensors, grad if grad.layout == torch.strided else grad.to_dense()
    is_recorded = torch.is_grad_enabled()
    if not (is_recorded or private.is_batched(grad) or is_transformed()):
        return first_order(grad, saved, ctx.options)  # type: ignore[no-any-return]
    q, k, v, mask, seed, _, _ = saved
    with torch.enable_grad():
        inputs = q.view_as(q), k.view_as(k), v.view_as(v)  # since the three may be one tensor
        out = written_out((*inputs, mask, seed), ctx.options, matmul)
    found = iter(torch.autograd.grad(out, [x for x in inputs if x.requires_grad], grad, create_graph=is_recorded))
    return [next(found) if x.requires_grad else None for x in inputs]


class EagerAttention(NamedTuple):
    """How one kind of call attends in eager code, where a custom operator would cost more than a short call takes."""

    options: AttentionOptions
    layout: Layout
    matmul: Matmul  # for second derivatives
    around_backward: Callable[[], AbstractContextManager[None]] = nullcontext
    saves_copies: bool = False  # so that the caller may write to the inputs and the result before the backward pass

    def __call__(self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, seed: Tensor | None) -> Tensor:
        inputs, is_recorded = (q, k, v, mask, seed), torch.is_grad_enabled()
        if is_recorded and mask is not None and mask.requires_grad:
            return written_out(inputs, self.options, self.matmul)
        if not (is_recorded and (q.requires_grad or k.requires_grad or v.requires_grad)):
            return forward(inputs, self.options, self.layout)[0]
        if mask is not None and (self.saves_copies or mask.dtype == torch.bool):  # PyTorch copies one too
            mask = mask.clone()
        if self.saves_copies:
            return _Attention.apply(q.clone(), k.clone(), v.clone(), mask, seed, self).clone()
        return _Attention.apply(q, k, v, mask, seed, self)


class _Attention(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        q, k, v, mask, seed, eager = arguments
        out, statistics = forward((q, k, v, mask, seed), eager.options, eager.layout)
        ctx.eager, ctx.options = eager, eager.options
        ctx.save_for_backward(q, k, v, mask, seed, out, statistics)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        layout = by_position if ctx.eager.layout is alike else ctx.eager.layout
        with ctx.eager.around_backward():
            return *gradients(ctx, grad, partial(backward, layout=layout), ctx.eager.matmul), None, None, None


def written_out(inputs: Inputs, options: AttentionOptions, matmul: Matmul) -> Tensor:
    """Return the output from whole matrices of scores, in steps that autograd can differentiate in every way."""
    q, k, v, mask, seed = inputs
    scores, is_hidden = _scores(q, k, mask, options, matmul)
    p = scores.masked_fill(is_hidden.all(-1, keepdim=True), 0).softmax(-1).masked_fill(is_hidden, 0)
    return matmul(_dropped(p, k, seed, options), _for_each_head(v, q))


def mask_gradient(grad: Tensor, inputs: Inputs, out: Tensor, log_sums: Tensor, options: AttentionOptions) -> Tensor:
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

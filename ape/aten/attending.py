"""Attention on tensors: its two passes, and their derivatives. Routing and `ape.torch` share it.

The tensors have been checked, and `aligned`.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ape.algos import dropout
from ape.api.attention import passes
from ape.api.attention.passes import Options
from ape.arrays.of_torch import IN_A_KERNEL

Gradients = tuple[Tensor, Tensor, Tensor]


def aligned(q: Tensor, k: Tensor, v: Tensor, batch: tuple[int, ...], heads: int, key_heads: int) -> list[Tensor]:
    """Give all the batch's axes and an axis of heads, by views whose gradients autograd sums."""
    shapes = [(*batch, count, *x.shape[-2:]) for x, count in ((q, heads), (k, key_heads), (v, key_heads))]
    return [x if x.shape == shape else x.expand(shape) for x, shape in zip((q, k, v), shapes, strict=True)]


def new_seed(like: Tensor) -> Tensor:
    """It is drawn on the device, so that a checkpoint draws it again and a CUDA graph draws a new one."""
    return torch.randint(2**62, (), device=like.device)


def flops(q: Sequence[int], k: Sequence[int], v: Sequence[int]) -> int:
    """Of the forward pass, from the shapes. As for PyTorch's own counter, nothing is masked, and backward is 2.5 times."""
    return 2 * math.prod(q[:-1]) * k[-2] * (q[-1] + v[-1])


def empty(like: Tensor, shape: Sequence[int], by_position: bool) -> Tensor:
    """`by_position` lays it out as (batch, length, heads, width), as PyTorch's fused kernels do."""
    order = (0, 2, 1, 3) if by_position else tuple(range(len(shape)))
    return torch.empty_permuted(shape, order, dtype=like.dtype, device=like.device)


def new_results(q: Tensor, v: Tensor, by_position: bool) -> tuple[Tensor, Tensor]:
    """The output and the statistics."""
    return empty(q, (*q.shape[:-1], v.shape[-1]), by_position), q.new_empty((*q.shape[:-1], 2))


def _run(tensors: tuple[Tensor | None, ...], options: Options) -> None:
    views: Any = (None if x is None else IN_A_KERNEL.view(x, "tensor", written=False) for x in tensors)
    passes.run(passes.Arrays(*views), options)


def forward(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, seed: Tensor | None, options: Options, by_position: bool
) -> tuple[Tensor, Tensor]:
    out, statistics = new_results(q, v, by_position)
    _run((q, k, v, mask, out, None, None, None, None, statistics, seed), options)
    return out, statistics


def backward(grad: Tensor, saved: tuple[Any, ...], options: Options, like: Callable[[Tensor], Tensor]) -> Gradients:
    """`saved` is the tensors that `forward` took, and those that it returned. `like` allocates an input's gradient."""
    q, k, v, mask, seed, out, statistics = saved
    gradients = like(q), like(k), like(v)
    _run((q, k, v, mask, out, grad, *gradients, statistics.contiguous(), seed), options)
    return gradients


def written_out(inputs: tuple[Any, ...], options: Options, matmul: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """The output from whole matrices of scores, in steps that autograd can differentiate in every way."""
    q, k, v, mask, seed = inputs
    group, (queries, keys) = q.shape[-3] // max(k.shape[-3], 1), (q.shape[-2], k.shape[-2])
    rows, columns = torch.arange(queries, device=q.device)[:, None], torch.arange(keys, device=q.device)
    scores = matmul(q, k.repeat_interleave(group, -3).mT) * options.scale
    is_hidden = columns > (rows if options.is_causal else keys)
    if mask is not None:
        is_hidden = is_hidden | (~mask if mask.dtype == torch.bool else mask == -math.inf)
        scores = scores if mask.dtype == torch.bool else scores + mask
    scores = scores.masked_fill(is_hidden, -math.inf).masked_fill(is_hidden.all(-1, keepdim=True), 0)
    p = scores.softmax(-1).masked_fill(is_hidden, 0)
    if seed is not None:
        heads = torch.arange(math.prod(q.shape[:-2]), device=q.device).view(*q.shape[:-2], 1, 1)
        tickets = dropout.tickets(seed, heads, rows, False), dropout.tickets(seed, heads // group, columns, True)
        p = p * dropout.keeps(*tickets, options.dropout) * dropout.boost(options.dropout)
    return matmul(p, v.repeat_interleave(group, -3))


def differentiable_gradients(
    grad: Tensor, saved: tuple[Any, ...], options: Options, matmul: Callable[[Tensor, Tensor], Tensor]
) -> list[Tensor | None]:
    """For q, k and v, which may be one tensor, where they require one."""
    with torch.enable_grad():
        inputs = [x.view_as(x) for x in saved[:3]]
        out = written_out((*inputs, *saved[3:5]), options, matmul)
        found = iter(torch.autograd.grad(out, [x for x in inputs if x.requires_grad], grad, create_graph=True))
    return [next(found) if x.requires_grad else None for x in inputs]

"""The one operator behind every function: a @ b + bias.

Its tensors all have the same number of axes, two or more, and an axis of length 1 broadcasts. Callers see to that with
views, so that the rules for derivatives, `vmap` and sharding need no case for vectors.
"""

import torch
from torch import Tensor

import ape

# In front of an `algo`, marks a call that is in a compiled graph only because of a `precision` around that graph.
ROUTED = "routed:"


def _run(a: Tensor, b: Tensor, bias: Tensor | None, *, algo: str) -> Tensor:
    return ape.matmul(a, b, bias=bias, algo=algo.removeprefix(ROUTED))


def _empty_result(a: Tensor, b: Tensor, bias: Tensor | None, *, algo: str) -> Tensor:
    return a.new_empty((*torch.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]))


DEFINITION = torch.library.custom_op("ape::product", _run, mutates_args=())
DEFINITION.register_fake(_empty_result)
OP = torch.ops.ape.product.default

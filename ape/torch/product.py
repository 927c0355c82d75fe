"""The operator a @ b + bias.

Its tensors all have the same number of axes, two or more, and an axis of length 1 broadcasts. Callers see to that with
views, so that the rules for derivatives, `vmap` and sharding need no case for vectors.
"""

import math

import torch
from torch import Tensor

import ape
from ape.torch.bilinear import Bilinear, GradientLayout, OperatorOptions, in_front, summed


def _run(a: Tensor, b: Tensor, bias: Tensor | None, *, algo: str) -> Tensor:
    return ape.matmul(a, b, bias=bias, algo=algo)


def _empty(a: Tensor, b: Tensor, bias: Tensor | None, *, algo: str) -> Tensor:
    return a.new_empty((*torch.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]))


def _gradient(x: Tensor, y: Tensor, layout: GradientLayout, options: OperatorOptions) -> Tensor:
    """Return x.mT @ y, summed over the batch axes that have length 1 in the layout."""
    shape = layout.shape
    if layout.by_columns:  # autograd copies a gradient that is not laid out like its parameter
        return _gradient(y, x, GradientLayout((*shape[:-2], shape[-1], shape[-2]), False), options).mT
    if len(shape) > 2 and math.prod(shape[:-2]) == 1:  # one long sum, and no gradient for each member of the batch
        return PRODUCT(_stacked(x).mT, _stacked(y), None, options).view(shape)
    return summed(PRODUCT(x.mT, y, None, options), shape)


def _stacked(x: Tensor) -> Tensor:
    return x.reshape(math.prod(x.shape[:-1]), x.shape[-1])  # `is_grads_batched` has no rule for `flatten`


def _gradient_of_a(grad: Tensor, b: Tensor, layout: GradientLayout, options: OperatorOptions) -> Tensor:
    return _gradient(grad.mT, b.mH, layout, options)


def _gradient_of_b(grad: Tensor, a: Tensor, layout: GradientLayout, options: OperatorOptions) -> Tensor:
    return _gradient(a.conj(), grad, layout, options)


def _mapped(
    length: int, axes: tuple[int | None, ...], a: Tensor, b: Tensor, bias: Tensor | None, options: OperatorOptions
) -> tuple[Tensor, int]:
    """Map the product for `vmap`, whose axis becomes one more batch axis."""
    a, b = in_front(a, axes[0]), in_front(b, axes[1])
    if axes[0] is None and axes[1] is None:  # a bias cannot widen the result
        return PRODUCT(a, b, None, options) + in_front(bias, axes[2]), 0
    return PRODUCT(a, b, None if bias is None else in_front(bias, axes[2]), options), 0


PRODUCT: Bilinear = Bilinear(
    "product", _run, _empty, (_gradient_of_a, _gradient_of_b), lambda a, b, out: math.prod(out) * a[-1], _mapped
)

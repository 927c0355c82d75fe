"""`matmul` and `linear`: PyTorch's rules for shapes, reduced to the operator's."""

from torch import Tensor

from ape.algos import Algo
from ape.dispatch.checks.shapes import broadcasts_to
from ape.errors import ApeValueError
from ape.torch import checks
from ape.torch.product import PRODUCT


def matmul(a: Tensor, b: Tensor, *, algo: Algo | str = "auto") -> Tensor:
    """Return a @ b by the rules of `torch.matmul`. Derivatives use the same `algo`.

    Both are float32, float64, complex64 or complex128.
    """
    checks.factors(a=a, b=b)
    if not checks.can_multiply(a, b):
        raise ApeValueError(f"`a` has shape {tuple(a.shape)} and `b` {tuple(b.shape)}, which do not multiply.")
    return affine(a, b, algo=checks.algo_name(algo, a.dtype))


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None, *, algo: Algo | str = "auto") -> Tensor:
    """Return input @ weight.T + bias for float32 tensors, with the bias fused. Derivatives use the same `algo`."""
    checks.tensors(input=input, weight=weight, **({} if bias is None else {"bias": bias}))
    if input.ndim == 0 or weight.ndim not in (1, 2) or input.shape[-1] != weight.shape[-1]:
        raise ApeValueError(
            f"`input` has shape {tuple(input.shape)} and `weight` {tuple(weight.shape)}, "
            "but they must be (..., k), and (n, k) or (k,)."
        )
    shape = (*input.shape[:-1], *weight.shape[:-1])
    if bias is not None and not broadcasts_to(bias.shape, shape):
        raise ApeValueError(f"`bias` has shape {tuple(bias.shape)}, but the product has shape {shape}.")
    return affine(input, weight.t(), bias, algo=checks.algo_name(algo))


def affine(a: Tensor, b: Tensor, bias: Tensor | None = None, *, algo: str) -> Tensor:
    """Return a @ b + bias for checked arguments. The bias broadcasts to the product's shape."""
    if b.ndim == 1:
        return affine(a, b.unsqueeze(-1), None if bias is None else bias.unsqueeze(-1), algo=algo).squeeze(-1)
    if a.ndim == 1:
        return affine(a.unsqueeze(0), b, bias, algo=algo).squeeze(-2)
    ndim = max(a.ndim, b.ndim)
    return PRODUCT(_padded(a, ndim), _padded(b, ndim), None if bias is None else _padded(bias, ndim), {"algo": algo})


def _padded(x: Tensor, ndim: int) -> Tensor:
    for _ in range(ndim - x.ndim):
        x = x.unsqueeze(0)
    return x

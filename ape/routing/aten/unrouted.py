"""The kernels that keep TF32 out of a scope's CUDA operators, where those call cuBLAS or cuDNN themselves."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ape.arrays.of_torch import private
from ape.routing.aten.flags import allows_tf32
from ape.routing.aten.kernels import AtenKernel, Maker, algo_for


def without_tf32(original: AtenKernel, keys: Any, *args: Any, **kwargs: Any) -> Any:
    """Call one of PyTorch's solvers. In a scope, this thread's cuBLAS handle ignores the flag meanwhile."""
    _, is_scoped = algo_for(args[0].dtype)
    if not (is_scoped and allows_tf32("matmul", is_cuda=True)):
        return original(keys, *args, **kwargs)
    with private.cublas_without_tf32():
        return original(keys, *args, **kwargs)


def _solver(original: AtenKernel, keys: Any, is_cuda: bool) -> AtenKernel:
    def kernel(*args: Any, **kwargs: Any) -> Any:
        return without_tf32(original, keys, *args, **kwargs)

    return kernel


def _convolved(x: Tensor, weight: Tensor, bias: Tensor | None, *options: Sequence[int]) -> Tensor:
    return torch.conv2d(x, weight, bias, *options) if x.ndim == 4 else torch.conv3d(x, weight, bias, *options)


def _convolved_and_added(x: Tensor, weight: Tensor, z: Tensor, alpha: float | None, *others: Any) -> Tensor:
    return _convolved(x, weight, *others).add_(z, alpha=1 if alpha is None else alpha)


def _fused_convolution(before_relu: AtenKernel, original: AtenKernel, keys: Any, is_cuda: bool) -> AtenKernel:
    """Return a kernel that runs one of TorchScript's fused convolutions for inference step by step in a scope."""

    def kernel(*args: Any) -> Any:
        _, is_scoped = algo_for(args[0].dtype)
        return before_relu(*args).relu_() if is_scoped else original(keys, *args)

    return kernel


# With the routed solvers, these are all that reach cuBLAS's own solvers. `inv`, `solve` and `det` call them.
_SOLVERS = (
    *("linalg_lu_factor_ex", "linalg_lu_factor_ex.out", "linalg_solve_triangular", private.CHOLESKY_SOLVE),
    *("linalg_solve_triangular.out", "triangular_solve", "triangular_solve.X"),
    *("linalg_lu_solve", "linalg_lu_solve.out", "cholesky_inverse", "cholesky_inverse.out"),
    *("geqrf", "geqrf.a"),
)

KERNELS: dict[str, Maker] = {
    **dict.fromkeys(_SOLVERS, _solver),
    "cudnn_convolution_relu": partial(_fused_convolution, _convolved),
    "cudnn_convolution_add_relu": partial(_fused_convolution, _convolved_and_added),
}

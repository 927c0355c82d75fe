"""The kernels of the solvers. They follow `enable` alone, and their results are column-major, as PyTorch's are."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ape.arrays import View
from ape.arrays.of_torch import IN_A_KERNEL
from ape.aten import private
from ape.aten.deciding import Kernel, Maker, allows_tf32
from ape.errors import ApeTypeError, ApeValueError
from ape.linalg.blocked import Blocked
from ape.routing import solving
from ape.routing.solving import Solving

COMPOSITE = "linalg_solve"  # only there can ape know that no gradient will need the factors


def _matrix(a: Tensor, b: Tensor | None = None) -> View | None:
    """With None, the call is wrong or unusual, and PyTorch is left to deal with it."""
    if a.ndim < 2 or a.shape[-1] != a.shape[-2] or a.is_conj() or a.is_neg():
        return None
    if b is not None and not (
        (b.dtype, b.device) == (a.dtype, a.device) and b.shape[:-1] == a.shape[:-1] and b.numel()
    ):
        return None
    try:
        return IN_A_KERNEL.view(a, "a", written=False)
    except (ApeTypeError, ApeValueError):
        return None


def _turned(x: Tensor, turns: bool) -> Tensor:
    return x.mT if turns and x.ndim > 1 else x


def _no_failure(a: Tensor) -> Tensor:
    return a.new_zeros((), dtype=torch.int32)


def _cholesky(a: Tensor, *, upper: bool = False, check_errors: bool = False) -> Any:
    def run(blocked: Blocked) -> tuple[Tensor, Tensor]:
        factor = blocked.routines.empty(a, by_columns=True)
        blocked.factorise(_turned(a, upper), _turned(factor, upper))
        return factor, _no_failure(a)

    return (matrix := _matrix(a)) and solving.attempt(Solving("cholesky", "cholesky"), matrix, run)


def _lu(a: Tensor, *, pivot: bool = True, check_errors: bool = False) -> Any:
    def run(blocked: Blocked) -> tuple[Tensor, Tensor, Tensor]:
        factors = blocked.routines.copy(a)
        pivots = torch.tensor(blocked.lu(factors), dtype=torch.int32, device=a.device) + 1
        return blocked.routines.copy(factors, by_columns=True), pivots, _no_failure(a)

    return (matrix := _matrix(a) if pivot else None) and solving.attempt(Solving("lu_factor", "lu"), matrix, run)


def _triangular(a: Tensor, b: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False) -> Any:
    a, b = _turned(a, not left), _turned(b, not left)

    def run(blocked: Blocked) -> Tensor:
        x = blocked.solve_triangular(a, b, upper != left, unitriangular, by_columns=left)
        return x if left else x.mT.detach()

    return (matrix := _matrix(a, b)) and solving.attempt(
        Solving("solve_triangular", "triangular", b.shape[-1], may_round=allows_tf32("matmul", a.is_cuda)), matrix, run
    )


def _with_cholesky(b: Tensor, factor: Tensor, upper: bool = False) -> Any:
    def run(blocked: Blocked) -> Tensor:
        return blocked.solve_with_cholesky(_turned(factor, upper), b, by_columns=True)

    return (matrix := _matrix(factor, b)) and solving.attempt(
        Solving("cholesky_solve", "triangular", b.shape[-1], times=2, may_round=allows_tf32("matmul", b.is_cuda)),
        matrix,
        run,
    )


def _unrecorded(solver: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """A solver calls ape's public functions, which refuse tensors that autograd is watching."""
    with torch.no_grad(), private.forward_grad_enabled(False):
        return solver(*args, **options)


def _kernel(solver: Callable[..., Any], outputs: tuple[str, ...], original: Kernel, keys: Any, is_cuda: bool) -> Kernel:
    def kernel(*args: Any, **kwargs: Any) -> Any:
        outs = [kwargs[name] for name in outputs]
        fits = all(x.device == args[0].device for x in outs) and _are_plain(args[0], outs)
        options = {name: value for name, value in kwargs.items() if name not in outputs}
        results = _unrecorded(solver, *args, **options) if fits and solving.is_on() else None
        if results is None:
            return original(keys, *args, **kwargs)
        for out, result in zip(outs, results if isinstance(results, tuple) else [results], strict=False):
            (out if out.numel() else out.resize_(result.shape).as_strided_(result.shape, result.stride())).copy_(result)
        return results if not outs else outs[0] if len(outs) == 1 else tuple(outs)

    return kernel


def _are_plain(a: Tensor, outs: list[Tensor]) -> bool:
    """Whether the outputs of a factorisation are empty or of the right size, and of the right types."""
    shapes = [a.shape, *[a.shape[-1:]] * (len(outs) == 3), ()]
    dtypes = [a.dtype, torch.int32, torch.int32]
    return all(
        x.dtype == dtype and x.shape in (shape, (0,)) for x, shape, dtype in zip(outs, shapes, dtypes, strict=False)
    )


def above_autograd(original: Kernel, backend: Any) -> Kernel:
    is_idle = private.idle_test(backend)

    def kernel(keys: Any, a: Tensor, b: Tensor, **options: Any) -> Any:
        is_recorded = torch.is_grad_enabled() and (a.requires_grad or b.requires_grad)
        if solving.is_on() and is_idle(keys) and not is_recorded and options.get("left", True) and a.ndim == 2:
            matrix = _matrix(a, b[:, None] if b.ndim == 1 else b)
            if matrix and (x := _unrecorded(solving.attempt_solve, matrix, b, counts_if_left=False)) is not None:
                return x
        return original(keys, a, b, **options)

    return kernel


KERNELS: dict[str, Maker] = {
    "linalg_cholesky_ex": partial(_kernel, _cholesky, ()),
    "linalg_cholesky_ex.L": partial(_kernel, _cholesky, ("L", "info")),
    "linalg_lu_factor_ex": partial(_kernel, _lu, ()),
    "linalg_lu_factor_ex.out": partial(_kernel, _lu, ("LU", "pivots", "info")),
    "linalg_solve_triangular": partial(_kernel, _triangular, ()),
    "_cholesky_solve_helper": partial(_kernel, _with_cholesky, ()),
}

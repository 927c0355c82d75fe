"""The kernels of Cholesky and `solve`. They follow `enable` alone, and give column-major results, as PyTorch does."""

import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ape.arrays import View
from ape.arrays.of_torch import IN_A_KERNEL, private
from ape.errors import ApeTypeError, ApeValueError
from ape.linalg.blocked import Blocked
from ape.routing import solver_calls
from ape.routing.aten import scopes, unrouted
from ape.routing.aten.kernels import AtenKernel, Maker
from ape.routing.solver_calls import SolverCall

COMPOSITE = "linalg_solve"  # only there can ape know that no gradient will need the factors

CHECKED_CHOLESKY = "linalg_cholesky"  # which calls `cholesky_ex`, and then waits to look for an error


class _Thread(threading.local):
    checks_errors = False


_thread = _Thread()


def on_a_matrix(attempt: Callable[[View], Any], a: Tensor, b: Tensor | None = None) -> Any:
    """Return the attempt's result, or None to leave the call. PyTorch deals with a wrong or unusual one."""
    if a.is_conj() or a.is_neg():
        return None
    if b is not None and ((b.dtype, b.device, b.shape[:-1]) != (a.dtype, a.device, a.shape[:-1]) or not b.numel()):
        return None
    try:
        matrix = IN_A_KERNEL.view(a, "a", written=False)
    except (ApeTypeError, ApeValueError):
        return None
    with torch.no_grad(), private.forward_grad_enabled(False):  # ape's public functions refuse what autograd watches
        return attempt(matrix)


def _transposed_if(x: Tensor, condition: bool) -> Tensor:
    return x.mT if condition and x.ndim > 1 else x


def _cholesky(a: Tensor, *, upper: bool = False, check_errors: bool = False, **outs: Tensor) -> Any:
    def run(blocked: Blocked) -> tuple[Tensor, Tensor]:
        factor = blocked.routines.empty(a, by_columns=True)
        solver_calls.factorise(blocked, _transposed_if(a, upper), _transposed_if(factor, upper))
        return factor, a.new_zeros((), dtype=torch.int32)

    def attempt(matrix: View) -> Any:
        call = SolverCall("cholesky", "cholesky", matrix.geometry, may_wait=check_errors or _thread.checks_errors)
        return solver_calls.attempt(call, matrix, run)

    if solver_calls.is_left_by_its_shape("cholesky", a.shape) or a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        return None
    if not outs:
        return on_a_matrix(attempt, a)
    both, shapes = (outs["L"], outs["info"]), (a.shape, a.shape[:-2])
    return filled(both, on_a_matrix(attempt, a)) if fit(both, a, shapes, (a.dtype, torch.int32)) else None


def fit(outs: Sequence[Tensor], a: Tensor, shapes: Sequence[Sequence[int]], dtypes: Sequence[torch.dtype]) -> bool:
    """Whether each output of an `out=` form has the right type, and is empty or has the right size."""
    return all(
        (out.dtype, out.device) == (dtype, a.device) and out.shape in (shape, (0,))
        for out, shape, dtype in zip(outs, shapes, dtypes, strict=True)
    )


def filled(outs: Sequence[Tensor], results: Sequence[Tensor] | None) -> tuple[Tensor, ...] | None:
    if results is None:
        return None
    for out, result in zip(outs, results, strict=True):
        (out if out.numel() else out.resize_(result.shape).as_strided_(result.shape, result.stride())).copy_(result)
    return tuple(outs)


def kernel_for(solver: Callable[..., Any], original: AtenKernel, keys: Any, is_cuda: bool) -> AtenKernel:
    def kernel(*args: Any, **kwargs: Any) -> Any:
        result = solver(*args, **kwargs) if solver_calls.is_on() else None
        if result is None and is_cuda and scopes.were_used:
            return unrouted.without_tf32(original, keys, *args, **kwargs)
        return original(keys, *args, **kwargs) if result is None else result

    return kernel


def above_autograd(original: AtenKernel, backend: Any) -> AtenKernel:
    is_idle = private.idle_test(backend)

    def attempt(keys: Any, a: Tensor, b: Tensor, left: bool = True) -> Any:
        if not (left and is_idle(keys)) or a.ndim != 2 or solver_calls.is_small(a.shape) or len(a) != a.shape[1]:
            return None
        if torch.is_grad_enabled() and (a.requires_grad or b.requires_grad):
            return None
        solve = partial(solver_calls.attempt_solve, b=b, composite=partial(original, keys, a, b))
        return on_a_matrix(solve, a, b[:, None] if b.ndim == 1 else b)

    def kernel(keys: Any, *args: Any, **kwargs: Any) -> Any:
        result = attempt(keys, *args, **kwargs) if solver_calls.is_on() else None
        return original(keys, *args, **kwargs) if result is None else result

    return kernel


def around_cholesky(original: AtenKernel, backend: Any) -> AtenKernel:
    def kernel(*args: Any, **kwargs: Any) -> Any:
        _thread.checks_errors = True
        try:
            return original(*args, **kwargs)
        finally:
            _thread.checks_errors = False

    return kernel


KERNELS: dict[str, Maker] = dict.fromkeys(
    ("linalg_cholesky_ex", "linalg_cholesky_ex.L"), partial(kernel_for, _cholesky)
)

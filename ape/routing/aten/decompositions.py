"""The kernels of the SVD, QR and least squares. They follow `enable` alone, and give PyTorch's strides."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from ape.arrays.of_torch import private
from ape.routing import decomposition_calls as calls
from ape.routing import tally, verdict
from ape.routing.aten.kernels import Maker
from ape.routing.aten.solvers import filled, fit, kernel_for, on_a_matrix


def _is_left(name: str, a: Tensor, driver: str | None = None) -> bool:
    if calls.is_left_by_its_shape(name, a.shape):
        return True
    is_chosen = driver is not None or (a.is_cuda and torch.backends.cuda.preferred_linalg_library().name == "Magma")
    if is_chosen:
        tally.count(name, verdict.BACKEND_CHOSEN, 0)
    return is_chosen


def _svd(a: Tensor, is_full: bool = False, has_vectors: bool = True, *, driver: str | None = None) -> Any:
    if _is_left("svd", a, driver):
        return None
    if has_vectors:
        return on_a_matrix(partial(calls.svd, is_full=is_full, by_columns=(True, not a.is_cuda)), a)
    values = on_a_matrix(calls.singular_values, a)
    return None if values is None else (a.new_empty(0), values, a.new_empty(0))


def _svd_into(a: Tensor, is_full: bool = False, has_vectors: bool = True, **options: Any) -> Any:
    outs = [options.pop(name) for name in ("U", "S", "Vh")]
    if a.ndim != 2:
        return None
    (m, n), k = a.shape, min(a.shape)
    u, vh = ((m, m if is_full else k), (n if is_full else k, n)) if has_vectors else ((0,), (0,))
    is_fit = fit(outs, a, (u, (k,), vh), (a.dtype, a.dtype.to_real(), a.dtype))
    return filled(outs, _svd(a, is_full, has_vectors, **options)) if is_fit else None


def _qr(a: Tensor, mode: str = "reduced") -> Any:
    if _is_left("qr", a) or mode not in ("reduced", "r"):
        return None
    if mode == "reduced":
        return on_a_matrix(calls.qr, a)
    return None if (r := on_a_matrix(calls.r_factor, a)) is None else (a.new_empty(0), r)


def _qr_into(a: Tensor, mode: str = "reduced", **outs: Tensor) -> Any:
    both, shapes = (outs["Q"], outs["R"]), ((0,) if mode == "r" else a.shape, a.shape[-1:] * 2)
    return filled(both, _qr(a, mode)) if fit(both, a, shapes, (a.dtype,) * 2) else None


def _lstsq(a: Tensor, b: Tensor, rcond: float | None = None, *, driver: str | None = None, **outs: Tensor) -> Any:
    """On a GPU PyTorch uses QR and assumes full rank, so it ignores `rcond`. On a CPU its default finds the rank."""
    if not a.is_cuda or _is_left("lstsq", a, driver) or b.ndim not in (1, 2):
        return None
    results = tuple(outs[name] for name in ("solution", "residuals", "rank", "singular_values"))
    real, sides = a.dtype.to_real(), b[:, None] if b.ndim == 1 else b
    if not fit(results, a, ((0,),) * 4, (a.dtype, real, torch.int64, real)):
        return None
    if not (found := on_a_matrix(partial(calls.least_squares, b=sides), a, sides)):
        return None
    x = a.new_empty(sides.shape[::-1]).T[: a.shape[1]].copy_(found[0])  # with the leading dimension of `b`
    results[0].set_(x[:, 0] if b.ndim == 1 else x)
    results[1].set_(found[1])
    return results


KERNELS: dict[str, Maker] = {
    private.SVD: partial(kernel_for, _svd),
    f"{private.SVD}.U": partial(kernel_for, _svd_into),
    "linalg_qr": partial(kernel_for, _qr),
    "linalg_qr.out": partial(kernel_for, _qr_into),
    "linalg_lstsq.out": partial(kernel_for, _lstsq),
}

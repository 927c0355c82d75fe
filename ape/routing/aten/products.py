"""The kernels of the dense products. `mv`, `addbmm`, `_grouped_mm` and the composite operators call these."""

from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ape.algos import AUTOMATIC, Algo
from ape.arrays import View
from ape.arrays.of_torch import IN_A_KERNEL, private
from ape.dispatch import fast_path, gain, interposition
from ape.dispatch.checks import shapes
from ape.dispatch.checks.signatures import MATMUL
from ape.dispatch.execute import PlannedCall
from ape.dispatch.gain import Gain
from ape.dispatch.products import planned
from ape.errors import ApeValueError
from ape.routing import switch, tally, verdict
from ape.routing.aten import kernels, scopes
from ape.routing.aten.flags import allows_tf32
from ape.routing.aten.kernels import AtenCandidate, AtenKernel, Maker, algo_for
from ape.routing.router import Runner, attempt
from ape.routing.tally import Tally

_INTEGERS = frozenset(getattr(torch, name) for name in verdict.INTEGER_NAMES)


class _Form(NamedTuple):
    operation: str
    axes: tuple[int, int]  # of a and of b
    adds: bool = False  # whether the first argument is c, before a and b
    is_in_place: bool = False
    activates: bool = False


def _views(tensors: tuple[Tensor | None, ...], axes: tuple[int, int]) -> tuple[View, View, View | None, View | None]:
    """Return the views of a, b, c and out. aten is stricter than `ape.matmul`, and it is left to say what is wrong."""
    first, second, added, target = tensors
    a, b = (IN_A_KERNEL.view(x, "tensor", written=False) for x in (first, second))
    c = None if added is None else IN_A_KERNEL.view(added, "tensor", written=False)
    out = None if target is None else IN_A_KERNEL.view(target, "tensor", written=True)
    left, right = a.geometry, b.geometry
    shape = shapes.result_shape(left, right)
    fits = (
        (len(left.shape), len(right.shape)) == axes
        and left.shape[:-2] == right.shape[:-2]
        and all((x.geometry.dtype, x.geometry.device) == (left.dtype, left.device) for x in (b, c, out) if x)
        and (c is None or shapes.broadcasts_to(c.geometry.shape, shape))
        and (out is None or out.geometry.shape == shape)
        and not any(any(getattr(x, "names", ())) for x in tensors)
    )
    if not fits:
        raise ApeValueError("The tensors do not make a plain product.")
    return a, b, c and c._replace(geometry=shapes.broadcast(c.geometry, shape)), out


def _planned(
    a: Tensor, b: Tensor, c: Any, out: Any, axes: tuple[int, int], algo: Algo, alpha: complex, beta: complex
) -> PlannedCall:
    views = _views((a, b, c, out), axes)
    return planned(MATMUL, views, algo=algo, alpha=alpha, beta=beta, limit=gain.limit_for(views[0].geometry))


def _run(form: _Form, algo: Algo, args: tuple[Any, ...], options: dict[str, Any]) -> Tensor:
    a, b, c = args[-2], args[-1], args[0] if form.adds else None
    if not (options or form.is_in_place or form.activates):
        return fast_path.run_uncompiled(_planned, (a, b, c, None), (form.axes, algo, 1, 1))
    alpha, beta = options.get("alpha", 1), options.get("beta", 1)
    out: Any = c if form.is_in_place else options.get("out")
    if a.dtype not in kernels.FLOATS and not type(alpha) is type(beta) is int:
        raise ApeValueError("The scalars of an integer product are not integers.")
    must_resize = out is not None and not form.is_in_place and out.shape != a.shape[:-1] + b.shape[1:][-1:]
    if must_resize and (out.dtype, out.device) != (a.dtype, a.device):
        raise ApeValueError("`out` cannot hold the result.")
    arrays = a, b, c, None if must_resize else out
    result = fast_path.run_uncompiled(_planned, arrays, (form.axes, algo, alpha, beta))
    if form.activates:  # as PyTorch's own kernels do
        how = "tanh" if a.is_cuda else "none"
        result = torch.ops.aten.gelu_(result, approximate=how) if options.get("use_gelu") else result.relu_()
    return torch.mul(result, 1, out=out) if must_resize else result  # which resizes and warns as any operator does


class _Product(AtenCandidate):
    def __init__(self, form: _Form, args: tuple[Any, ...], flops: int, is_cuda: bool, may_round: bool) -> None:
        self.form, (self.a, self.b), self.flops = form, args[-2:], flops
        self.is_on_a_gpu, self.may_round = is_cuda, may_round
        self.operation, self.dtype = form.operation, kernels.name_of(self.a.dtype)

    def gain(self, algo: Algo) -> Gain:
        a, b, _, _ = _views((self.a, self.b, None, None), self.form.axes)
        copied = [x.geometry.nbytes for x in (a, b) if x.is_lazy]
        return gain.of_product(a.geometry, b.geometry, algo, copied, gain.limit_for(a.geometry))

    def runner(self, algo: Algo) -> Runner:
        return partial(_run, self.form, algo)


def _kernel(form: _Form, original: AtenKernel, keys: Any, is_cuda: bool) -> AtenKernel:
    """Return a product's kernel. Most calls of a program are small, and every microsecond before `original` counts."""
    first = int(form.adds)
    cutoffs: dict[tuple[Algo, torch.dtype], tuple[Tally, float, int]] = {}

    def new_cutoff(algo: Algo, dtype: torch.dtype) -> tuple[Tally, float, int]:
        reason, least = verdict.cutoff(algo, kernels.name_of(dtype), is_cuda)
        cutoffs[algo, dtype] = tally.tally_of(form.operation, reason), least, verdict.flops_per_term(dtype.is_complex)
        return cutoffs[algo, dtype]

    def hand_back(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not (is_cuda and switch.algo):
            return original(keys, *args, **kwargs)
        with interposition.paused():
            return original(keys, *args, **kwargs)

    def kernel(*args: Any, **kwargs: Any) -> Any:
        a = args[first]
        dtype = a.dtype
        algo, is_scoped = algo_for(dtype) if scopes.were_used else (switch.algo, False)
        if algo is None or (is_cuda and algo in AUTOMATIC and not is_scoped and dtype not in _INTEGERS):
            return original(keys, *args, **kwargs)  # for the interposer to judge
        left, least, flops_per_term = cutoffs.get((algo, dtype)) or new_cutoff(algo, dtype)
        shape = args[first + 1].shape
        flops = flops_per_term * a.numel() * (shape[-1] if len(shape) > 1 else 1)
        if flops < least and not (is_scoped and allows_tf32("matmul", is_cuda)):
            left.add(flops)
            return hand_back(args, kwargs)
        may_round = allows_tf32("matmul", is_cuda)
        copies = dtype.is_complex and (a.stride(), a.is_conj(), args[-1].is_conj())
        kind = form, may_round, a.shape, shape, dtype, a.get_device(), copies
        result = attempt(
            algo, is_scoped, kind, (args, kwargs), partial(_Product, form, args, flops, is_cuda, may_round)
        )
        return hand_back(args, kwargs) if result is None else result

    return kernel


def _forms() -> dict[str, _Form]:
    forms = {"dot": _Form("dot", (1, 1))}
    for name, axes in (("mm", (2, 2)), ("bmm", (3, 3))):
        forms[name] = forms[f"{name}.out"] = _Form(name, axes)
    for name, axes in (("addmm", (2, 2)), ("baddbmm", (3, 3)), ("addmv", (2, 1))):
        forms[name] = forms[f"{name}.out"] = _Form(name, axes, adds=True)
        forms[f"{name}_"] = forms[name]._replace(is_in_place=True)
    name = private.ADDMM_ACTIVATION
    forms[name] = forms[f"{name}.out"] = forms["addmm"]._replace(activates=True)
    return forms


KERNELS: dict[str, Maker] = {name: partial(_kernel, form) for name, form in _forms().items()}

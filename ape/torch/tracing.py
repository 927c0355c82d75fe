"""Putting a scope into a compiled graph.

Dynamo records each call that may hold a product as one step, `within`. When the next stage traces that, each such aten
operator is recorded as its twin, which opens the scope and calls it. That happens below autograd and `torch.func`, so
their rules stay PyTorch's, and the operators of the derivatives become twins too.
"""

import functools
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ape.arrays.of_torch import is_traced, private
from ape.routing import aten
from ape.routing.aten import marking
from ape.routing.aten.kernels import SINGLES

_NAMES = """
    matmul __matmul__ __rmatmul__ mm bmm mv addmm addmm_ baddbmm baddbmm_ addbmm addbmm_ addmv addmv_ addr addr_
    dot vdot norm pdist linear_cross_entropy
    einsum tensordot inner chain_matmul matrix_power matrix_exp cdist cov corrcoef linear bilinear affine_grid
    grouped_mm scaled_dot_product_attention lstm gru rnn_tanh rnn_relu lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell
    multi_head_attention_forward
    convolution conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d conv_tbc
    cholesky cholesky_solve cholesky_inverse triangular_solve lu lu_solve inverse pinverse det logdet slogdet
    qr geqrf orgqr ormqr svd svd_lowrank pca_lowrank
"""


def _functions() -> dict[str, Callable[..., Any]]:
    owners = {"torch": torch, "Tensor": Tensor, "functional": torch.nn.functional, "aten": torch.ops.aten}
    names = (*_NAMES.split(), private.GROUPED_MM, *private.FUSED_LAYERS)
    solvers = {name: x for name, x in vars(torch.linalg).items() if isinstance(x, type(torch.mm))}
    found = {f"{prefix}.{name}": getattr(owner, name, None) for prefix, owner in owners.items() for name in names}
    found |= {f"linalg.{name}": x for name, x in solvers.items()}
    operators = (*(f"linalg_{name}" for name in solvers), *(name.partition(".")[0] for name in marking.OPERATORS))
    found |= {f"aten.{name}": getattr(torch.ops.aten, name, None) for name in operators}
    packets = {name: x for name, x in found.items() if x and name.startswith("aten.")}
    found |= {f"{name}.{overload}": getattr(x, overload) for name, x in packets.items() for overload in x.overloads()}
    return {name: function for name, function in found.items() if function}


_FUNCTIONS = _functions()
NAMES = {function: name for name, function in _FUNCTIONS.items()}  # of the functions that may hold a product


class _Thread(threading.local):
    is_in_a_call = False


THREAD = _Thread()


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def within(name: str, algo: str, /, *args: Any, **kwargs: Any) -> Any:
    """Call the function of this name in a scope. Some backends run this as it is, on real tensors."""
    if not is_traced():
        return call_in_a_scope(algo, _FUNCTIONS[name], args, kwargs)
    tracer = functools.partial(_twinning(), algo)
    with aten.scope(algo, tracer), tracer():
        return _FUNCTIONS[name](*args, **kwargs)


def call_in_a_scope(algo: str, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Call the function in a scope. The modes of the blocks further out see the call next, and have no say in it."""
    was_in_a_call, THREAD.is_in_a_call = THREAD.is_in_a_call, True
    try:
        with aten.scope(algo):
            return function(*args, **kwargs)
    finally:
        THREAD.is_in_a_call = was_in_a_call


@functools.cache
def _twin(operator: Any) -> Any:
    def run(algo: str, *args: Any, **kwargs: Any) -> Any:
        with aten.scope(algo):
            return operator(*args, **kwargs)

    name = "scoped_" + operator.__name__.replace(".", "_")
    torch.library.define(f"ape::{name}", "(str algo, " + private.schema_of(operator).partition("(")[2])
    torch.library.impl(f"ape::{name}", "default", private.unseen_by_dynamo(run))
    torch.library.register_fake(f"ape::{name}", lambda algo, *args, **kwargs: operator(*args, **kwargs))
    return getattr(torch.ops.ape, name).default


def _as_a_twin(operator: Any, algo: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Call an operator's twin. That writes to no argument, so an in-place or `out=` form ends with a copy."""
    name, _, overload = operator.__name__.partition(".")
    plain = getattr(torch.ops.aten, name.removesuffix("_"))
    if name.endswith("_"):
        return args[0].copy_(_twin(plain.default)(algo, *args, **kwargs))
    if overload == "out":
        options = dict(kwargs)
        out = options.pop("out")
        result = _twin(plain.default)(algo, *args, **options)
        return (out if out.shape == result.shape else out.resize_(result.shape)).copy_(result)
    return _twin(operator)(algo, *args, **kwargs)


def _has_a_twin(operator: Any, kwargs: dict[str, Any]) -> bool:
    name = operator.__name__.removesuffix(".out" if "out" in kwargs else ".default")
    return operator.namespace == "aten" and name in marking.OPERATORS


@functools.cache
def _twinning() -> Any:
    """Return the class of the mode. It is made late, since a release may lack its base."""

    class Twinning(private.DispatchMode):  # type: ignore[name-defined, misc]
        def __init__(self, algo: str) -> None:
            super().__init__()
            self.algo = algo

        def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            kwargs = kwargs or {}
            if any(private.wraps_other_tensors(kind) for kind in types):
                return NotImplemented  # the subclass goes first, and its own operators come back here
            if _has_a_twin(func, kwargs) and args[0].dtype in SINGLES and args[0].layout == torch.strided:
                return _as_a_twin(func, self.algo, args, kwargs)
            with self:  # without autograd, a composite operator arrives whole
                result = func.decompose(*args, **kwargs) if private.is_composite(func) else NotImplemented
            return func(*args, **kwargs) if result is NotImplemented else result

    return Twinning

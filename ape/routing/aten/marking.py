"""Marking the nodes that autograd makes in a scope, if their derivatives may hold products.

An operator's node is marked by its kernel in autograd's layer, and a custom function's as it is made. Compiled graphs
and reentrant checkpoints are custom functions. TorchScript's nodes are found from the results of its calls.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch

from ape.arrays.of_torch import private
from ape.routing.aten import scopes
from ape.routing.aten.kernels import AtenKernel

FREQUENT = ("mm", "addmm", "bmm", "baddbmm", "convolution_backward")  # these skip a step when no gradient is recorded

# The operators that hold products, or whose derivatives do. A release may lack some.
OPERATORS = (
    *FREQUENT,
    *("addmm_", "baddbmm_", "addbmm", "addbmm_", "mv", "addmv", "addmv_", "addr", "addr_", "dot", "vdot"),
    *("convolution", "conv_tbc", "affine_grid_generator", "cudnn_convolution_relu", "cudnn_convolution_add_relu"),
    *("cholesky", "cholesky_solve", "cholesky_inverse", "triangular_solve", "geqrf", "ormqr"),
    *(f"linalg_{x}" for x in ("cholesky_ex", "inv_ex", "lu", "lu_factor_ex", "lu_solve", "solve_triangular", "lstsq")),
    *(f"linalg_{x}" for x in ("qr", "householder_product", "eig", "matrix_exp", "matrix_sqrth", "polar")),
    *("linalg_pinv.atol_rtol_tensor", "sparse_sampled_addmm"),
    private.CONVOLUTION,
    private.CUDNN_RNN,
    *private.FUSED_LAYERS,
    *private.WITH_PRODUCTS,
)
OF_NESTED_TENSORS = ("bmm", "matmul", "linear")

_patches = contextlib.ExitStack()
has_a_compiled_block = False  # such a block may run again at any time, and tells nobody as it begins


def kernel_for(original: AtenKernel, below: AtenKernel | None, backend: Any) -> AtenKernel:
    """Return a kernel for autograd's layer. It may go straight to the backend's, `below`, which saves a call."""
    is_idle = private.idle_test(backend)

    def kernel(keys: Any, *args: Any, **kwargs: Any) -> Any:
        is_recording = torch.is_grad_enabled()
        if below and not is_recording and is_idle(keys):
            with private.BelowAutograd():
                return below(*args, **kwargs)
        scope = scopes.current()
        if scope and scope.tracer:
            with scope.tracer():
                result = original(keys, *args, **kwargs)
        else:
            result = original(keys, *args, **kwargs)  # from one line, which torch.jit.trace records and compares
        if is_recording and scope:
            scopes.mark(result, scope)
        return result

    return kernel


def follow_calls() -> None:
    """Mark the nodes of custom functions and of TorchScript, for which PyTorch has no hook before 2.14."""
    _patches.close()
    private.FunctionNode.__init__ = private.unseen_by_dynamo(_mark_a_function)
    _patches.callback(delattr, private.FunctionNode, "__init__")
    for kind in private.SCRIPTS:
        _patches.callback(setattr, kind, "__call__", vars(kind)["__call__"])
        kind.__call__ = private.unseen_by_dynamo(_marking_a_script(kind.__call__))


def stop_following_calls() -> None:
    if not has_a_compiled_block:
        _patches.close()


def _mark_a_function(node: Any) -> None:
    """Mark a custom function's node. A compiled one ignores a mode: it may outlast the block, and holds its twins."""
    scope, mode = scopes.current(), private.count_function_modes() and scopes.innermost_mode()
    if mode and type(node).__name__ != private.COMPILED_NODE:
        with mode.as_a_scope():
            scope = scopes.current()
    if scope and not scopes.would_be_kept(scope):
        setattr(node, scopes.MARK, scope)  # it has no metadata yet


def _marking_a_script(call: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a script's call. An optimised graph has one node for several operators, which none of their kernels sees."""

    def marking(script: Any, /, *args: Any, **kwargs: Any) -> Any:
        mode = private.count_function_modes() and scopes.innermost_mode()
        with mode.as_a_scope() if mode else contextlib.nullcontext():  # a mode sees none of a script's calls
            first = private.next_node_number()
            result = call(script, *args, **kwargs)
            scope = scopes.current()
        if scope:
            nodes, numbers, seen = list(_nodes_of(result)), range(first, private.next_node_number()), set()
            while nodes:
                if (node := nodes.pop()) is not None and node not in seen and private.number_of(node) in numbers:
                    seen.add(node)
                    node.metadata.setdefault(scopes.MARK, scope)
                    nodes += [earlier for earlier, _ in node.next_functions]
        return result

    return marking


def _nodes_of(result: object) -> Iterator[Any]:
    if isinstance(result, torch.Tensor):
        yield result.grad_fn
    elif isinstance(result, (tuple, list, dict)):
        for x in result.values() if isinstance(result, dict) else result:
            yield from _nodes_of(x)

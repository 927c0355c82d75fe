"""A scope is one thread's `algo` for one block, and for the derivatives of what it computes there.

Each node that autograd makes in a scope is marked with it, and a kernel in a backward pass asks the running node.
"""

import functools
import threading
import weakref
from collections.abc import Callable
from typing import Any

import torch

from ape.algos import Algo
from ape.arrays.of_torch import private

# The operators whose derivatives hold products. The first few also skip a step when no gradient is recorded.
FREQUENT = ("mm", "addmm", "bmm", "baddbmm", "convolution_backward")
DIFFERENTIABLE = (
    *FREQUENT,
    *("addmm_", "baddbmm_", "addbmm", "addbmm_", "mv", "addmv", "addmv_", private.GROUPED_MM),
    *(private.EUCLIDEAN_DIST, private.TRILINEAR, "convolution", private.CONVOLUTION),
)

_MARK = "ape_scope"  # in a node's metadata, or an attribute of a custom function's node


class Scope:
    """With no `algo`, it hides the scopes around it."""

    def __init__(self, algo: Algo | None, outer: "Scope | None") -> None:
        self.algo, self.outer, self.task = algo, outer, private.graph_task()


class _Thread(threading.local):
    scope: Scope | None = None


_thread = _Thread()
LIVE: "weakref.WeakSet[Scope]" = weakref.WeakSet()  # open, or in a graph
were_used = False


def enter(algo: Algo | None) -> None:
    global were_used
    were_used, _thread.scope = True, Scope(algo, _thread.scope)
    LIVE.add(_thread.scope)


def leave() -> None:
    scope = _thread.scope
    assert scope
    _thread.scope, scope.outer = scope.outer, None


def current() -> Scope | None:
    """A backward pass that is started in a block does not belong to it: each of its nodes has its own scope."""
    scope, task = _thread.scope, private.graph_task()
    if scope is None or scope.task != task:
        scope = None if task == -1 else _in_a_backward_pass(task)
    return scope if scope and scope.algo else None


def _scope_of(node: Any) -> Scope | None:
    return getattr(node, _MARK, None) or node.metadata.get(_MARK)  # type: ignore[no-any-return]


def _in_a_backward_pass(task: int) -> Scope | None:
    if (node := private.running_node()) is not None:
        return _scope_of(node)
    last = _last_of_the_pass(task) if private.is_in_compiled_autograd() else None
    return last() if last else None


@functools.lru_cache(maxsize=16)
def _last_of_the_pass(task: int) -> "weakref.ref[Scope] | None":
    """Compiled autograd runs one graph in place of the nodes, so all its products share a scope."""
    marks = map(_scope_of, private.nodes_of_the_task())
    return next((weakref.ref(scope) for scope in marks if scope), None)


def marking(original: Callable[..., Any], below: Callable[..., Any] | None, backend: Any) -> Callable[..., Any]:
    """Return a kernel for autograd's layer. It may go straight to the backend's, `below`, which saves a call."""
    is_idle = private.idle_test(backend)

    def kernel(keys: Any, *args: Any, **kwargs: Any) -> Any:
        is_recording = torch.is_grad_enabled()
        if below and not is_recording and is_idle(keys):
            with private.BelowAutograd():
                return below(*args, **kwargs)
        result = original(keys, *args, **kwargs)  # from one line, which torch.jit.trace records and compares
        if is_recording and (scope := current()):
            mark(result, scope)
        return result

    return kernel


def mark(result: Any, scope: Scope) -> None:
    for x in result if isinstance(result, tuple) else (result,):
        if x is None or (type(x) is not torch.Tensor and torch.compiler.is_compiling()):
            continue  # the compiler keeps its fake tensors, and would keep the scope with them
        # After a write to a view, its base has the node that does the work.
        if (node := (x if (base := private.base_of(x)) is None else base).grad_fn) is not None:
            node.metadata[_MARK] = scope


@private.unseen_by_dynamo
def _mark_function(node: Any) -> None:
    if scope := current():
        setattr(node, _MARK, scope)  # it has no metadata yet


def follow_functions() -> None:
    """Mark the node of each `autograd.Function` as it is made. Compiled graphs and reentrant checkpoints have one."""
    private.FunctionNode.__init__ = _mark_function


def forget() -> None:
    """Undo `follow_functions`, and spare the kernels their search for a scope."""
    global were_used
    were_used = False
    if private.FunctionNode.__init__ is _mark_function:
        del private.FunctionNode.__init__

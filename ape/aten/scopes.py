"""A scope is one thread's `algo` for one block, and for the derivatives of what it computes there.

Each node that autograd makes in a scope is marked with it, and a kernel in a backward pass asks the running node.
"""

import functools
import inspect
import sys
import threading
import weakref
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch

from ape.algos import Algo
from ape.aten import private

# The operators whose derivatives hold products. The first few also skip a step when no gradient is recorded.
FREQUENT = ("mm", "addmm", "bmm", "baddbmm", "convolution_backward")
DIFFERENTIABLE = (
    *FREQUENT,
    *("addmm_", "baddbmm_", "addbmm", "addbmm_", "mv", "addmv", "addmv_", "_grouped_mm"),
    *("_euclidean_dist", "_trilinear", "convolution", "_convolution"),
)

_MARK = "ape.scope"  # in a node's metadata
_APPLY = torch.autograd.Function.apply.__code__


class Scope:
    """With no `algo`, it hides the scopes around it."""

    def __init__(self, algo: Algo | None, outer: "Scope | None") -> None:
        self.algo, self.outer = algo, outer
        self.task, self.first_node = private.graph_task(), private.next_node_number()
        self.searched_at = -1  # the number of the next node, when the stack was last searched for functions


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


def _in_a_backward_pass(task: int) -> Scope | None:
    if (node := private.running_node()) is not None:
        return node.metadata.get(_MARK)  # type: ignore[no-any-return]
    last = _last_of_the_pass(task) if private.is_in_compiled_autograd() else None
    return last() if last else None


@functools.lru_cache(maxsize=16)
def _last_of_the_pass(task: int) -> "weakref.ref[Scope] | None":
    """Compiled autograd runs one graph in place of the nodes, so all its products share a scope."""
    marks = (node.metadata.get(_MARK) for node in private.nodes_of_the_task())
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
        if (node := (x if x._base is None else x._base).grad_fn) is not None:
            node.metadata[_MARK] = scope


def mark_running_functions(scope: Scope) -> None:
    """Mark each `autograd.Function` that began in the scope and is in its forward pass, where forward mode is off.

    Compiled graphs and reentrant checkpoints are such functions. Their node is their `ctx`, which only the stack has.
    """
    if private.is_forward_grad_enabled() or (number := private.next_node_number()) == scope.searched_at:
        return
    is_open = scope is _thread.scope
    scope.searched_at, frame = number if is_open else -1, sys._getframe()
    while caller := frame.f_back:
        ctx = _first_argument(frame) if caller.f_code is _APPLY else None
        if isinstance(ctx, torch.autograd.function.BackwardCFunction):
            if is_open and ctx._sequence_nr() < scope.first_node:
                return
            ctx.metadata.setdefault(_MARK, scope)
        frame = caller


def _first_argument(frame: FrameType) -> Any:
    """A decorator's wrapper has it among its `*args`."""
    names, rest, _, values = inspect.getargvalues(frame)
    return values.get(names[0]) if names else next(iter(values.get(rest or "", ())), None)

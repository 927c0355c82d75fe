"""A scope is one thread's `algo` for one block, and for the derivatives of what it computes there.

Each node that autograd makes in a scope is marked with it, and a kernel in a backward pass asks the running node.
"""

import functools
import threading
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import torch

from ape.algos import ROUGH, Algo
from ape.arrays.of_torch import private

MARK = "ape_scope"  # a key of a node's metadata, or an attribute of a custom function's node

Tracer = Callable[[], AbstractContextManager[object]]


class Scope:
    """One open block. With no `algo` it hides those around it, and under the compiler it has a `tracer`."""

    def __init__(self, algo: Algo | None, outer: "Scope | None" = None, tracer: Tracer | None = None) -> None:
        self.algo, self.outer, self.tracer, self.task = algo, outer, tracer, private.graph_task()


class Mode(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """A block that compiled code has entered. It opens a scope only around the calls that it knows."""

    algo: str

    def as_a_scope(self) -> AbstractContextManager[None]:
        raise NotImplementedError


def innermost_mode() -> Mode | None:
    return next((x for x in reversed(private.function_modes()) if isinstance(x, Mode)), None)


class _Thread(threading.local):
    scope: Scope | None = None


_thread = _Thread()
LIVE: "weakref.WeakSet[Scope]" = weakref.WeakSet()  # open, or in a graph
were_used = False


def enter(algo: Algo | None, tracer: Tracer | None) -> None:
    global were_used
    were_used, _thread.scope = True, Scope(algo, _thread.scope, tracer)
    if not tracer:  # the compiler keeps its fake tensors, and their nodes, for good
        LIVE.add(_thread.scope)


def leave() -> None:
    scope = _thread.scope
    assert scope
    _thread.scope, scope.outer = scope.outer, None


def current() -> Scope | None:
    """Return the scope in force. A backward pass goes by its nodes' scopes, not by the block that started it."""
    scope, task = _thread.scope, private.graph_task()
    if scope is None or scope.task != task:
        scope = None if task == -1 else _in_a_backward_pass(task)
    return scope if scope and scope.algo else None


def _scope_of(node: Any) -> Scope | None:
    return getattr(node, MARK, None) or node.metadata.get(MARK)  # type: ignore[no-any-return]


def _in_a_backward_pass(task: int) -> Scope | None:
    if (node := private.running_node()) is not None:
        return _scope_of(node)
    return _of_the_whole_pass(task) if private.is_in_compiled_autograd() else None


@functools.lru_cache(maxsize=16)
def _of_the_whole_pass(task: int) -> Scope | None:
    """Return one scope that is accurate enough for all the nodes, which compiled autograd runs as one graph."""
    algos = {scope.algo for scope in map(_scope_of, private.nodes_of_the_task()) if scope}
    if not algos:
        return None
    return Scope(algos.pop() if len(algos) == 1 and algos.isdisjoint(ROUGH) else Algo.AUTO)


def would_be_kept(scope: Scope) -> bool:
    """Whether the compiler is at work inside an ordinary scope. It keeps its fake tensors, and their nodes' marks."""
    return not scope.tracer and private.count_dispatch_modes() > 0 and private.has_a_tracing_mode()


def mark(result: Any, scope: Scope) -> None:
    for x in result if isinstance(result, (tuple, list)) else (result,):
        if x is None or (type(x) is not torch.Tensor and would_be_kept(scope)):
            continue
        # After a write to a view, its base has the node that does the work.
        if (node := (x if (base := private.base_of(x)) is None else base).grad_fn) is not None:
            node.metadata[MARK] = scope

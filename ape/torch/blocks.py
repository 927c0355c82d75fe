"""`precision`: send a block's FP32 products through ape.

In eager code the block is a scope of the aten kernels. Dynamo cannot put a scope into a graph, so in code that it
traces the block is a function mode instead, which hands each call that may hold a product to `tracing`.
"""

import contextlib
import functools
import inspect
import threading
from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

from ape.algos import FLOAT32_ALGOS, ROUGH, Algo
from ape.arrays.of_torch import private
from ape.errors import ApeTypeError
from ape.routing import aten
from ape.routing.aten import kernels, marking, scopes
from ape.torch import checkpoints, checks, tracing

_F = TypeVar("_F", bound=Callable[..., Any])

# PyTorch's higher-order operators, and which of their arguments are functions that may hold products.
_BODIES = {
    "tag_activation_checkpoint": (0,),
    "cond": (1, 2),
    "while_loop": (0, 1),
    "map_impl": (0,),
    "scan": (0,),
}


def precision(algo: Algo | str = "auto") -> "_Mode":
    """Return a context, or a decorator, in which this thread's float32 products and convolutions use `algo`.

    Their derivatives use it too, wherever they are taken. Under "auto", a call that ape would not speed up stays with
    PyTorch, unless a flag would make it less accurate than FP32 there. No global flag changes.

    The block reaches into these:

    - Custom autograd functions, checkpoints, compiled graphs, TorchScript and nested tensors run their backward passes
      and recomputations under the block that they began in.
    - The bodies of `torch.cond`, `while_loop`, `map`, `scan` and `nested_compile_region` follow it. In a compiled block
      a region is inlined, so it is compiled anew at each call, and without its own options.
    - Recurrent layers use no TF32. One with dropout between its layers raises an error in its backward pass, if cuDNN's
      TF32 has been turned on since the forward pass.
    - In a compiled block, Inductor's CUDA kernel for `flex_attention` is told to use no TF32.
    - Compiled autograd makes one graph of a backward pass. Its products follow the blocks' `algo` if there is only one
      and it has FP32's accuracy, and otherwise "auto".

    These follow `enable` instead:

    - Solvers. Those that stay with PyTorch use no TF32, and on Windows a CUDA one raises while the flag for products
      allows it. Once a block has been used, the interposer runs "auto" in place of "tf32" or "fp16x2".
    - PyTorch's fused attention inside a compiled function. It has FP32's accuracy whatever the flags say.
    - `torch.convolution`, `torch.ops.aten` and calls with `out=`, between two compiled graphs. They take "auto" if
      `enable` is off or less accurate.
    """
    name = checks.algo_name(algo)
    _prepare(torch.compiler.is_compiling())
    return _Mode(name) if torch.compiler.is_compiling() else _Eager(name)


class _Thread(threading.local):
    def __init__(self) -> None:
        self.entered: list[contextlib.ExitStack] = []


_thread = _Thread()


def _as_now() -> checkpoints.Context:
    """Return a context that brings back the block that is open now, or the lack of one."""
    mode, scope = scopes.innermost_mode(), scopes.current()
    return (lambda: _Mode(mode.algo)) if mode else lambda: aten.scope(scope.algo if scope else None)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _prepare(is_compiling: bool) -> None:
    private.require_for_precision()
    if is_compiling:
        aten.install_for_scopes()  # a custom function or a script between two graphs may come before any scope
        marking.has_a_compiled_block = True
        private.shown_to_modes().update(tracing.NAMES)  # it lacks a few, such as a transformer's fast path
    checkpoints.recompute_within(_as_now)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _name_of(operator: Any) -> str:
    """Return the name of a higher-order operator, which not every release of Dynamo can read."""
    return str(operator.__name__)


def _in_a_mode(algo: str, body: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    with _Mode(algo):
        return body(*args, **kwargs)


class _Mode(scopes.Mode):
    """A block in code that Dynamo traces."""

    def __init__(self, algo: str) -> None:
        super().__init__()
        self.algo = algo

    def as_a_scope(self) -> contextlib.AbstractContextManager[None]:
        return aten.scope(self.algo)

    def __call__(self, function: _F) -> _F:
        waits = inspect.isgeneratorfunction, inspect.iscoroutinefunction, inspect.isasyncgenfunction
        if any(test(function) for test in waits):
            raise ApeTypeError(
                f"ape.torch.precision cannot decorate {function.__name__}, whose body runs after its call has "
                "returned. Put a `with` inside it."
            )
        algo = self.algo

        @functools.wraps(function)
        def decorated(*args: Any, **kwargs: Any) -> Any:
            with precision(algo):
                return function(*args, **kwargs)

        return cast(_F, decorated)

    # After a graph break, Dynamo would compile this method as a frame of its own, with no guard on `func`, and then run
    # the first function's code for every later one. Within a graph it still traces the method, as routing needs.
    @private.unseen_by_dynamo
    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if not torch.compiler.is_compiling():
            return self._between_graphs(func, args, kwargs)
        if func is Tensor.unflatten:
            func = torch.unflatten  # under a mode the compiler reads the method's Python, and stops at its `super()`
        elif func in tracing.NAMES:
            if private.are_function_hooks_on() and any(kind is not Tensor for kind in types):
                return NotImplemented  # a subclass's own hook goes first, and its calls come back here
            return tracing.within(tracing.NAMES[func], self.algo, *args, **kwargs)
        elif isinstance(func, private.HigherOrderOperator) and torch.compiler.is_dynamo_compiling():
            return self._higher_order(func, args, kwargs)
        return func(*args, **kwargs)

    def _higher_order(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Call an operator whose functions must enter this mode again, since Dynamo traces them without it."""
        name = _name_of(func)
        if name == "invoke_subgraph":  # which takes no wrapped function, and would share its graph with other blocks
            return _in_a_mode(self.algo, *args, **kwargs)
        if name == "flex_attention" and args[0].dtype == torch.float32:  # whose products are in Inductor's own kernel
            q, k, v, score_mod, block_mask, scale, kernel_options, *rest = args
            args = q, k, v, score_mod, block_mask, scale, {**kernel_options, "FLOAT32_PRECISION": "'ieee'"}, *rest
        if name == "scan" and not isinstance(args[0], functools.partial):  # an exported graph, which it takes only bare
            return func(*args, **kwargs)
        if bodies := _BODIES.get(name, ()):
            with _Mode(self.algo):  # Dynamo refuses a frame's first change of modes if it comes within the operator
                pass
        entering = list(args)
        for i in bodies:
            keywords = args[i].keywords if name == "scan" else {}  # which Dynamo looks into
            entering[i] = functools.partial(_in_a_mode, self.algo, args[i], **keywords)
        return func(*entering, **kwargs)

    def _between_graphs(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if tracing.THREAD.is_in_a_call or func not in tracing.NAMES:
            return func(*args, **kwargs)
        algo = self.algo
        # A graph that goes on past the block's end runs under the mode too. These calls may be its own, so they keep
        # any `algo` that they would have had, if it has FP32's accuracy.
        if kwargs.get("out") is not None or func is torch.convolution or tracing.NAMES[func].startswith("aten"):
            outer, _ = kernels.algo_for(torch.float32)
            algo = outer if outer and outer in FLOAT32_ALGOS and outer not in ROUGH else Algo.AUTO
        return tracing.call_in_a_scope(algo, func, args, kwargs)


class _Eager(_Mode):
    """A block in eager code: a scope. It is a mode only for compiled code, where Dynamo calls neither method."""

    @private.unseen_by_dynamo
    def __enter__(self) -> object:
        stack = contextlib.ExitStack()
        stack.enter_context(aten.scope(self.algo))
        if scopes.innermost_mode():  # which would outrank the scope
            stack.enter_context(_Mode(self.algo))
        _thread.entered.append(stack)
        return self

    @private.unseen_by_dynamo
    def __exit__(self, *_: object) -> None:
        if scopes.innermost_mode() is self:
            super().__exit__(None, None, None)
        else:
            _thread.entered.pop().close()

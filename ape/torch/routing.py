"""`precision`: send a model's own FP32 products through ape."""

from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor
from torch._C._dynamo import eval_frame
from torch._dynamo.types import FrameAction, FrameExecStrategy
from torch.overrides import TorchFunctionMode

from ape.algos import Algo
from ape.errors import ApeValueError
from ape.torch import attention, checks
from ape.torch.bilinear import ROUTED, is_transformed
from ape.torch.convolution import OUTPUT
from ape.torch.product import PRODUCT
from ape.torch.routes import ROUTES, are_ours, routed


def precision(algo: Algo | str) -> AbstractContextManager[object]:
    """Return a context in which this thread's float32 matrix products, linear layers and conv2d use `algo`.

    Their derivatives use it too, wherever they are taken. Other dtypes, autocast regions and calls that ape cannot
    take exactly stay with PyTorch. No global flag changes.
    """
    router: AbstractContextManager[object] = _Router(checks.algo_name(algo))
    return router


def _suit_attention(*arguments: Any) -> bool:
    """Whether the query is ours, and no argument is of a subclass that might want the call as a whole."""
    tensors = [x for x in arguments if isinstance(x, Tensor)]
    return are_ours(*tensors[:1]) and all(type(x) in (Tensor, torch.nn.Parameter) for x in tensors)


def _is_from_a_compiled_route(func: Any, kwargs: dict[str, Any]) -> bool:
    if torch.compiler.is_compiling() or not (func is PRODUCT.op or func is OUTPUT.op):
        return False
    return bool(kwargs["algo"].startswith(ROUTED))


def _is_functionalizing() -> bool:
    """`torch.func.functionalize` has no rule for the `autograd.Function` that the other transforms need."""
    functorch = torch._C._functorch
    return any(x.key() == functorch.TransformType.Functionalize for x in functorch.get_interpreter_stack() or ())


def _saving_hooks() -> Any:
    return None if torch.compiler.is_compiling() else torch._C._autograd._top_saved_tensors_default_hooks(True)


class _Router(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, algo: str) -> None:
        super().__init__()
        self.algo = algo
        self.compiled_algo = algo if torch.compiler.is_compiling() else ROUTED + algo
        self.hooks = _saving_hooks()

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in ROUTES and self._may_route():
            result = routed(func, args, kwargs, self.compiled_algo if torch.compiler.is_compiling() else self.algo)
            if result is not None:
                return result
        elif func is attention.WHOLE and self._may_route() and _suit_attention(*args, *kwargs.values()):
            with self:
                return attention.IN_STEPS(*args, **kwargs)
        elif func is Tensor.unflatten and torch.compiler.is_compiling():
            func = torch.unflatten  # under a mode the compiler reads the method's Python, and stops at its `super()`
        elif _is_from_a_compiled_route(func, kwargs):
            self._refuse_a_checkpoint()
            kwargs = {**kwargs, "algo": kwargs["algo"].removeprefix(ROUTED)}  # an enclosing context has no say
        return func(*args, **kwargs)

    def _refuse_a_checkpoint(self) -> None:
        """A compiled graph cannot step aside as `_may_route` does, and its gradients would be wrong."""
        hooks = _saving_hooks()
        if hooks not in (None, self.hooks) and getattr(hooks[0], "__module__", None) == "torch.utils.checkpoint":
            raise ApeValueError(
                "A checkpoint calls compiled code under ape.torch.precision, but would be recomputed outside it. "
                "Put the `with` inside the checkpointed function."
            )

    def _may_route(self) -> bool:
        if torch.compiler.is_compiling():  # the compiler cannot put a custom operator through `torch.func.grad`
            return not is_transformed()
        if torch.jit.is_tracing() or _is_functionalizing():
            return False
        # A checkpoint that began inside this context is recomputed outside it, by PyTorch, and the tensors saved
        # then would be taken for ours. Its hooks give it away.
        return _saving_hooks() in (None, self.hooks)


# After a graph break, Dynamo would compile this method as a frame of its own, with no guard on `func`, and then run
# the first function's code for every later one. Within a graph it still traces the method, as routing needs.
eval_frame.set_code_exec_strategy(
    _Router.__torch_function__.__code__, FrameExecStrategy(FrameAction.SKIP, FrameAction.SKIP)
)

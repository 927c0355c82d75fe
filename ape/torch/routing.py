"""`precision`: send a model's own FP32 products through ape.

A route takes the arguments of one of PyTorch's functions, and returns None to leave the call to PyTorch. Wrong calls
are left too, so that they raise what they always did.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ape.algos import Algo
from ape.errors import ApeValueError
from ape.torch import checks
from ape.torch.functions import affine
from ape.torch.op import OP, ROUTED
from ape.torch.sharding import SHARDED_TYPES
from ape.torch.transforms import is_transformed

_KNOWN_TYPES = (Tensor, torch.nn.Parameter, *SHARDED_TYPES)


def precision(algo: Algo | str) -> AbstractContextManager[object]:
    """Return a context in which this thread's float32 matmul, `@`, mm, bmm, addmm and linear use `algo`.

    Their derivatives use it too, wherever they are taken. Other dtypes, autocast regions and calls that ape cannot
    take exactly stay with PyTorch. No global flag changes.
    """
    router: AbstractContextManager[object] = _Router(checks.algo_name(algo))
    return router


def _are_ours(*tensors: Any) -> bool:
    for x in tensors:
        if type(x) not in _KNOWN_TYPES or x.dtype != torch.float32 or not checks.is_dense(x):
            return False
        if x.device != tensors[0].device:
            return False
    device = tensors[0].device.type
    return device in ("cpu", "cuda") and not torch.is_autocast_enabled(device)


def _matmul(algo: str, input: Any, other: Any) -> Tensor | None:
    return affine(input, other, None, algo) if _are_ours(input, other) and checks.multiply(input, other) else None


def _mm(algo: str, input: Any, mat2: Any) -> Tensor | None:
    return _matmul(algo, input, mat2) if _are_ours(input, mat2) and input.ndim == mat2.ndim == 2 else None


def _bmm(algo: str, input: Any, mat2: Any) -> Tensor | None:
    if _are_ours(input, mat2) and input.ndim == mat2.ndim == 3 and input.shape[0] == mat2.shape[0]:
        return _matmul(algo, input, mat2)
    return None


def _addmm(algo: str, input: Any, mat1: Any, mat2: Any, beta: Any = 1, alpha: Any = 1) -> Tensor | None:
    if not (_are_ours(input, mat1, mat2) and mat1.ndim == mat2.ndim == 2 and checks.multiply(mat1, mat2)):
        return None
    if not checks.broadcasts_to(input, (mat1.shape[0], mat2.shape[1])):
        return None
    if not all(type(x) in (int, float) and x != 0 for x in (alpha, beta)):  # a zero must hide its operand's NaNs
        return None
    bias = input if beta == 1 else input * beta
    return affine(mat1, mat2, bias, algo) if alpha == 1 else bias.add(affine(mat1, mat2, None, algo), alpha=alpha)


def _linear(algo: str, input: Any, weight: Any, bias: Any = None) -> Tensor | None:
    if _are_ours(input, weight, *([] if bias is None else [bias])) and checks.form_a_layer(input, weight, bias):
        return affine(input, weight.t(), bias, algo)
    return None


# A function's route, the names of the arguments that it needs, and the options that it understands.
_ROUTES: dict[Any, tuple[Callable[..., Tensor | None], tuple[str, ...], tuple[str, ...]]] = {
    function: (route, needed, options)
    for functions, route, needed, options in (
        ((torch.matmul, torch.linalg.matmul, Tensor.matmul, Tensor.__matmul__), _matmul, ("input", "other"), ()),
        ((torch.mm, Tensor.mm), _mm, ("input", "mat2"), ()),
        ((torch.bmm, Tensor.bmm), _bmm, ("input", "mat2"), ()),
        ((torch.addmm, Tensor.addmm), _addmm, ("input", "mat1", "mat2"), ("beta", "alpha")),
        ((torch.nn.functional.linear,), _linear, ("input", "weight"), ("bias",)),
    )
    for function in functions
}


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
        if func in _ROUTES and self._may_route():
            route, needed, options = _ROUTES[func]
            names = (*needed, *options)[len(args) :]
            fits = all(name in names for name in kwargs) and all(name in kwargs for name in needed[len(args) :])
            if fits and len(args) <= len(needed) + len(options):
                result = route(self.compiled_algo if torch.compiler.is_compiling() else self.algo, *args, **kwargs)
                if result is not None:
                    return result
        elif func is OP and not torch.compiler.is_compiling() and kwargs["algo"].startswith(ROUTED):
            self._refuse_a_checkpoint()
            kwargs = {"algo": kwargs["algo"].removeprefix(ROUTED)}  # an enclosing context has no say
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
        # A checkpoint that began inside this context is recomputed outside it, by PyTorch, and the tensors saved
        # then would be taken for ours. Its hooks give it away.
        return _saving_hooks() in (None, self.hooks)

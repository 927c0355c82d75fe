"""The names in PyTorch that routing needs and that a release may lack or drop. `require` says so before any is used."""

import functools
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch.autograd import forward_ad

from ape.errors import UnavailableError

_F = TypeVar("_F", bound=Callable[..., Any])

_missing: list[str] = []


def _find(path: str) -> Any:
    try:
        return functools.reduce(getattr, path.split("."), torch)
    except AttributeError:
        _missing.append(f"torch.{path}")
        return None


get_kernel = _find("library.get_kernel")
DispatchKey, DispatchKeySet = _find("_C.DispatchKey"), _find("_C.DispatchKeySet")
after_autograd = _find("_C._after_autograd_keyset")
BelowAutograd = _find("_C._AutoDispatchBelowADInplaceOrView")
fp32_precision = _find("_C._get_fp32_precision_getter")  # the public properties take several times as long

graph_task = _find("_C._current_graph_task_id")  # -1 outside a backward pass
running_node = _find("_C._current_autograd_node")
nodes_of_the_task = _find("_C._current_graph_task_execution_order")
next_node_number = _find("_C._autograd._get_sequence_nr")
is_forward_grad_enabled = _find("_C._is_fwd_grad_enabled")
forward_grad_enabled = _find("autograd.forward_ad._set_fwd_grad_enabled")
_find("autograd.forward_ad._current_level")
_find("ops.aten.mm.default._dispatch_cache")
_find("_C._FunctionBase._sequence_nr")
are_transforms_active = _find("_C._are_functorch_transforms_active")
is_batched = _find("_C._functorch.is_legacy_batchedtensor")  # as by `is_grads_batched`
function_modes = _find("overrides._get_current_function_mode_stack")

is_cudnn_enabled, is_mkldnn_enabled = _find("_C._get_cudnn_enabled"), _find("_C._get_mkldnn_enabled")
convolution_backend = _find("_C._select_conv_backend")
convolution_format = _find("_C._conv_determine_backend_memory_format")
attention_backend = _find("_fused_sdp_choice")
is_efficient_attention_enabled = _find("_C._get_mem_efficient_sdp_enabled")
is_math_attention_enabled = _find("_C._get_math_sdp_enabled")
is_flash_attention_enabled = _find("_C._get_flash_sdp_enabled")

_set_strategy = _find("_C._dynamo.eval_frame.set_code_exec_strategy")
_Strategy = _find("_C._dynamo.eval_frame._FrameExecStrategy")
_SKIP = _find("_C._dynamo.eval_frame._FrameAction.SKIP")


def require() -> None:
    if _missing:
        raise UnavailableError(f"ape cannot route PyTorch {torch.__version__}, which has no {_missing[0]}.")


def idle_test(backend: Any) -> Callable[[Any], bool]:
    """Tells from a call's keys whether nothing but autograd's reverse mode lies between it and this backend."""
    leads_to_the_backend: dict[int, bool] = {}

    def is_idle(keys: Any) -> bool:
        if (is_plain := leads_to_the_backend.get(bits := keys.raw_repr())) is None:
            below = (keys & after_autograd).remove(DispatchKey.BackendSelect)
            is_plain = leads_to_the_backend[bits] = below.highestPriorityTypeId() == backend
        return is_plain and forward_ad._current_level < 0

    return is_idle


def is_in_compiled_autograd() -> bool:
    return getattr(sys.modules.get("torch._dynamo.compiled_autograd"), "in_compiled_autograd_region", False)


def forget_dispatch(name: str) -> None:
    """The compiler's dispatcher remembers which keys had kernels. With a stale one it would trace no gradient."""
    operator, _, overload = name.partition(".")
    if found := getattr(getattr(torch.ops.aten, operator, None), overload or "default", None):
        found._dispatch_cache.clear()


def unseen_by_dynamo(function: _F) -> _F:
    """Keep Dynamo from compiling the function, and all that it calls, as frames of their own. It costs no time."""
    if not _missing:
        _set_strategy(function.__code__, _Strategy(_SKIP, _SKIP))
    return function

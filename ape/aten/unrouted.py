"""The fused operators whose FP32 products ape cannot reach. Their kernels only count them for the report."""

from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor

from ape.aten import deciding
from ape.aten.deciding import Kernel, Maker
from ape.routing import tally, verdict


def _attention(query: Tensor, key: Tensor, value: Tensor, *_: Any) -> int:
    """As if nothing were masked, which is how PyTorch's own counter has it."""
    return int(2 * query.shape[:-1].numel() * key.shape[-2] * (query.shape[-1] + value.shape[-1]))


def _attention_gradients(_: Tensor, *operands: Any) -> int:
    return 5 * _attention(*operands) // 2


def _recurrent(x: Tensor, weights: list[Tensor], *_: Any) -> int:
    return int(2 * x.shape[:-1].numel() * sum(weight.numel() for weight in weights if weight.ndim == 2))


def _recurrent_on_the_cpu(x: Tensor, *others: Any) -> int:
    return _recurrent(x, list(others[:2]))


def _kernel(operation: str, flops: Callable[..., int], original: Kernel, keys: Any, is_cuda: bool) -> Kernel:
    def kernel(*args: Any, **kwargs: Any) -> Any:
        result = original(keys, *args, **kwargs)
        if deciding.algo_for(args[0].dtype)[0] is not None:
            tally.count(operation, verdict.NO_ROUTE, flops(*args))
        return result

    return kernel


KERNELS: dict[str, Maker] = {
    "_cudnn_rnn": partial(_kernel, "recurrent layer", _recurrent),
    "_cudnn_rnn_backward": partial(_kernel, "recurrent layer gradients", lambda *args: 2 * _recurrent(*args)),
    "mkldnn_rnn_layer": partial(_kernel, "recurrent layer", _recurrent_on_the_cpu),
    "mkldnn_rnn_layer_backward": partial(
        _kernel, "recurrent layer gradients", lambda *args: 2 * _recurrent_on_the_cpu(*args)
    ),
}
for _name in ("_scaled_dot_product_efficient_attention", "_scaled_dot_product_flash_attention_for_cpu"):
    KERNELS[_name] = partial(_kernel, "attention", _attention)
    KERNELS[f"{_name}_backward"] = partial(_kernel, "attention gradients", _attention_gradients)

"""The fused operators whose FP32 products ape cannot reach. Their kernels only count them for the report."""

from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor

from ape.arrays.of_torch import private
from ape.aten import deciding
from ape.aten.deciding import Kernel, Maker
from ape.routing import tally, verdict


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
    private.CUDNN_RNN: partial(_kernel, "recurrent layer", _recurrent),
    private.CUDNN_RNN_BACKWARD: partial(_kernel, "recurrent layer gradients", lambda *args: 2 * _recurrent(*args)),
    "mkldnn_rnn_layer": partial(_kernel, "recurrent layer", _recurrent_on_the_cpu),
    "mkldnn_rnn_layer_backward": partial(
        _kernel, "recurrent layer gradients", lambda *args: 2 * _recurrent_on_the_cpu(*args)
    ),
}

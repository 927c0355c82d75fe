"""The kernels of the fused recurrent layers. Unless the interposer is there to see their products, they count them.

cuDNN's layers take TF32 from a flag that all threads share. While it is on, those in a scope run in float64 instead.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ape.arrays.of_torch import private
from ape.errors import ApeValueError
from ape.routing import switch, tally, verdict
from ape.routing.aten import kernels
from ape.routing.aten.flags import allows_tf32
from ape.routing.aten.kernels import AtenKernel, Maker


class _RecurrentOptions(NamedTuple):
    """The arguments that cuDNN's two passes share, in aten's order."""

    mode: int
    hidden_size: int
    projected_size: int
    layers: int
    batch_first: bool
    dropout: float
    is_training: bool
    is_bidirectional: bool
    batch_sizes: list[int]
    dropout_state: Tensor | None


def _as(dtype: torch.dtype, *values: Any) -> list[Any]:
    """Convert tensors, and lists of them. An absent one stays None."""
    return [_as(dtype, *x) if isinstance(x, list) else None if x is None else x.to(dtype) for x in values]


def _would_round(x: Tensor) -> bool:
    _, is_scoped = kernels.algo_for(x.dtype)
    return is_scoped and allows_tf32("rnn", is_cuda=True)


def _forward_in_float64(
    forward: AtenKernel,
    x: Tensor,
    weights: list[Tensor],
    per_layer: int,
    h: Tensor,
    c: Tensor | None,
    options: _RecurrentOptions,
) -> Any:
    """Return the output, the two states, cuDNN's reserve and the buffer of weights."""
    x, weights, h, c = _as(torch.float64, x, weights, h, c)
    sizes = options.hidden_size, options.projected_size, options.layers
    buffer = private.flatten_rnn_weights(
        weights, per_layer, x.shape[-1], options.mode, *sizes, options.batch_first, options.is_bidirectional
    )
    return forward(x, weights, per_layer, buffer, h, c, *options)


def _forward(
    original: AtenKernel,
    x: Tensor,
    weights: list[Tensor],
    per_layer: int,
    buffer: Tensor | None,
    h: Tensor,
    c: Tensor | None,
    *options: Any,
) -> Any:
    if not _would_round(x):
        return original(x, weights, per_layer, buffer, h, c, *options)
    *results, reserve, buffer = _forward_in_float64(original, x, weights, per_layer, h, c, _RecurrentOptions(*options))
    return *_as(x.dtype, *results), reserve, buffer  # whose type tells the backward pass how this one ran


def _run_again(*args: Any) -> Any:
    return getattr(torch.ops.aten, private.CUDNN_RNN)(*args)


def _backward(original: AtenKernel, *args: Any) -> Any:
    x, weights, per_layer, buffer, h, c, out, grad_out, grad_h, grad_c, *rest, reserve, wanted = args
    if buffer.dtype == x.dtype:
        if not _would_round(x):
            return original(*args)
        options = _RecurrentOptions(*rest)
        if options.dropout and options.layers > 1:
            raise ApeValueError(
                f"A recurrent layer with a dropout of {options.dropout} ran in a `precision` block with cuDNN's TF32 "
                "off, and its gradients would now use TF32. Keep the flag as it is until the backward pass has run."
            )
        out, _, _, reserve, buffer = _forward_in_float64(_run_again, x, weights, per_layer, h, c, options)
    states = _as(torch.float64, h, c, out, grad_out, grad_h, grad_c)
    gradients = original(*_as(torch.float64, x, weights), per_layer, buffer, *states, *rest, reserve, wanted)
    return tuple(_as(x.dtype, *gradients))


def _flops(x: Tensor, first: Tensor | list[Tensor], second: Any, *_: object) -> int:
    """Return the forward pass's FLOPs. After `x`, cuDNN takes a list of weights, and oneDNN one layer's two."""
    weights = first if isinstance(first, list) else (first, second)
    return int(2 * x.shape[:-1].numel() * sum(weight.numel() for weight in weights if weight.ndim == 2))


def _kernel(
    is_backward: bool, run: Callable[..., Any] | None, original: AtenKernel, keys: Any, is_cuda: bool
) -> AtenKernel:
    operation, passes = ("recurrent layer gradients", 2) if is_backward else ("recurrent layer", 1)
    call = partial(run, partial(original, keys)) if run else partial(original, keys)

    def kernel(*args: Any) -> Any:
        result = call(*args)
        algo, _ = kernels.algo_for(args[0].dtype)
        if algo is not None and not (is_cuda and switch.algo):  # or else the interposer has counted its products
            tally.count(operation, verdict.NO_ROUTE, passes * _flops(*args))
        return result

    return kernel


KERNELS: dict[str, Maker] = {
    private.CUDNN_RNN: partial(_kernel, False, _forward),
    private.CUDNN_RNN_BACKWARD: partial(_kernel, True, _backward),
    "mkldnn_rnn_layer": partial(_kernel, False, None),  # which no flag affects
    "mkldnn_rnn_layer_backward": partial(_kernel, True, None),
}

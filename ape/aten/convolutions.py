"""The kernels of a convolution and of its gradients. Each of the three passes has a verdict of its own."""

import itertools
import math
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ape.algos import Algo
from ape.api import shortcut
from ape.api.checks.images import OPERANDS, Pair, Pass, pass_for
from ape.api.execute import Call
from ape.api.request import planned_pass
from ape.arrays import View
from ape.arrays.of_torch import IN_A_KERNEL
from ape.aten import deciding, private
from ape.aten.deciding import Candidate, Kernel, Left, Maker, Outcome, counted
from ape.errors import ApeValueError
from ape.planner import gain
from ape.routing import verdict

_SUFFIXES = {"y": "", "x": " input gradient", "weight": " weight gradient"}
_WITHOUT_TF32 = ("CudaDepthwise2d",)  # the backends that no flag affects


def convolved(first: Tensor, second: Tensor, bias: Tensor | None, how: Pass, algo: Algo, limit: int) -> Tensor:
    """Run one pass on tensors whose shapes agree, inside an operator's kernel."""
    return shortcut.run(_planned, (first, second, bias, None, None, None), (how, algo, limit))


def _view(x: Tensor) -> View:
    return IN_A_KERNEL.view(x, "tensor", written=False)


def _planned(arrays: tuple[Any, ...], how: Pass, algo: Algo, limit: int) -> Call:
    first, second, bias, *_ = arrays
    return planned_pass(_view(first), _view(second), None if bias is None else _view(bias), how, algo, limit)


def _pair(values: Sequence[int]) -> Pair:
    return values[0], values[-1]


class _Layer(NamedTuple):
    """In the order of aten's arguments."""

    x: Tensor
    weight: Tensor
    bias: Tensor | None
    stride: list[int]
    padding: list[int]
    dilation: list[int]
    transposed: bool
    output_padding: list[int]
    groups: int

    def size(self) -> list[int]:
        """Of y, unless the layer is transposed. One length may stand for all axes."""
        axes = zip(self.x.shape[2:], self.weight.shape[2:], *(x * 3 for x in self[3:6]), strict=False)
        return [
            (n + 2 * padding - dilation * (taps - 1) - 1) // (stride or 1) + 1
            for n, taps, stride, padding, dilation in axes
        ]

    def flops(self) -> int:
        """Of any one pass."""
        shape = self.x.shape
        windows = math.prod(shape[:1]) * math.prod(shape[2:] if self.transposed else self.size())
        return int(2 * self.weight.numel() * max(windows, 0))

    def backend(self) -> Any:
        """PyTorch checks the shapes as it chooses."""
        try:
            return private.convolution_backend(*self)
        except RuntimeError as error:
            raise ApeValueError("The tensors do not make a convolution.") from error


class _Pass(Candidate):
    def __init__(self, makes: str, layer: _Layer, y: Tensor | None, is_cuda: bool, may_round: bool) -> None:
        """For a gradient, `y` is that of the result."""
        self.makes, self.layer, self.y, self.is_cuda, self.may_round = makes, layer, y, is_cuda, may_round
        self.flops = layer.flops()
        self.operation, self.dtype = "conv2d" + _SUFFIXES[makes], layer.x.dtype

    def allows_tf32(self) -> bool:
        return self.may_round

    def loses_if_left(self) -> bool:
        """On a GPU the forward pass has an argument that forbids TF32. The gradients have only the global flag."""
        if not self.may_round or (self.is_cuda and self.makes == "y" and not deciding.FORCED_TF32):
            return False
        return self.layer.backend().name not in _WITHOUT_TF32

    def key(self) -> Hashable:
        x, weight, _, stride, padding, dilation, *_, groups = self.layer
        return self.makes, x.shape, x.stride(), weight.shape, x.get_device(), *stride, *padding, *dilation, groups

    def gain(self, algo: Algo) -> float:
        how, operands = self._arguments()
        first, second, x, weight = (_view(x).geometry for x in (*operands, *self.layer[:2]))
        problem, _ = pass_for(first, second, None, how, algo, None)
        forward, _ = pass_for(x, weight, None, how._replace(makes="y", size=_pair(self.layer.size())), algo, None)
        return gain.of_convolution(problem, forward, self.makes)

    def run(self, algo: Algo) -> Tensor:
        how, (first, second) = self._arguments()
        return convolved(first, second, self.layer.bias, how, algo, verdict.WORKSPACE_LIMIT)

    def _arguments(self) -> tuple[Pass, list[Tensor]]:
        layer, y = self.layer, self.y
        x, weight, backend, size = layer.x, layer.weight, layer.backend(), layer.size()
        if min(layer.dilation) < 1 or (y is not None and y.shape != (x.shape[0], weight.shape[0], *size)):
            raise ApeValueError("The tensors do not make a convolution.")
        arrays = {"x": x, "weight": weight, "y": y}
        size = size if self.makes == "y" else arrays[self.makes].shape[2:]
        is_channels_last = private.convolution_format(x, weight, backend) == torch.channels_last
        how = Pass(
            self.makes,
            _pair(size),
            _pair(layer.stride),
            _pair(layer.padding),
            _pair(layer.dilation),
            layer.groups,
            is_channels_last,
        )
        return how, [arrays[name] for name in OPERANDS[self.makes]]


def _attempt(makes: str, layer: _Layer, y: Tensor | None, algo: Algo, is_scoped: bool, *flags: bool) -> Outcome:
    x = layer.x
    if _is_ours(x, layer.transposed):
        return _Pass(makes, layer, y, *flags).attempt(algo, is_scoped)
    axes, dtype = x.ndim - 2, str(x.dtype).removeprefix("torch.")
    reason = verdict.no_route(dtype) if axes == 2 and not layer.transposed else verdict.NO_ROUTE
    return counted(f"conv{'_transpose' * layer.transposed}{axes}d{_SUFFIXES[makes]}", reason, layer.flops())


def _forward(original: Kernel, keys: Any, is_cuda: bool) -> Kernel:
    left, has_own_flag = Left(), is_cuda and deciding.FORCED_TF32 is None

    def kernel(*args: Any) -> Any:
        x, weight, _, stride, padding, dilation, transposed, _, groups, _, _, _, flag = args
        algo, is_scoped = deciding.algo_for(dtype := x.dtype)
        if algo is None:
            return original(keys, *args)
        may_round = flag if has_own_flag else deciding.allows_tf32("conv", is_cuda)
        key = (
            algo,
            is_scoped,
            may_round,
            dtype,
            x.shape,
            x.stride(),
            weight.shape,
            *stride,
            *padding,
            *dilation,
            groups,
            transposed,
        )
        if not left.counts(key):
            outcome = _attempt("y", _Layer(*args[:9]), None, algo, is_scoped, is_cuda, may_round)
            if outcome.result is not None:
                return outcome.result
            left.remember(key, [outcome])
        return (
            original(keys, *args[:-1], False)
            if is_scoped and flag and _is_ours(x, transposed)
            else original(keys, *args)
        )

    return kernel


def _is_ours(x: Tensor, transposed: bool) -> bool:
    return x.ndim == 4 and not transposed and x.dtype is torch.float32


def _backward(original: Kernel, keys: Any, is_cuda: bool) -> Kernel:
    left = Left()

    def kernel(*args: Any) -> Any:
        y, x, weight, _, stride, padding, dilation, transposed, _, groups, wanted = args
        algo, is_scoped = deciding.algo_for(dtype := x.dtype)
        if algo is None:
            return original(keys, *args)
        may_round = deciding.allows_tf32("conv", is_cuda)
        key = (
            algo,
            is_scoped,
            may_round,
            dtype,
            x.shape,
            x.stride(),
            weight.shape,
            *stride,
            *padding,
            *dilation,
            groups,
            transposed,
            *wanted,
        )
        if left.counts(key):
            return original(keys, *args)
        layer, passes = _Layer(x, weight, None, *args[4:-1]), itertools.compress(enumerate(("x", "weight")), wanted)
        outcomes = {at: _attempt(makes, layer, y, algo, is_scoped, is_cuda, may_round) for at, makes in passes}
        ours = {at: outcome.result for at, outcome in outcomes.items() if outcome.result is not None}
        if not ours:
            left.remember(key, list(outcomes.values()))
            return original(keys, *args)
        if len(ours) < len(outcomes):
            theirs = original(keys, *args[:-1], [is_wanted and at not in ours for at, is_wanted in enumerate(wanted)])
        else:
            theirs = None, None, y.sum((0, 2, 3)) if wanted[2] else None
        return tuple(ours.get(at, result) for at, result in enumerate(theirs))

    return kernel


KERNELS: dict[str, Maker] = {"_convolution": _forward, "convolution_backward": _backward}

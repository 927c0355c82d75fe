"""The kernels of a convolution and of its gradients. Each of the three passes has a verdict of its own."""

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
from ape.aten.deciding import Candidate, Kernel, Maker
from ape.errors import ApeValueError
from ape.planner import gain
from ape.routing import tally, verdict

_SUFFIXES = {"y": "", "x": " input gradient", "weight": " weight gradient"}
_ALLOW_TF32 = 12  # its place among the arguments of `_convolution`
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
    def __init__(self, makes: str, layer: _Layer, y: Tensor | None, flops: int, is_cuda: bool, may_round: bool) -> None:
        """For a gradient, `y` is that of the result."""
        self.makes, self.layer, self.y, self.flops, self.is_cuda, self.may_round = (
            makes,
            layer,
            y,
            flops,
            is_cuda,
            may_round,
        )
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


def _is_plain(layer: _Layer) -> bool:
    x, weight = layer[:2]
    return x.ndim == 4 and not layer.transposed and x.dtype is weight.dtype is torch.float32


def _count_unrouted(layer: _Layer, makes: str) -> None:
    axes, dtype = layer.x.ndim - 2, str(layer.x.dtype).removeprefix("torch.")
    reason = verdict.no_route(dtype) if axes == 2 and not layer.transposed else verdict.NO_ROUTE
    tally.count(f"conv{'_transpose' * layer.transposed}{axes}d{_SUFFIXES[makes]}", reason, layer.flops())


def _forward(original: Kernel, keys: Any, is_cuda: bool) -> Kernel:
    def kernel(*args: Any) -> Any:
        algo, is_scoped = deciding.algo_for(args[0].dtype)
        if algo is None:
            return original(keys, *args)
        if not _is_plain(layer := _Layer(*args[:9])):
            _count_unrouted(layer, "y")
            return original(keys, *args)
        may_round = (
            args[_ALLOW_TF32] if is_cuda and deciding.FORCED_TF32 is None else deciding.allows_tf32("conv", is_cuda)
        )
        result = _Pass("y", layer, None, layer.flops(), is_cuda, may_round).attempt(algo, is_scoped)
        return original(keys, *args[:_ALLOW_TF32], args[_ALLOW_TF32] and not is_scoped) if result is None else result

    return kernel


def _backward(original: Kernel, keys: Any, is_cuda: bool) -> Kernel:
    def kernel(*args: Any) -> Any:
        y, x, weight, _, *options, wanted = args
        algo, is_scoped = deciding.algo_for(x.dtype)
        if algo is None:
            return original(keys, *args)
        layer, results = _Layer(x, weight, None, *options), [None, None, None]
        is_plain, flops, may_round = _is_plain(layer), layer.flops(), deciding.allows_tf32("conv", is_cuda)
        for at, makes in enumerate(("x", "weight")):
            if wanted[at] and is_plain:
                results[at] = _Pass(makes, layer, y, flops, is_cuda, may_round).attempt(algo, is_scoped)
            elif wanted[at]:
                _count_unrouted(layer, makes)
        rest = [is_wanted and result is None for is_wanted, result in zip(wanted, results, strict=True)]
        if rest == wanted or rest[0] or rest[1]:
            theirs = original(keys, *args[:-1], rest)
        else:
            theirs = None, None, y.sum((0, 2, 3)) if rest[2] else None
        return tuple(other if result is None else result for result, other in zip(results, theirs, strict=True))

    return kernel


KERNELS: dict[str, Maker] = {"_convolution": _forward, "convolution_backward": _backward}

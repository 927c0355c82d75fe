"""The kernels of a convolution and of its gradients. Each of the three passes has a verdict of its own."""

import math
from collections.abc import Hashable, Sequence
from functools import partial
from itertools import compress
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ape.algos import Algo
from ape.arrays import View
from ape.arrays.of_torch import IN_A_KERNEL, private
from ape.cuda import FORCED_TF32
from ape.dispatch import fast_path, gain, interposition
from ape.dispatch.checks import windows
from ape.dispatch.checks.convolution import OPERANDS, ConvPass, pass_for
from ape.dispatch.checks.windows import ConvOptions
from ape.dispatch.convolutions import planned_pass
from ape.dispatch.execute import PlannedCall
from ape.dispatch.gain import Gain
from ape.dispatch.settings import routed_limit
from ape.errors import ApeValueError
from ape.routing import verdict
from ape.routing.aten import gate, kernels
from ape.routing.aten.flags import allows_tf32
from ape.routing.aten.kernels import AtenCandidate, AtenKernel, Maker, algo_for
from ape.routing.router import Runner, attempt

_SUFFIXES = {"y": "", "x": " input gradient", "weight": " weight gradient"}
_WITHOUT_TF32 = ("CudaDepthwise2d", "CudaDepthwise3d")  # the backends that no flag affects
_BY_PRODUCTS = "Slow"  # how the names begin of the backends that call the BLAS, and so follow the flag for products


def convolved(how: ConvPass, algo: Algo, limit: int, first: Tensor, second: Tensor, bias: Tensor | None) -> Tensor:
    """Run one pass on tensors whose shapes agree, inside an operator's kernel."""
    return fast_path.run_uncompiled(_planned, (first, second, bias), (how, algo, limit))


def _view(x: Tensor) -> View:
    return IN_A_KERNEL.view(x, "tensor", written=False)


def _planned(first: Tensor, second: Tensor, bias: Tensor | None, how: ConvPass, algo: Algo, limit: int) -> PlannedCall:
    return planned_pass(_view(first), _view(second), None if bias is None else _view(bias), how, algo, limit)


class _Layer(NamedTuple):
    """A convolution's arguments, in aten's order."""

    x: Tensor
    weight: Tensor
    bias: Tensor | None
    stride: list[int]
    padding: list[int]
    dilation: list[int]
    transposed: bool
    output_padding: list[int]
    groups: int

    def each(self, values: Sequence[int]) -> tuple[int, ...]:
        """Return a value for each spatial axis, where one may stand for all."""
        return tuple(values) * (self.x.ndim - 2 if len(values) == 1 else 1)

    def shape_of_y(self) -> tuple[int, ...] | None:
        """Return the result's shape, or None if the arguments are wrong, which PyTorch is left to say."""
        stride, padding, dilation, extra = map(
            self.each, (self.stride, self.padding, self.dilation, self.output_padding or [0])
        )
        has_axes = {len(stride), len(padding), len(dilation), len(extra), self.weight.ndim - 2} == {self.x.ndim - 2}
        if not has_axes or min((*stride, *dilation, self.groups)) < 1:
            return None
        options = ConvOptions(stride, padding, dilation, self.groups, self.transposed, extra)
        try:
            return windows.geometry("input", self.x.shape, self.weight.shape, None, options)[0]
        except ApeValueError:
            return None

    def is_channels_last(self, backend: Any) -> bool:
        """Whether PyTorch's results are channels-last. It convolves a signal as a contiguous image of one row."""
        x, weight = (self.weight.unsqueeze(2),) * 2 if self.x.ndim == 3 else (self.x, self.weight)
        return bool(private.convolution_format(x, weight, backend) != torch.contiguous_format)

    def backend(self) -> Any:
        """Return the backend that PyTorch would choose. It checks the shapes as it does so."""
        try:
            return private.convolution_backend(*self)
        except RuntimeError as error:
            raise ApeValueError("The tensors do not make a convolution.") from error


def _has_a_route(x: Tensor) -> bool:
    return x.ndim in (3, 4, 5) and x.dtype is torch.float32


class _Pass(AtenCandidate):
    """One pass of a layer. In a backward one, `y` is the gradient of the layer's result."""

    def __init__(self, role: str, arguments: Sequence[Any], y: Tensor | None, is_cuda: bool, may_round: bool) -> None:
        self.layer = layer = _Layer(*arguments)
        self.role, self.y, self.is_on_a_gpu, self.may_round = role, y, is_cuda, may_round
        self.dtype, axes, shape = kernels.name_of(layer.x.dtype), layer.x.ndim - 2, layer.shape_of_y()
        self.size, pixels = shape[2:] if shape else (), layer.x.shape if layer.transposed else shape or (0,)
        self.flops = 2 * layer.weight.numel() * math.prod((*pixels[:1], *pixels[2:]))
        self.operation = f"{'conv_transpose' if layer.transposed else 'conv'}{axes}d{_SUFFIXES[role]}"
        if not _has_a_route(layer.x):
            self.unrouted = verdict.no_route(self.dtype) if 1 <= axes <= 3 else verdict.NO_ROUTE
        elif shape is None or (y is not None and y.shape != shape):
            self.unrouted = verdict.ODD_ARGUMENTS

    def loses_if_left(self) -> bool:
        """Whether TF32 would run. cuDNN's forward pass has an argument that forbids it, but its gradients do not."""
        if not (self.may_round or allows_tf32("matmul", self.is_on_a_gpu)):
            return False
        backend = self.layer.backend().name
        if backend.startswith(_BY_PRODUCTS):
            return allows_tf32("matmul", self.is_on_a_gpu)
        has_own_flag = self.is_on_a_gpu and self.role == "y" and not FORCED_TF32
        return self.may_round and not has_own_flag and backend not in _WITHOUT_TF32

    def gain(self, algo: Algo) -> Gain:
        how, arrays = self._how()
        given = {name: _view(arrays[name]).geometry for name in OPERANDS[how.role]}
        first, second = given.values()
        problem, given[how.role] = pass_for(first, second, None, how, algo, None)
        plain = how._replace(role="y", size=given["y"].shape[2:])
        forward, _ = pass_for(given["x"], given["weight"], None, plain, algo, None)
        return gain.of_convolution(problem, forward, how.role, routed_limit())

    def runner(self, algo: Algo) -> Runner:
        run = partial(convolved, self._how()[0], algo, routed_limit())
        return (lambda x, y, bias: run(y, x, bias)) if self.layer.transposed and self.role == "weight" else run

    def _how(self) -> tuple[ConvPass, dict[str, Tensor]]:
        """Return the pass, and the tensors by their roles. In a transposed layer, x and y change places."""
        layer, y = self.layer, self.y
        x, weight, backend = layer.x, layer.weight, layer.backend()
        size = {"y": self.size, "x": x.shape[2:], "weight": weight.shape[2:]}[self.role]
        roles = {"x": "y", "y": "x", "weight": "weight"} if layer.transposed else {name: name for name in OPERANDS}
        options = map(layer.each, (size, layer.stride, layer.padding, layer.dilation))
        how = ConvPass._make((roles[self.role], *options, layer.groups, layer.is_channels_last(backend)))
        return how, {roles["x"]: x, roles["y"]: y, "weight": weight}


def _geometry(layer: Sequence[Any]) -> Hashable:
    """Return all that a layer's backend and result depend on, from the fields of a `_Layer`, which is slow to build."""
    x, weight, _, stride, padding, dilation, transposed, extra, groups = layer
    tensors = x.dtype, x.get_device(), x.shape, x.stride(), weight.shape, weight.stride()
    libraries = private.is_cudnn_enabled(), private.is_mkldnn_enabled()
    return tensors, tuple(stride), tuple(padding), tuple(dilation), transposed and tuple(extra), groups, libraries


def _forward(original: AtenKernel, keys: Any, is_cuda: bool) -> AtenKernel:
    has_own_flag = is_cuda and FORCED_TF32 is None

    def kernel(*args: Any) -> Any:
        x, weight, bias, stride, padding, dilation, transposed, extra, groups, _, _, _, allow_tf32 = args
        algo, is_scoped = algo_for(x.dtype)
        if algo is None:
            return original(keys, *args)
        layer = x, weight, bias, stride, padding, dilation, transposed, extra, groups
        may_round = allow_tf32 if has_own_flag else allows_tf32("conv", is_cuda)
        flags = may_round, is_scoped and allows_tf32("matmul", is_cuda)
        kind = "y", flags, _geometry(layer), None if bias is None else bias.shape
        candidate = partial(_Pass, "y", layer, None, is_cuda, may_round)
        if (result := attempt(algo, is_scoped, kind, (x, weight, bias), candidate)) is not None:
            return result
        gate.keep_if_left(algo, is_scoped, [kind])
        with interposition.paused():
            return original(keys, *args[:-1], allow_tf32 and not (is_scoped and _has_a_route(x)))

    return kernel


def _backward(original: AtenKernel, keys: Any, is_cuda: bool) -> AtenKernel:
    def kernel(*args: Any) -> Any:
        y, x, weight, _, *options, wanted = args
        algo, is_scoped = algo_for(x.dtype)
        if algo is None:
            return original(keys, *args)
        layer, may_round, ours = (x, weight, None, *options), allows_tf32("conv", is_cuda), {}
        geometry, flags = (_geometry(layer), y.shape), (may_round, is_scoped and allows_tf32("matmul", is_cuda))
        for at, role, operands in (0, "x", (y, weight, None)), (1, "weight", (x, y, None)):
            if wanted[at]:
                candidate = partial(_Pass, role, layer, y, is_cuda, may_round)
                if (result := attempt(algo, is_scoped, (role, flags, geometry), operands, candidate)) is not None:
                    ours[at] = result
        if not ours:
            gate.keep_if_left(algo, is_scoped, [(role, flags, geometry) for role in compress(("x", "weight"), wanted)])
        if not ours or len(ours) < sum(wanted[:2]):
            with interposition.paused():
                theirs = original(keys, *args[:-1], [is_asked and at not in ours for at, is_asked in enumerate(wanted)])
        else:
            theirs = None, None, y.sum((0, *range(2, y.ndim))) if wanted[2] else None
        return tuple(ours.get(at, result) for at, result in enumerate(theirs))

    return kernel


KERNELS: dict[str, Maker] = {private.CONVOLUTION: _forward, "convolution_backward": _backward}

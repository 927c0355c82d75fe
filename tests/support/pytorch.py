"""Importing this skips the tests where PyTorch is missing."""

import pytest

torch = pytest.importorskip("torch")

import ape.torch as ape_torch  # noqa: E402
from ape.routing import tally  # noqa: E402
from benchmarks.setting import enabled  # noqa: E402

__all__ = [
    "agree",
    "ape_torch",
    "compiled",
    "derivatives",
    "doubles",
    "enabled",
    "leaves",
    "needs_torchscript",
    "network",
    "network_of_convolutions",
    "outcomes",
    "taken",
    "torch",
]

needs_torchscript = pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this PyTorch has no torch.jit.trace")


def taken():
    """How many calls the adapter says that ape took."""
    return sum(x.calls for x in tally.counted() if x.reason is None)


def outcomes():
    """Those of the adapter, without the calls of cuBLAS that the interposer saw."""
    return {x.operation: x.reason for x in sorted(tally.counted(), key=lambda x: -x.flops)}


def leaves(device, *shapes):
    return [torch.randn(shape, device=device, requires_grad=True) for shape in shapes]


def doubles(tensors):
    return [x.detach().double().requires_grad_() for x in tensors]


def network(device):
    return torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.ReLU(inplace=True), torch.nn.Linear(8, 8)).to(device)


def network_of_convolutions(device):
    first = torch.nn.Conv2d(4, 8, 3, stride=2, padding=1)
    second = torch.nn.Conv2d(8, 4, 3, padding=1, groups=2, padding_mode="reflect")
    return torch.nn.Sequential(first, torch.nn.ReLU(inplace=True), second).to(device)


def compiled(function, **options):
    torch.compiler.reset()
    return torch.compile(function, backend="aot_eager", fullgraph=True, **options)


def derivatives(function, inputs):
    """The result, and first and second derivatives of a loss made from it."""
    result = function(*inputs)
    first = torch.autograd.grad(result.square().sum(), inputs, create_graph=True)
    return [result, *first, *torch.autograd.grad(sum(x.square().sum() for x in first), inputs)]


def agree(ours, exact):
    """To FP32's accuracy: fp16x2 is off by 5e-6 on N(0,1), and TF32 by 3e-4."""
    for x, y in zip(ours, exact, strict=True):
        assert (x.shape, x.dtype, x.device) == (y.shape, torch.float32, y.device)
        assert (x.double() - y).norm() <= 3e-6 * y.norm()

"""float64 and complex tensors, in `ape.torch.matmul` and under `enable`."""

import pytest

import ape
from ape.routing import verdict
from tests.support.errors import refused
from tests.support.pytorch import ape_torch, compiled, enabled, outcomes, torch

ALGOS = {torch.complex64: "fp32f", torch.float64: "fp64r", torch.complex128: "fp64r"}


def derivatives(function, inputs):
    result = function(*inputs)
    first = torch.autograd.grad(result.sin().sum().real, inputs, create_graph=True)
    tangent = torch.func.jvp(function, tuple(inputs), tuple(x.flip(0) for x in inputs))[1]
    return [result, tangent, *first, *torch.autograd.grad(sum(x.abs().square().sum() for x in first), inputs)]


def assert_close(ours, theirs):
    for x, y in zip(ours, theirs, strict=True):
        assert (x.shape, x.dtype) == (y.shape, y.dtype)
        assert (x - y).norm() <= 100 * torch.finfo(x.dtype).eps * y.norm()


def leaves(device, dtype, *shapes):
    return [(torch.randn(shape, device=device, dtype=dtype) / 2).requires_grad_() for shape in shapes]


@pytest.mark.parametrize("dtype", ALGOS, ids=str)
@pytest.mark.parametrize("shapes", [[(5, 7), (6, 7)], [(3, 5, 7), (6, 7)], [(7,), (2, 6, 7)]], ids=str)
def test_matmul_and_its_derivatives(device, algos, dtype, shapes):
    inputs = leaves(device, dtype, *shapes)
    ours = derivatives(lambda a, b: ape_torch.matmul(a, b.mH, algo=ALGOS[dtype]), inputs)
    assert set(algos) == {ALGOS[dtype]}
    assert_close(ours, derivatives(lambda a, b: a @ b.mH, inputs))


@pytest.mark.parametrize("dtype", ALGOS, ids=str)
def test_matmul_compiles(device, dtype):
    inputs = leaves(device, dtype, (5, 7), (7, 6))
    results = [compiled(lambda a, b: ape_torch.matmul(a, b, algo=ALGOS[dtype]))(*inputs), torch.matmul(*inputs)]
    assert_close(*([x, *torch.autograd.grad(x, inputs, results[1].detach())] for x in results))


def test_errors():
    x = torch.ones(2, 2, dtype=torch.float64)
    with refused(TypeError, "`b` is torch.float32, but `a` is torch.float64"):
        ape_torch.matmul(x, x.float())
    with refused(ValueError, "'fp32f' cannot multiply float64. Choose from auto, auto_strict, fp64r, native"):
        ape_torch.matmul(x, x, algo="fp32f")


@pytest.mark.parametrize("dtype", ALGOS, ids=str)
def test_enable_takes_them_with_any_scalars(device, dtype):
    inputs, alpha = leaves(device, dtype, (6,), (5, 7), (6, 7)), 0.5 - 1j if dtype.is_complex else 0.5

    def function(c, a, b):
        return torch.addmm(c, a, b.mH, alpha=alpha, beta=-alpha).addmm_(a, b.T)

    with enabled(ALGOS[dtype]):
        ours = derivatives(function, inputs)
    assert outcomes() == {"addmm": None, "mm": None}
    assert_close(ours, derivatives(function, inputs))


def test_a_named_algo_leaves_the_other_width(device):
    x = torch.ones(1, 1, 4, 4, device=device)
    with enabled("fp64r"):
        torch.conv2d(x, x) @ x[..., :1, :]
    assert set(outcomes().values()) == {"algo 'fp64r' is not for float32"}
    with enabled("fp32f"):
        x.double() @ x.double()
    assert set(outcomes().values()) == {"algo 'fp32f' is not for float64"}


@pytest.mark.gpu
@pytest.mark.hopper
def test_auto_takes_a_large_product_whatever_the_tf32_flags(flags):
    a = torch.randn(8192, 8192, device="cuda", dtype=torch.float64)
    flags("tf32")
    with enabled("auto"):
        ours = [a @ a, a[:512] @ a[:, :512]]
    assert {row.reason for row in ape.report().rows} == {None, verdict.NO_GAIN}
    assert_close(ours, [a @ a, a[:512] @ a[:, :512]])

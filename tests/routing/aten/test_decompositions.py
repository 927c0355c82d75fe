"""PyTorch's SVD, QR and least squares under `enable`."""

from unittest import mock

import numpy as np
import pytest

import ape
from ape.linalg import by_iteration
from ape.routing import verdict
from tests.linalg.spectra import assert_orthonormal, assert_reproduces, matrix
from tests.support.kits import TORCH_CUDA
from tests.support.pytorch import enabled, outcomes, taken, torch

linalg = torch.linalg
devices = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
every_type = pytest.mark.parametrize(("dtype", "algo"), [("f", "fp32f"), ("F", "fp32b"), ("d", "fp64r")])
TALL, WIDE, SQUARE = (60, 20), (20, 26), (24, 24)

# Each has its shapes, and a function of its results that does not depend on their signs.
CALLS = {
    "svd": (lambda a: linalg.svd(a, False), (TALL, WIDE, SQUARE), lambda u, s, vh: u * s.sqrt() @ vh),
    "full svd": (linalg.svd, (TALL, WIDE), lambda u, s, vh: u[:, : len(s)] @ vh[: len(s)]),
    "old svd": (torch.svd, (TALL,), lambda u, s, v: u * s @ v.mH),
    "svdvals": (lambda a: (linalg.svdvals(a),), (TALL, WIDE), lambda s: s),
    "pinv": (lambda a: (linalg.pinv(a),), (TALL, WIDE), lambda x: x),
    "qr": (linalg.qr, (TALL,), lambda q, r: q * r.diagonal().real.sign() + q @ r),
}


def tensor(kind, shape, dtype, device):
    return torch.tensor(matrix(kind, *shape, dtype), device=device)


def layout(x):
    return x.shape, x.dtype, x.stride(), x._is_view(), type(x.grad_fn)


def assert_close(ours, theirs):
    """The framework's own SVD in single precision has errors of up to 1e-5 even at these sizes."""
    assert (ours - theirs).norm() <= 2000 * torch.finfo(ours.dtype).eps * theirs.norm()


@devices
@every_type
@pytest.mark.parametrize("name", CALLS)
def test_values_strides_and_gradients(device, dtype, algo, name):
    function, shapes, invariant = CALLS[name]

    def outcome(a):
        results = function(a)
        value = invariant(*results)
        weights = torch.arange(value.numel(), device=device).cos().view(value.shape).to(value.dtype)
        return [*map(layout, results)], value, *(torch.autograd.grad(value, a, weights) if a.requires_grad else ())

    for shape in shapes:
        for a in (x := tensor("normal", shape, dtype, device)), x.mT.contiguous().mT.conj().requires_grad_():
            before, (expected, *theirs) = a.detach().clone(), outcome(a)
            with enabled(algo):
                found, *ours = outcome(a)
            assert taken()
            assert found == expected
            assert torch.equal(a, before)
            for pair in zip(ours, theirs, strict=True):
                assert_close(*pair)


@devices
@pytest.mark.parametrize("name", ["svd", "svdvals", "pinv", "qr"])
def test_gradcheck(device, name):
    function, _, invariant = CALLS[name]
    a = tensor("normal", (7, 3), "d", device).requires_grad_()
    with enabled("fp64r"):
        assert torch.autograd.gradcheck(lambda x: invariant(*function(x)), a, fast_mode=True, check_forward_ad=True)
    assert set(outcomes().values()) == {None}


@devices
@pytest.mark.parametrize("is_empty", [True, False])
@pytest.mark.parametrize(
    ("function", "options"),
    [(linalg.svd, {}), (linalg.svd, {"full_matrices": False}), (linalg.qr, {}), (linalg.qr, {"mode": "r"})],
)
def test_out(device, function, options, is_empty):
    a = tensor("normal", TALL, "f", device)
    ours, theirs = ([x.new_zeros(0 if is_empty else x.shape) for x in function(a, **options)] for _ in range(2))
    function(a, **options, out=theirs)
    with enabled("fp32f"):
        expected = function(a, **options)
        assert all(x is y for x, y in zip(function(a, **options, out=ours), ours, strict=True))
    assert taken() == 2
    assert [*map(layout, ours)] == [*map(layout, theirs)]
    assert all(map(torch.equal, ours, expected))


@pytest.mark.gpu
@every_type
@pytest.mark.parametrize("sides", [(), (1,), (3,)], ids=str)
@pytest.mark.parametrize("scale", [1, 2.0**40])
def test_least_squares(dtype, algo, sides, scale):
    a = tensor("normal", TALL, dtype, "cuda") * scale
    b = torch.randn(TALL[0], *sides, dtype=a.dtype, device="cuda")
    theirs = linalg.lstsq(a, b)
    with enabled(algo):
        ours = linalg.lstsq(a, b)
    assert outcomes() == {"lstsq": None}
    assert [*map(layout, ours)] == [*map(layout, theirs)]
    for pair in zip(ours[:2], theirs[:2], strict=True):
        assert_close(*pair)


@pytest.mark.gpu
def test_gradcheck_through_least_squares():
    a, b = (tensor("normal", shape, "d", "cuda").requires_grad_() for shape in ((7, 3), (7, 2)))
    with enabled("fp64r"):
        assert torch.autograd.gradcheck(lambda *x: linalg.lstsq(*x).solution, (a, b), fast_mode=True)
    assert outcomes()["lstsq"] is None


@devices
@pytest.mark.parametrize("kind", ["graded columns", "graded rows", "zero columns"])
@pytest.mark.parametrize("is_transposed", [False, True])
def test_the_small_singular_values_of_a_graded_matrix_are_pytorchs(device, kind, is_transposed):
    a = tensor(kind, (30, 24), "f", device)
    expected = linalg.svdvals(a := a.T if is_transposed else a), linalg.svd(a).S
    with enabled("fp32f"):
        assert all(map(torch.equal, (linalg.svdvals(a), linalg.svd(a).S), expected))
    assert outcomes() == {"svd": verdict.GRADED}


@devices
def test_a_column_of_zeros_is_no_failure_of_qr(device):
    (a := tensor("normal", TALL, "f", device))[:, 3] = 0
    with enabled("fp32f"):
        linalg.qr(a)
    assert outcomes() == {"qr": verdict.GRADED}


@devices
def test_some_small_rows_of_a_tall_matrix_do_not_matter(device):
    (a := tensor("normal", TALL, "f", device))[::3] = 0
    with enabled("fp32f"):
        linalg.svd(a, False)
    assert outcomes() == {"svd": None}


@devices
def test_errors_and_failures_are_pytorchs_own(device):
    def outcome(call):
        try:
            return [x.nan_to_num().tolist() for x in call()]
        except RuntimeError as error:
            return type(error), str(error)

    a = tensor("normal", TALL, "f", device)
    calls = [
        lambda: linalg.svd(a / 0),
        lambda: linalg.svd(a[0]),
        lambda: linalg.svd(a.int()),
        lambda: linalg.svd(a[:, :0]),
        lambda: linalg.svd(torch.stack([a, a])),
        lambda: linalg.qr(a / 0),
        lambda: linalg.qr(a * (torch.arange(TALL[1], device=device) > 0)),
        lambda: linalg.qr(a, "full"),
        lambda: linalg.qr(a, "complete"),
        lambda: linalg.qr(a.T),
        lambda: linalg.qr(a, out=(a.double(), a.double())),
        lambda: linalg.lstsq(a, a[1:]),
        lambda: linalg.lstsq(a, a.double()),
    ]
    expected = [*map(outcome, calls)]
    with enabled("fp32f"):
        found = [*map(outcome, calls)]
    assert not taken()
    for ours, theirs in zip(found, expected, strict=True):
        if isinstance(theirs, tuple):
            assert ours == theirs
        else:  # the interposer has taken cuSOLVER's products
            assert [*map(np.shape, ours)] == [*map(np.shape, theirs)]


@devices
def test_an_iteration_that_fails_or_is_rough_is_left(device):
    a = tensor("geometric", SQUARE, "f", device)
    with mock.patch.object(by_iteration, "_gains", lambda *_: [1.0]), enabled("fp32f"):
        s = linalg.svd(a).S
    assert outcomes() == {"svd": verdict.NOT_CONVERGED}
    assert_close(s, linalg.svdvals(a))
    with enabled("fp16x2"):
        linalg.svd(a)
    assert "not for this solver" in outcomes()["svd"]


@pytest.mark.gpu
def test_a_named_driver_is_kept():
    a = tensor("normal", TALL, "f", "cuda")
    with enabled("fp32f"):
        linalg.svd(a, driver="gesvd")
        linalg.lstsq(a, a, driver="gels")
    assert outcomes() == dict.fromkeys(("svd", "lstsq"), verdict.BACKEND_CHOSEN)


@pytest.mark.gpu
def test_a_qr_can_be_captured():
    a = tensor("normal", TALL, "f", "cuda")
    with TORCH_CUDA.side_stream():
        expected = linalg.qr(a).R
        with enabled("fp32f"):
            r, replay = TORCH_CUDA.capture(lambda: linalg.qr(a).R)
        replay()
    assert outcomes() == {"qr": verdict.CAPTURED}
    assert_close(r, expected)


@pytest.mark.gpu
@pytest.mark.hopper
@pytest.mark.parametrize("kind", ["normal", "geometric", "low rank"])
def test_auto_takes_large_matrices_even_where_tf32_is_allowed(kind, monkeypatch):
    monkeypatch.setattr(torch.backends.cuda.matmul, "allow_tf32", True)
    square, tall = tensor(kind, (700, 600), "f", "cuda"), tensor(kind, (20000, 450), "f", "cuda")
    with enabled("auto"):
        (u, s, vh), (q, r) = (
            [x.cpu().numpy() for x in found] for found in (linalg.svd(square, False), linalg.qr(tall))
        )
        assert outcomes() == {"svd": None, "qr": None}
        linalg.svd(square[:20, :20])
    assert any(row.reason == verdict.NO_GAIN and row.operation == "svd" for row in ape.report().rows)
    for x in u, vh.T, q:
        assert_orthonormal(x)
    assert_reproduces(square.cpu().numpy(), u * s, vh)
    assert_reproduces(tall.cpu().numpy(), q, r)


@devices
def test_pca_goes_through_them(device):
    a = tensor("normal", (90, 40), "f", device)
    with enabled("fp32f"):
        s = torch.pca_lowrank(a, 40, niter=0)[1]
    assert outcomes()["qr"] is outcomes()["svd"] is None
    assert_close(s, linalg.svdvals(a - a.mean(0)))

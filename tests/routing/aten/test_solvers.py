"""PyTorch's solvers under `enable`."""

from functools import partial
from unittest import mock

import pytest

import ape
from ape.routing import solver_calls, verdict
from tests.linalg.conftest import _small_leaves  # noqa: F401
from tests.linalg.matrices import N, conditioned, normal
from tests.support.kits import TORCH_CUDA
from tests.support.pytorch import enabled, outcomes, taken, torch

linalg = torch.linalg
devices = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])

CALLS = {
    "cholesky": lambda a, b: linalg.cholesky(a),
    "cholesky, upper": lambda a, b: linalg.cholesky_ex(a, upper=True)[0],
    "solve_triangular": lambda a, b: linalg.solve_triangular(a, b, upper=True),
    "solve_triangular, right": lambda a, b: linalg.solve_triangular(
        a, b.T, upper=False, left=False, unitriangular=True
    ),
    "cholesky_solve": lambda a, b: torch.cholesky_solve(b, a),
    "cholesky_solve, upper": lambda a, b: torch.cholesky_solve(b, a, upper=True),
    "cholesky_inverse": lambda a, b: torch.cholesky_inverse(a),
    "inv": lambda a, b: linalg.inv(a.flip(0)),
    "lu_factor": lambda a, b: linalg.lu_solve(*linalg.lu_factor(a.flip(0)), b),
    "solve": lambda a, b: linalg.solve(a.flip(0), b),
    "solve, vector": lambda a, b: linalg.solve(a, b[:, 0]),
    "lu_factor, right": lambda a, b: linalg.solve(a.flip(0), b.T, left=False),
}


def system(device, dtype=torch.float32):
    return [torch.tensor(x, dtype=dtype, device=device) for x in (conditioned(3, is_positive=True), normal(N, 70))]


def assert_alike(ours, theirs):
    assert (ours.shape, ours.stride(), ours.dtype) == (theirs.shape, theirs.stride(), theirs.dtype)
    assert ours._is_view() <= theirs._is_view()
    assert (ours - theirs).norm() <= 50 * torch.finfo(ours.dtype).eps * theirs.norm()


def assert_routed_alike(name, device, dtype, algo):
    def with_gradient():
        a, b = system(device, dtype)
        x = CALLS[name](a.requires_grad_(), b)
        return x.detach(), torch.autograd.grad(x, a, x.detach())[0]

    expected = CALLS[name](*system(device, dtype)), *with_gradient()
    with enabled(algo):
        plain, seen = CALLS[name](*system(device, dtype)), {x.operation for x in ape.report().rows if not x.reason}
        for ours, theirs in zip((plain, *with_gradient()), expected, strict=True):
            assert_alike(ours, theirs)
    return seen


@devices
@pytest.mark.parametrize("name", ["cholesky", "cholesky, upper"])
@pytest.mark.parametrize(("dtype", "algo"), [(torch.float32, "fp32f"), (torch.float64, "fp64r")])
def test_values_strides_and_gradients(device, dtype, algo, name):
    assert "cholesky" in assert_routed_alike(name, device, dtype, algo)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("dtype", "algo"), [(torch.float32, "fp32f"), (torch.complex64, "fp32f"), (torch.float64, "fp64r")]
)
@pytest.mark.parametrize("name", [*CALLS][2:])
def test_the_other_solvers_reach_ape_through_cublas(dtype, algo, name):
    seen = assert_routed_alike(name, "cuda", dtype, algo)
    assert name == "solve, vector" or any(x.endswith("trsm") for x in seen)


@devices
@pytest.mark.parametrize("size", [(0,), (N, N)])
def test_out(device, size):
    a, _ = system(device)
    ours, theirs = a.new_zeros(size), a.new_zeros(size)
    linalg.cholesky(a, out=theirs)
    with enabled("fp32f"):
        assert linalg.cholesky(a, out=ours) is ours
    assert taken() == 1
    assert_alike(ours, theirs)


@devices
def test_a_failure_is_pytorchs_own(device):
    a, b = system(device)
    a[200], a[:, 200] = 0, 0
    with enabled("fp32f"):
        assert linalg.cholesky_ex(a).info == 201
        with pytest.raises(linalg.LinAlgError, match="singular") as caught:
            linalg.solve(a, b)
        assert not isinstance(caught.value, ape.ApeError)
        with pytest.raises(RuntimeError, match="square"):
            linalg.cholesky(b)
    assert outcomes()["cholesky"] == verdict.FAILED


@devices
@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_a_matrix_that_is_not_finite_is_left_to_pytorchs_cholesky(device, value):
    a, _ = system(device)
    a[N - 1, 2] = a[2, N - 1] = value
    with enabled("fp32f"):
        factor, info = linalg.cholesky_ex(a)
    assert outcomes()["cholesky"] == verdict.FAILED
    assert info or not factor.isfinite().all()


@devices
def test_nans_in_the_other_triangle_are_not_read(device):
    a, b = system(device)
    given = torch.where(torch.ones_like(a).triu() > 0, a, torch.nan)
    with enabled("fp32f"):
        for name in "cholesky, upper", "solve_triangular", "cholesky_solve, upper":
            for sides in b, b[:, :1]:
                assert torch.equal(CALLS[name](given, sides), CALLS[name](a, sides))
    assert outcomes()["cholesky"] is None


@devices
def test_batches_small_matrices_and_apes_own_blocks_are_left(device):
    a, _ = system(device)
    with enabled("fp32f"):
        ape.linalg.cholesky(a, algo="fp32f")
        assert not outcomes()
        linalg.cholesky(torch.stack([a, a]))
        assert outcomes()["cholesky"] == verdict.BATCHED
    expected = linalg.cholesky(a)
    with enabled("auto"):
        assert torch.equal(linalg.cholesky(a), expected)
    assert outcomes() == ({} if device == "cpu" else {"cholesky": verdict.NO_GAIN})


@pytest.mark.gpu
def test_a_solver_can_be_captured():
    a, b = system("cuda")
    solve = partial(linalg.solve_triangular, a, b, upper=True)
    with TORCH_CUDA.side_stream():
        expected = solve()
        with enabled("fp32f"):
            x, replay = TORCH_CUDA.capture(solve)
        replay()
    assert {x.operation: x.reason for x in ape.report().rows} == {"strsm": None}
    assert_alike(x, expected)


def test_compiled_code_and_transforms():
    a, b = system("cpu")
    functions = torch.compile(linalg.solve, backend="aot_eager", fullgraph=True), torch.vmap(linalg.solve, (None, 1), 1)
    expected = linalg.solve(a, b)
    with enabled("fp32f"):
        for function in functions:
            torch.testing.assert_close(function(a, b), expected, atol=1e-4, rtol=0)
        _, tangent = torch.func.jvp(lambda y: linalg.solve(a, y), (b,), (b,))
    torch.testing.assert_close(tangent, expected, atol=1e-4, rtol=0)


@pytest.mark.gpu
@pytest.mark.hopper
def test_auto_refines_a_large_float64_system_unless_a_gradient_needs_the_factors(monkeypatch):
    monkeypatch.undo()
    a, b = (torch.randn(shape, dtype=torch.float64, device="cuda") for shape in ((16384, 16384), (16384,)))
    expected = linalg.solve(a, b)
    with enabled("auto"):
        x = linalg.solve(a, b)
        assert outcomes() == {"solve": None}
        linalg.solve(a, b.requires_grad_())
    assert [row.calls for row in ape.report().rows if row.operation == "solve"] == [1]
    assert (a @ x - b).norm() <= (a @ expected - b).norm()


@pytest.mark.gpu
@pytest.mark.hopper
def test_auto_does_not_refine_again_after_a_failure(monkeypatch):
    monkeypatch.undo()
    a = torch.eye(15001, dtype=torch.float64, device="cuda") * 1e-100
    with mock.patch.object(solver_calls, "refined", wraps=solver_calls.refined) as refined, enabled("auto"):
        for _ in range(2):
            assert linalg.solve(a, a[0])[0] == 1
    assert refined.call_count == 1

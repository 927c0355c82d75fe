"""No setting lets TF32 into `ape.linalg`."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from ape.cuda.runtime import device
from ape.linalg import cholesky, solve, solve_triangular, widening
from tests.linalg.matrices import normal
from tests.linalg.test_solvers import run
from tests.support.kits import TORCH_CPU, TORCH_CUDA, using
from tests.support.problems import H100
from tests.support.process import run_python

SMALL = [((), 200, 1), ((), 200, 9), ((1,), 200, 9), ((3,), 200, 1), ((50, 2), 16, 16)]
LARGE = [((), 1500, 1), ((), 1500, 200), ((1,), 1500, 200), ((2,), 1500, 1), ((20,), 400, 64), ((500, 2), 32, 32)]


@pytest.fixture
def flags():
    flags = TORCH_CPU.torch.backends.cuda.matmul
    before = flags.fp32_precision
    yield flags
    flags.fp32_precision = before


def assert_fp32(kit, batch, n, columns, algo):
    g, b = normal(*batch, n, n), normal(*batch, n, columns).astype("float32")
    a = (g @ g.swapaxes(-1, -2) / n + np.eye(n)).astype("float32")
    factor = run(kit, cholesky, a, algo=algo).astype(float)
    assert np.linalg.norm(factor @ factor.swapaxes(-1, -2) - a) < 3e-6 * np.linalg.norm(a)
    for function, matrix in (solve, a), (partial(solve, assume_a="pos"), a), (solve_triangular, np.triu(a)):
        x = run(kit, function, matrix, b, algo=algo)
        assert np.linalg.norm(matrix.astype(float) @ x - b) < 3e-6 * np.linalg.norm(b), (function, b.shape, algo)


@using(TORCH_CUDA)
@pytest.mark.parametrize("algo", ["auto", "native", "fp32f"])
@pytest.mark.parametrize("size", LARGE, ids=str)
def test_pytorchs_flag(kit, flags, monkeypatch, size, algo):
    monkeypatch.undo()
    flags.fp32_precision = "tf32"
    assert_fp32(kit, *size, algo)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("kits", "variable"), [("[CUPY]", "CUPY_TF32"), ("[CUPY, TORCH_CUDA]", "NVIDIA_TF32_OVERRIDE")]
)
def test_the_environment(kits, variable):
    code = f"""
        import itertools
        from tests.linalg.test_widening import LARGE, assert_fp32
        from tests.support.kits import CUPY, TORCH_CUDA

        for kit, size, algo in itertools.product({kits}, LARGE, ["auto", "fp32f"]):
            assert_fp32(kit, *size, algo)
        print("FP32")
    """
    assert run_python(code, **{variable: "1"}) == "FP32\n"


@pytest.fixture(params=[None, True], ids=["flag", "override"])
def calls(request, flags, monkeypatch):
    """Let the CPU stand in for a GPU that uses TF32 wherever it may, and list the matrices that PyTorch is given."""
    torch, is_forced, calls = TORCH_CPU.torch, request.param, []

    def rounding(function, *arrays, **options):
        calls.append(arrays[0])
        is_exposed = is_forced or (len(arrays) == 2 and all(x.ndim > 2 or x.shape[-1] > 1 for x in arrays))
        if is_exposed and arrays[0].dtype == torch.float32:
            arrays = [x.half().float() for x in arrays]
        return function(*arrays, **options)

    for name in "solve_ex", "solve_triangular", "cholesky_ex", "lu_factor_ex":
        monkeypatch.setattr(torch.linalg, name, partial(rounding, getattr(torch.linalg, name)))
    monkeypatch.setattr(torch, "cholesky_solve", partial(rounding, torch.cholesky_solve))
    flags.fp32_precision = "ieee" if is_forced else "tf32"
    monkeypatch.setattr(widening, "FORCED_TF32", is_forced)
    monkeypatch.setattr(widening, "HOST", None)
    monkeypatch.setattr(device, "card", lambda ordinal: H100)
    return calls


@pytest.mark.parametrize("algo", ["auto", "native", "fp32f"])
@pytest.mark.parametrize("size", SMALL, ids=str)
@pytest.mark.usefixtures("calls")
def test_a_cpu_that_rounds_as_a_gpu_may(size, algo):
    assert_fp32(TORCH_CPU, *size, algo)


def test_a_batch_is_one_call_unless_its_systems_are_slow_in_float64(calls, monkeypatch):
    a, b = (normal(3, 200, 200) + 50 * np.eye(200)).astype("float32"), normal(200, 4).astype("float32")
    together = run(TORCH_CPU, solve, a, b)
    assert [x.shape for x in calls] == [a.shape]
    calls.clear()
    monkeypatch.setattr(device, "card", lambda ordinal: replace(H100, clock=1e4))
    np.testing.assert_allclose(run(TORCH_CPU, solve, a, b), together, atol=1e-7)
    assert {x.ndim for x in calls} == {2}

"""`ape.linalg` against LAPACK."""

from unittest import mock

import numpy as np
import pytest
import scipy.linalg

import ape
from ape.linalg import cholesky, method, solve, solve_triangular
from ape.linalg.routines import routines_of
from tests.linalg.matrices import GENERAL, N, componentwise, conditioned, grades, normal, residual
from tests.support.errors import refused
from tests.support.kits import CUPY, NUMPY_KIT, TORCH_CPU, TORCH_CUDA, Foreign, using
from tests.support.paths import unpooled
from tests.support.targets import CUBLAS, on

every_kit = using(NUMPY_KIT, TORCH_CPU, CUPY, TORCH_CUDA)
emulated = pytest.mark.parametrize(("dtype", "algo"), [("float32", "fp32f"), ("float64", "fp64r")])


def run(kit, function, *arrays, **options):
    operands = [kit.put(x) for x in arrays]
    result = function(*operands, **options)
    assert kit.owns(result)
    for operand, x in zip(operands, arrays, strict=True):
        np.testing.assert_array_equal(kit.get(operand), x)
    assert kit.get(result).dtype == arrays[0].dtype
    return kit.get(result)


def lapack(a, b):
    """`numpy.linalg.solve` would solve a float32 system in float64."""
    return scipy.linalg.lu_solve(scipy.linalg.lu_factor(a), b)


def assert_as_good(a, x, peer, b):
    assert residual(a, x, b) <= 2 * max(residual(a, peer, b), np.finfo(a.dtype).eps / 16)


@every_kit
@emulated
@pytest.mark.parametrize("condition", [1, 1e3, 1e6])
@pytest.mark.parametrize("upper", [False, True])
def test_cholesky_uses_one_triangle_of_a_graded_matrix(kit, dtype, algo, condition, upper):
    scales = 2.0 ** np.round(np.log2(grades(1e10)))
    a = conditioned(condition, is_positive=True).astype(dtype)
    given = np.where(np.tri(N, dtype=bool), a * scales * scales[:, None], np.nan).astype(dtype)
    factor = run(kit, cholesky, given.T if upper else given, upper=upper, algo=algo)
    factor, peer = (factor.T if upper else factor) / scales[:, None], scipy.linalg.cholesky(a, lower=True)
    assert not np.triu(factor, 1).any()
    assert residual(factor, factor.T, a) <= 2 * max(residual(peer, peer.T, a), np.finfo(dtype).eps / 50)


@every_kit
@emulated
@pytest.mark.parametrize(("lower", "trans", "unit"), [(0, 0, 0), (1, 0, 0), (0, 1, 0), (1, 1, 1), (0, 0, 1)])
@pytest.mark.parametrize("columns", [3, 70])
def test_substitution_with_an_ill_conditioned_triangle(kit, dtype, algo, lower, trans, unit, columns):
    """An inverse of its diagonal blocks would leave a far larger residual."""
    triangle = np.triu(normal(N, N), 1) / 3 + np.diag(np.ones(N) if unit else 1 + normal(N) ** 2 / 9)
    triangle = (triangle.T if lower else triangle).astype(dtype)
    given = np.where((triangle == 0) | (np.eye(N) * unit > 0), np.nan, triangle).astype(dtype)
    a = triangle.T if trans else triangle
    b = (a @ normal(N, columns)).astype(dtype)
    x = run(kit, solve_triangular, given, b, lower=lower, trans=trans, unit_diagonal=unit, algo=algo)
    assert_as_good(a, x, scipy.linalg.solve_triangular(a, b, lower=lower != trans), b)


@every_kit
@pytest.mark.parametrize(("dtype", "algo"), [("float32", "fp32f"), ("float64", "fp64r"), ("float64", "fp32f")])
@pytest.mark.parametrize("kind", GENERAL)
def test_general_systems(kit, dtype, algo, kind):
    a = GENERAL[kind]().astype(dtype)
    b = (a @ (normal(N, 8) / np.linalg.norm(a.astype(float), axis=0)[:, None])).astype(dtype)
    assert_as_good(a, run(kit, solve, a, b, algo=algo), lapack(a, b), b)


@pytest.fixture
def refinements(monkeypatch):
    """Whether each one converged."""
    outcomes, refined = [], method.refined
    monkeypatch.setattr(method, "refined", lambda *x: (outcomes.append((y := refined(*x)) is not None), y)[1])
    return outcomes


@every_kit
@pytest.mark.parametrize("assume_a", ["gen", "pos"])
@pytest.mark.parametrize(
    ("condition", "scale", "converges"),
    [(1, 1, True), (1e5, 1e20, True), (1e10, 1, False), (10, 1e100, False), (10, 1e-100, False)],
)
def test_refinement_converges_or_falls_back(kit, refinements, assume_a, condition, scale, converges):
    a, b = scale * conditioned(condition, assume_a == "pos"), normal(N, 3) * [1e-100, 1, 1e100]
    x = run(kit, solve, a, b, assume_a=assume_a, algo="fp32f")
    assert refinements == [converges]
    assert componentwise(a, x, b) <= max(2 * componentwise(a, lapack(a, b), b), N**0.5 * 2**-53)


@every_kit
def test_refinement_gets_the_small_unknowns_right(kit, refinements):
    scales, y = grades(1e12), normal(N, 2) * [1, 0]
    a = conditioned(100)
    x = run(kit, solve, a * scales, a @ y, algo="fp32f")
    assert refinements == [True]
    np.testing.assert_allclose(x * scales[:, None], y, rtol=0, atol=1e-13)


@every_kit
@pytest.mark.parametrize(("dtype", "algo"), [("float32", "fp32f"), ("float32", "auto"), ("float64", "fp32f")])
@pytest.mark.parametrize("at", [0, 200, N - 1])
def test_failures_are_errors(kit, dtype, algo, at):
    a, b = conditioned(10, is_positive=True).astype(dtype), normal(N).astype(dtype)
    a[at], a[:, at] = 0, 0
    with refused(np.linalg.LinAlgError, "singular"):
        run(kit, solve, a, b, algo=algo)
    with refused(np.linalg.LinAlgError, "singular"):
        run(kit, solve_triangular, a, b)
    a[at, at] = -1
    with refused(np.linalg.LinAlgError, "not positive definite"):
        run(kit, solve, a, b, assume_a="pos", algo=algo)
    with refused(np.linalg.LinAlgError, "not positive definite"):
        run(kit, cholesky, np.stack([np.eye(N, dtype=dtype), a]))


@every_kit
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_nan_on_the_right_spoils_only_its_column(kit, dtype):
    a, b = conditioned(10).astype(dtype), normal(N, 2).astype(dtype)
    b[7, 0] = np.nan
    x = run(kit, solve, a, b, algo="fp32f")
    assert np.isnan(x[:, 0]).all()
    assert_as_good(a, x[:, 1], lapack(a, b[:, 1]), b[:, 1])


@every_kit
@pytest.mark.parametrize("algo", ["auto", "fp64r"])
@pytest.mark.parametrize(
    ("batch", "n", "sides"),
    [
        ((), 5, (5,)),
        ((), 1, (1, 1)),
        ((), 5, (2, 3, 5, 4)),
        ((5,), 5, (5,)),
        ((5,), 5, (5, 5)),
        ((2, 1), 5, (3, 5, 2)),
        ((), 0, (0, 2)),
        ((), 5, (5, 0)),
        ((0,), 5, (5, 2)),
    ],
)
def test_numpys_shapes(kit, algo, batch, n, sides):
    g, b = normal(*batch, n, n), normal(*sides)
    a = g @ g.swapaxes(-1, -2) + np.eye(n)
    for result, expected in [
        (run(kit, cholesky, a, algo=algo), np.linalg.cholesky(a)),
        (run(kit, solve, a, b, algo=algo), np.linalg.solve(a, b)),
        (run(kit, solve, a, b, assume_a="pos", algo=algo), np.linalg.solve(a, b)),
        (run(kit, solve_triangular, a, b, trans=True, algo=algo), np.linalg.solve(np.tril(a), b)),
    ]:
        np.testing.assert_allclose(result, expected, atol=1e-12, strict=True)


@every_kit
def test_auto_leaves_a_small_matrix_and_a_named_algo_does_not(kit):
    a = conditioned(10, is_positive=True).astype("float32")
    with mock.patch.object(ape.blas, "herk", wraps=ape.blas.herk) as syrk:
        x = kit.put(a)
        own = routines_of(type(x).__module__.partition(".")[0]).library.linalg.cholesky(x)
        np.testing.assert_array_equal(run(kit, cholesky, a), kit.get(own))
        assert not syrk.called
        run(kit, cholesky, a, algo="fp32b")
    assert {call.kwargs["algo"] for call in syrk.mock_calls} == {"fp32b"}


@using(NUMPY_KIT, CUPY)
def test_foreign_and_strided_arrays(kit):
    a, b = conditioned(10), normal(N)
    x = solve(Foreign(kit.put(a.repeat(2, 1))[:, ::2]), kit.put(b[::-1])[::-1], algo="fp32f")
    assert residual(a, kit.get(x), b) < 1e-16


@using(CUPY, TORCH_CUDA)
def test_on_a_side_stream(kit):
    a, b = conditioned(10), normal(N)
    with kit.side_stream():
        assert residual(a, run(kit, solve, a, b, algo="fp32f"), b) < 1e-16


@pytest.mark.ragged
@on(CUBLAS)
@pytest.mark.parametrize(("n", "columns"), [(1, 2), (64, 64), (65, 3), (333, 131), (512, 65)])
@pytest.mark.parametrize(("lower", "unit"), [(True, False), (False, False), (False, True)])
@pytest.mark.parametrize("orders", ["CC", "CF", "FC"])
def test_the_kernel_for_diagonal_blocks(target, n, columns, lower, unit, orders, monkeypatch):
    monkeypatch.undo()
    given = (normal(n, n) / n**0.5 + 3 * np.eye(n)).astype("float32")
    is_used = np.tri(n, k=-unit, dtype=bool)[:: 1 if lower else -1, :: 1 if lower else -1]
    a, b = np.where(is_used, given, np.eye(n, dtype="float32")), normal(n, columns).astype("float32")
    with unpooled(target):
        triangle, x = map(target.put, map(np.asarray, (np.where(is_used, given, np.nan), b), (None, None), orders))
        ape.blas.trsm(1, triangle, x, lower=lower, diag=unit, overwrite_b=True, algo="fp32f")
        assert_as_good(a, x.get(), scipy.linalg.solve_triangular(a, b, lower=lower), b)


@every_kit
@pytest.mark.parametrize(
    ("dtype", "algo"),
    [("complex64", "fp32f"), ("complex64", "auto"), ("complex128", "fp64r")],
)
def test_complex_matrices(kit, dtype, algo):
    g, b = (normal(N, x) + 1j * normal(N, x, seed=1) for x in (N, 5))
    hermitian = g @ g.conj().T / N + np.eye(N)
    g, b, a = (x.astype(dtype) for x in (g, b, (hermitian + hermitian.conj().T) / 2))
    triangle, eps = scipy.linalg.cholesky(a, lower=True), np.finfo(dtype).eps

    def residuals(algo):
        for factor in run(kit, cholesky, a, algo=algo), run(kit, cholesky, a, upper=True, algo=algo).conj().T:
            assert not np.triu(factor, 1).any()
            yield residual(factor, factor.conj().T, a)
        yield residual(g, run(kit, solve, g, b, algo=algo), b)
        yield residual(a, run(kit, solve, a, b, assume_a="pos", algo=algo), b)
        yield residual(triangle.T, run(kit, solve_triangular, triangle, b, lower=True, trans=True, algo=algo), b)

    systems = [residual(x, lapack(x, b), b) for x in (g, a, triangle.T)]
    lapacks = [residual(triangle, triangle.conj().T, a)] * 2 + systems
    for ours, frameworks, peer in zip(residuals(algo), residuals("native"), lapacks, strict=True):
        assert ours <= 2 * max(frameworks, peer, eps / 50)
        assert frameworks <= 8 * peer  # cuSOLVER's and cuBLAS's are up to four times LAPACK's
    with refused(np.linalg.LinAlgError, "Hermitian"):
        run(kit, solve, np.tril(a) + np.tril(a, -1).T, b, assume_a="pos", algo=algo)


def test_wrong_arguments():
    a = np.eye(3, dtype="float32")
    for kind, message, call in [
        (TypeError, "`a` is int64. Cast", lambda: cholesky(a.astype(int))),
        (ValueError, "'fp32f' is not for complex128", lambda: solve(*[a.astype(complex)] * 2, algo="fp32f")),
        (ValueError, "square", lambda: cholesky(a[:2])),
        (ValueError, "square", lambda: solve(a[0], a[0])),
        (TypeError, "`b` is float64", lambda: solve(a, np.ones(3))),
        (ValueError, "needs 3 rows", lambda: solve(a, a[:2])),
        (ValueError, "needs 3 rows", lambda: solve(a, a[0, 0])),
        (ValueError, "do not broadcast", lambda: solve(np.stack([a] * 2), np.stack([a] * 3))),
        (ValueError, "`assume_a` 'sym'", lambda: solve(a, a, assume_a="sym")),
        (TypeError, "`trans` must be True or False", lambda: solve_triangular(a, a, trans="N")),
        (ValueError, "'fp64r' is not for float32", lambda: solve(a, a, algo="fp64r")),
        (ValueError, "'fp32f' is not for float64", lambda: cholesky(np.eye(3), algo="fp32f")),
        (TypeError, "of numpy, and `b` of torch", lambda: solve(a, TORCH_CPU.put(a))),
    ]:
        with refused(kind, message):
            call()

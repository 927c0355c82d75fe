"""Systems that are not finite, or not as symmetric as `assume_a` says."""

import tracemalloc
from functools import partial

import numpy as np
import pytest

from ape.linalg import cholesky, solve, solve_triangular, values
from ape.linalg.of_numpy import NumPy
from tests.linalg.matrices import N, conditioned, grades, normal
from tests.linalg.test_solvers import every_kit, run
from tests.support.errors import refused
from tests.support.kits import CUPY, NUMPY_KIT, TORCH_CUDA, using

every_path = pytest.mark.parametrize(
    ("dtype", "algo"),
    [("float32", "auto"), ("float32", "fp32f"), ("float64", "native"), ("float64", "fp32f"), ("float64", "fp64r")],
)
not_finite = pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
solve_positive = partial(solve, assume_a="pos")


@pytest.fixture(autouse=True)
def _short_strips(monkeypatch):
    monkeypatch.setattr(values, "_STRIP_ENTRIES", 70 * N)


def changed(x, at, value):
    x = x.copy()
    x[at] = value
    return x


@every_kit
@every_path
@not_finite
def test_a_matrix_that_is_not_finite(kit, dtype, algo, value):
    """With zeros on the right, a BLAS may never look at the value."""
    whole = conditioned(10, is_positive=True).astype(dtype)
    b, plain = (normal(N, 2) * [0, 1]).astype(dtype), "auto" if (dtype, algo) == ("float64", "fp32f") else algo
    for at in (0, 0), (N - 1, 2), (140, 139), (N - 1, N - 1):
        a = changed(whole, at, value)
        assert np.isnan(run(kit, solve, a, b, algo=algo)).all()
        assert np.isnan(run(kit, solve_triangular, a, b, lower=True, algo=plain)).all()
        assert np.isnan(run(kit, solve_triangular, a.T, b[:, 0], trans=True, algo=plain)).all()
        for function, arrays, name in [
            (cholesky, [a], plain),
            (partial(cholesky, upper=True), [a.T], plain),
            (solve_positive, [a, b], algo),
            (solve_positive, [a.T, b], algo),
        ]:
            with refused(np.linalg.LinAlgError, "a NaN or an infinity"):
                run(kit, function, *arrays, algo=name)


@using(NUMPY_KIT, CUPY, TORCH_CUDA)
def test_a_nan_in_the_last_row_of_a_system_with_two_panels(kit, monkeypatch):
    monkeypatch.undo()
    assert np.isnan(run(kit, solve, changed(normal(1100, 1100), (-1, 2), np.nan), normal(1100), algo="fp32f")).all()


@pytest.mark.parametrize("algo", ["auto", "fp32f"])
def test_a_vendor_that_drops_nans_changes_nothing(monkeypatch, algo):
    lu, own = NumPy.lu, NumPy.solve
    monkeypatch.setattr(NumPy, "lu", lambda self, panel: lu(self, np.nan_to_num(panel)))
    monkeypatch.setattr(NumPy, "solve", lambda self, a, b: own(self, np.nan_to_num(a), b))
    assert np.isnan(solve(changed(conditioned(10), (-1, 2), np.nan), normal(N), algo=algo)).all()


@every_kit
@every_path
@not_finite
def test_a_side_that_is_not_finite_spoils_only_its_column(kit, dtype, algo, value):
    a, b = conditioned(10, is_positive=True).astype(dtype), normal(N, 2).astype(dtype)
    triangular = partial(solve_triangular, algo="auto" if (dtype, algo) == ("float64", "fp32f") else algo)
    for function in partial(solve, algo=algo), partial(solve_positive, algo=algo), triangular:
        x = run(kit, function, a, changed(b, (7, 0), value))
        assert not np.isfinite(x[:, 0]).all()
        np.testing.assert_allclose(x[:, 1], run(kit, function, a, b)[:, 1], atol=1e4 * np.finfo(dtype).eps)


@every_kit
@pytest.mark.parametrize("function", [solve, partial(solve_triangular, lower=True)])
def test_in_a_batch_only_that_system_is_spoilt(kit, function):
    a, b = np.tril(normal(2, 3, 5, 5)) + 9 * np.eye(5), normal(4, 1, 1, 5, 2)
    expected = changed(np.linalg.solve(a, b), np.s_[:, 1, 2], np.nan)
    np.testing.assert_allclose(run(kit, function, changed(a, (1, 2, 4, 4), np.inf), b), expected, atol=1e-14)


@every_kit
@not_finite
@pytest.mark.parametrize(("lower", "unit"), [(True, False), (True, True), (False, False), (False, True)])
def test_only_the_triangle_that_is_used_counts(kit, value, lower, unit):
    a, b = conditioned(10, is_positive=True), normal(N, 2)
    is_used = np.tri(N, k=-unit, dtype=bool)[:: 1 if lower else -1, :: 1 if lower else -1]
    given, substitute = np.where(is_used, a, value), partial(solve_triangular, lower=lower, unit_diagonal=unit)
    np.testing.assert_array_equal(run(kit, substitute, given, b), run(kit, substitute, a, b))
    if not unit:
        factorise = partial(cholesky, upper=not lower)
        np.testing.assert_array_equal(run(kit, factorise, given), run(kit, factorise, a))


@every_kit
def test_finite_values_whose_sum_overflows(kit):
    a = np.tri(16, dtype="float32").T * 2.0**124
    for function in solve, solve_triangular:
        np.testing.assert_allclose(run(kit, function, a, a[:, 0]), np.eye(16)[0], atol=1e-6)


@every_kit
@every_path
@pytest.mark.parametrize("at", [(0, 1), (N - 1, 0), (139, 140), (N - 1, N - 2)])
def test_asymmetry_is_an_error_at_any_scale(kit, dtype, algo, at):
    a, scales = conditioned(10, is_positive=True), grades(1e15)
    a[at] += 2 * np.finfo(dtype).eps ** 0.5
    for matrix in a, a * scales * scales[:, None], np.stack([np.eye(N), a]):
        with refused(np.linalg.LinAlgError, "not symmetric.*assume_a='gen'"):
            run(kit, solve_positive, matrix.astype(dtype), normal(N).astype(dtype), algo=algo)


@every_kit
def test_one_triangle_alone_is_not_symmetric(kit):
    a = np.array([[4.0, 1], [0, 3]])
    for matrix in a, a.T:
        with refused(np.linalg.LinAlgError, "not symmetric"):
            run(kit, solve_positive, matrix, np.ones(2))
    with refused(np.linalg.LinAlgError, "not positive definite"):
        run(kit, solve_positive, -a, np.ones(2))


@every_kit
@every_path
def test_asymmetry_from_rounding_passes_and_the_lower_triangle_counts(kit, dtype, algo):
    q, scales = np.linalg.qr(normal(N, N))[0].astype(dtype), grades(1e8).astype(dtype)
    a, b = (q * np.geomspace(1, 1e-3, N, dtype=dtype)) @ q.T * scales * scales[:, None], normal(N, 2).astype(dtype)
    mirrored = np.tril(a) + np.tril(a, -1).T
    assert (a != mirrored).any()
    x, expected = (run(kit, solve_positive, matrix, b, algo=algo) for matrix in (a, mirrored))
    np.testing.assert_array_equal(x, expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_posterior_covariance_is_symmetric_enough(dtype):
    """Its diagonal is far smaller than the terms whose rounding it carries."""
    x, z = (np.linspace(0, 5, count, dtype=dtype) for count in (200, 100))
    xx, xz, zz = (np.exp(-((p[:, None] - q) ** 2) / 2) for p, q in ((x, x), (x, z), (z, z)))
    a = zz - xz.T @ np.linalg.solve(xx + np.eye(200, dtype=dtype) / 50, xz) + np.eye(100, dtype=dtype) / 50
    assert (a != a.T).any()
    np.testing.assert_allclose(a @ solve_positive(a, np.ones(100, dtype)), 1, rtol=np.finfo(dtype).eps ** 0.5 * 4)


def test_the_checks_take_little_memory():
    a = np.eye(1000) + 1e-17 * normal(1000, 1000)
    tracemalloc.start()
    try:
        values.require_symmetric(np, a)
        assert values.finite_matrices(np, a, lower=True)
        assert tracemalloc.get_traced_memory()[1] < a.nbytes / 8
    finally:
        tracemalloc.stop()

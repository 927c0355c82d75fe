"""The SVD, QR, the polar decomposition and `pinv` are backward stable on every input, in every framework."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ape
from ape.linalg import by_cholesky, by_iteration
from ape.linalg.routines import Routines, routines_of
from tests.linalg.spectra import KINDS, assert_orthonormal, assert_reproduces, matrix, tolerance
from tests.support.kits import CUPY, NUMPY_KIT, TORCH_CPU, TORCH_CUDA, using

every_kit = using(NUMPY_KIT, TORCH_CPU, CUPY, TORCH_CUDA)
every_type = pytest.mark.parametrize("dtype", "fFdD")
SHAPES = (70, 70), (200, 40), (50, 60), (31, 150)


def run(kit, name, a, *arguments, **options):
    """Call a function by products, on the kit's own array, which must not change."""
    scheme = "fp32f" if a.real.itemsize == 4 else "fp64r"
    how = {"algo": scheme} if kit is TORCH_CUDA else {"engine": "cublas" if kit.on_gpu else "numpy"}
    found = getattr(ape.linalg, name)(given := kit.put(a), *arguments, **how | options)
    np.testing.assert_array_equal(kit.get(given), a)
    return [*map(kit.get, found)] if isinstance(found, tuple) else kit.get(found)


def check_svd(kit, a, is_full=False, **options):
    (u, s, vh), (m, n), k = run(kit, "svd", a, is_full, **options), a.shape, min(a.shape)
    assert (u.shape, s.shape, vh.shape) == ((m, m if is_full else k), (k,), (n if is_full else k, n))
    assert (u.dtype, s.dtype, vh.dtype) == (a.dtype, a.real.dtype, a.dtype)
    assert (np.diff(s) <= 0).all()
    assert (s >= 0).all()
    assert_orthonormal(u)
    assert_orthonormal(vh.T)
    assert_reproduces(a, u[:, :k], np.diag(s), vh[:k])
    return s


def check_qr(kit, a, mode="reduced", **options):
    q, r = run(kit, "qr", a, mode, **options)
    assert [(x.shape, x.dtype) for x in (q, r)] == [(x.shape, x.dtype) for x in np.linalg.qr(np.ones_like(a), mode)]
    assert not np.tril(r, -1).any()
    assert_orthonormal(q)
    assert_reproduces(a, q, r)
    return q, r


def check_polar(kit, a, side="right", **options):
    u, p = run(kit, "polar", a, side, **options)
    assert_orthonormal(u if len(a) >= a.shape[1] else u.T)
    assert_reproduces(a, *((u, p) if side == "right" else (p, u)))
    np.testing.assert_array_equal(p, p.conj().T)
    values = np.linalg.eigvalsh(p.astype("D") / (abs(p).max() or 1))
    assert values[0] >= -tolerance(a) * values[-1]


@every_kit
@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_matrix(kit, kind):
    for at, (shape, dtype) in enumerate(zip(SHAPES * 2, "ffFFDddD", strict=True)):
        a = matrix(kind, *shape, dtype)
        s = check_svd(kit, a, is_full=at == 2)
        np.testing.assert_allclose(run(kit, "svd", a, compute_uv=False), s, 0, 2 * tolerance(a) * s[0])
        check_qr(kit, a)
        check_polar(kit, a, ("right", "left")[at % 2])


@using(NUMPY_KIT, TORCH_CUDA)
@given(
    st.integers(1, 90), st.integers(1, 90), st.sampled_from("fFd"), st.lists(st.floats(-12, 0), min_size=1, max_size=5)
)
def test_any_shape_and_spectrum(kit, m, n, dtype, exponents):
    a = matrix(10.0 ** np.resize(exponents, min(m, n)), m, n, dtype)
    check_svd(kit, a, is_full=m % 3 == 0)
    check_qr(kit, a)
    check_polar(kit, a)


@every_kit
@every_type
@pytest.mark.parametrize("end", ["largest", "smallest", "subnormal"])
@pytest.mark.parametrize("how", [{}, {"algo": "auto", "engine": None}], ids=["products", "framework"])
def test_the_ends_of_the_range(kit, dtype, end, how):
    limits = np.finfo(dtype)
    scale = {"largest": limits.max / 64, "smallest": limits.tiny * 8, "subnormal": limits.tiny / 16}[end]
    a = matrix("normal", 90, 30, dtype) * scale
    check_svd(kit, a, **how)
    check_qr(kit, a, **how)
    check_polar(kit, a, **how)


@every_kit
@pytest.mark.parametrize("kind", ["normal", "geometric", "graded columns", "low rank"])
def test_the_products_do_the_work(kit, kind):
    routines = type(routines_of(type(kit.put(np.ones(1))).__module__.split(".")[0]))
    with mock.patch.object(routines, "svd", side_effect=AssertionError):
        check_svd(kit, matrix(kind, 80, 80, "f"))
        with mock.patch.object(routines, "qr", side_effect=AssertionError):
            check_qr(kit, matrix(kind, 300, 50, "f"))


@every_kit
def test_qr_is_as_accurate_for_a_small_column_as_for_a_large_one(kit):
    q, r = check_qr(kit, a := matrix("graded columns", 300, 40, "f"))
    assert (np.linalg.norm(q.astype(float) @ r - a, axis=0) <= 1e-5 * np.linalg.norm(a.astype(float), axis=0)).all()


@every_kit
def test_an_iteration_that_fails_is_left_to_the_framework(kit):
    a = matrix("geometric", 150, 40, "f")
    with mock.patch.object(by_iteration, "_gains", lambda *_: [1.0]), mock.patch.object(by_cholesky, "_MOST_PASSES", 1):
        s = check_svd(kit, a)
        np.testing.assert_allclose(run(kit, "svd", a, compute_uv=False), s, atol=1e-5)
        check_qr(kit, a)
        check_polar(kit, a)


@every_kit
@pytest.mark.parametrize("dtype", "fF")
@pytest.mark.parametrize("kind", ["normal", "geometric"])
def test_refinement_mends_an_iteration_that_has_drifted(kit, dtype, kind):
    a, step = matrix(kind, 50, 40, dtype), by_iteration._nearly_polar
    drifted = kit.put(a @ (np.eye(40, dtype=dtype) + 3e-6 * matrix("normal", 40, 40, dtype, seed=1)))
    with (
        mock.patch.object(by_iteration, "_nearly_polar", lambda by, _: step(by, drifted)),
        mock.patch.object(Routines, "svd", side_effect=AssertionError),
        mock.patch.object(by_iteration, "_refined", wraps=by_iteration._refined) as refined,
    ):
        check_svd(kit, a)
    assert refined.called


@every_kit
@pytest.mark.parametrize("batch", [(), (2,)], ids=str)
def test_long_sums_of_equal_terms(kit, batch):
    a = np.ones((*batch, 2400, 300), "f")
    q, r = run(kit, "qr", a, algo="auto", engine=None)
    for at in np.ndindex(batch):
        assert_orthonormal(q[at])
        assert_reproduces(a[at], q[at], r[at])


@every_kit
@pytest.mark.parametrize("dtype", "FD")
@pytest.mark.parametrize("shape", [(9, 8), (20, 16), (60, 50)], ids=str)
def test_equal_complex_rows_make_no_nans(kit, dtype, shape):
    for a in np.ones(shape, dtype), matrix("normal", 1, shape[1], dtype).repeat(shape[0], 0):
        check_svd(kit, a, is_full=True)
        check_qr(kit, a)
        assert np.isfinite(run(kit, "qr", a, "r")).all()


@using(TORCH_CPU)
def test_they_make_none_even_if_the_wider_type_underflows_too(kit):
    a = np.ones((20, 16), "F")
    with mock.patch.object(Routines, "widened", lambda _, x: x):
        check_qr(kit, a)


@every_kit
def test_the_other_modes_of_qr(kit):
    _, r = check_qr(kit, a := matrix("normal", 90, 20, "F"))
    np.testing.assert_array_equal(run(kit, "qr", a, "r"), r)
    check_qr(kit, a, "complete")
    for ours, theirs in zip(run(kit, "qr", a, "raw"), np.linalg.qr(a, "raw"), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


@every_kit
@every_type
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_pinv_is_numpys(kit, dtype, shape):
    a = matrix("low rank", *shape, dtype)
    for options in {"rcond": 1e-4}, {"rtol": None}:
        np.testing.assert_allclose(run(kit, "pinv", a, **options), np.linalg.pinv(a, **options), atol=tolerance(a))
    np.testing.assert_allclose(run(kit, "pinv", a * 2**50, 1e-4) * 2**50, np.linalg.pinv(a, 1e-4), atol=tolerance(a))
    assert not run(kit, "pinv", 0 * a).any()


@every_kit
def test_a_hermitian_matrix_is_its_lower_triangle(kit):
    a = matrix("normal", 40, 40, "F")
    expected, a[np.triu_indices(40, 1)] = np.linalg.pinv(a, hermitian=True), np.nan
    np.testing.assert_allclose(run(kit, "pinv", a, hermitian=True), expected, atol=1e-4 * abs(expected).max())
    np.testing.assert_allclose(run(kit, "svd", a, hermitian=True)[1], np.linalg.svd(a, hermitian=True)[1], atol=1e-4)


@every_kit
@pytest.mark.parametrize("scale", [1, 0, 1e-35, 1e35])
def test_a_batch_goes_to_the_framework_at_any_scale(kit, scale):
    a = np.stack([matrix("normal", 30, 12, "f", seed) for seed in range(4)]).reshape(2, 2, 30, 12)
    a[1, 0] *= np.float32(scale)
    with mock.patch.object(by_cholesky, "qr", None), mock.patch.object(by_iteration, "_nearly_polar", None):
        (u, s, vh), (q, r), (x, p), inverse = (
            run(kit, *call, algo="auto", engine=None)
            for call in (("svd", a, False), ("qr", a), ("polar", a), ("pinv", a, [[0, 2], [0, 0]]))
        )
    for at in np.ndindex(2, 2):
        for factors in (u[at], np.diag(s[at]), vh[at]), (q[at], r[at]), (x[at], p[at]):
            assert_reproduces(a[at], *factors)
        np.testing.assert_allclose(inverse[at] @ a[at], np.eye(12) * (at != (0, 1)) * a[at].any(), atol=1e-5)


@every_kit
@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (0, 4, 2)], ids=str)
def test_an_empty_matrix_has_numpys_shapes(kit, shape):
    a = np.zeros(shape, "f")
    for name in "svd", "qr":
        assert [x.shape for x in run(kit, name, a)] == [x.shape for x in getattr(np.linalg, name)(a)]
    assert run(kit, "pinv", a).shape == np.linalg.pinv(a).shape
    assert [x.shape for x in run(kit, "polar", a)] == [shape, (*shape[:-2], shape[-1], shape[-1])]


@every_kit
@pytest.mark.parametrize("name", ["svd", "qr", "polar", "pinv"])
@pytest.mark.parametrize("value", [np.nan, np.inf, complex(0, np.nan)])
@pytest.mark.parametrize("shape", [(60, 20), (2, 5, 4)], ids=str)
def test_a_nan_is_an_error(kit, name, value, shape):
    (a := np.ones(shape, "F" if isinstance(value, complex) else "f")).flat[-3] = value
    with pytest.raises(np.linalg.LinAlgError, match="holds a NaN or an infinity"):
        run(kit, name, a)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("svd", {"a": np.ones(3)}, "must be a matrix"),
        ("svd", {"a": np.ones((3, 2), int)}, "int64"),
        ("svd", {"hermitian": True}, "must be a square matrix"),
        ("svd", {"full_matrices": "no"}, "full_matrices"),
        ("svd", {"algo": "fp32f"}, "not for float64"),
        ("qr", {"mode": "full"}, "Unknown `mode` 'full'"),
        ("polar", {"side": 1}, "Unknown `side` 1"),
        ("pinv", {"rcond": 0.1, "rtol": 0.1}, "not both"),
        ("pinv", {"rcond": [0.1, 0.2]}, "one for each matrix"),
        ("pinv", {"rtol": np.nan}, "is NaN"),
    ],
)
def test_a_bad_argument_is_named(name, options, message):
    with pytest.raises(ape.ApeError, match=message):
        getattr(ape.linalg, name)(**{"a": np.ones((3, 2))} | options)


@using(TORCH_CPU, TORCH_CUDA)
@every_type
def test_the_frameworks_own_svd_gives_plain_row_major_tensors_in_every_type(kit, dtype):
    for factor in ape.linalg.svd(kit.put(np.arange(24).reshape(6, 4).astype(dtype)), algo="native"):
        assert factor.is_contiguous()
        assert not factor.is_conj()

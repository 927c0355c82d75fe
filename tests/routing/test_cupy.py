"""CuPy under `enable`."""

import pickle

import numpy as np
import pytest

import ape
from ape.costs import solvers
from ape.routing import verdict
from tests.linalg.matrices import N, conditioned, normal
from tests.linalg.spectra import matrix
from tests.support.process import run_python
from tests.support.targets import CUBLAS

pytestmark = pytest.mark.gpu


@pytest.fixture
def cupy():
    yield CUBLAS.xp
    ape.disable()


def in_place(a, b):
    a = a.copy()
    a @= b
    return a


def triangular(a, b, **options):
    import cupyx.scipy.linalg

    return cupyx.scipy.linalg.solve_triangular(a, b, **options)


PRODUCTS = [
    (lambda xp, a, b: a @ b, (5, 7), (7, 3)),
    (lambda xp, a, b: a.T @ b, (7, 5), (7,)),
    (lambda xp, a, b: a @ b, (7,), (7,)),
    (lambda xp, a, b: in_place(a, b), (5, 7), (7, 7)),
    (lambda xp, a, b: xp.matmul(a, b), (2, 1, 5, 7), (4, 7, 3)),
    (lambda xp, a, b: np.matmul(a, b), (5, 7), (7, 3)),
    (lambda xp, a, b: xp.matmul(a, b, out=xp.zeros((3, 5), a.dtype).T), (5, 7), (7, 3)),
    (lambda xp, a, b: a.dot(b), (2, 5, 7), (7, 3)),
    (lambda xp, a, b: xp.dot(a, b), (2, 5, 7), (4, 7, 3)),
    (lambda xp, a, b: xp.dot(a, b, out=a), (7, 7), (7, 7)),
    (lambda xp, a, b: xp.tensordot(a, b, ([0, 2], [2, 1])), (2, 5, 7), (3, 7, 2)),
    (lambda xp, a, b: xp.inner(a, b), (5, 7), (3, 7)),
    (lambda xp, a, b: xp.vdot(a, b), (5, 7), (5, 7)),
    (lambda xp, a, b: xp.einsum("bqd,bkd->bqk", a, b), (2, 5, 7), (2, 3, 7)),
    (lambda xp, a, b: xp.linalg.matrix_power(a, 5), (7, 7), (1,)),
    (lambda xp, a, b: xp.cov(a, dtype=a.dtype), (5, 7), (1,)),
]


def assert_alike(ours, theirs):
    def layout(x):
        return type(x), x.shape, x.dtype, [stride for stride, n in zip(x.strides, x.shape, strict=True) if n > 1]

    assert layout(ours) == layout(theirs)
    assert np.linalg.norm((ours - theirs).get()) <= 50 * np.finfo(ours.dtype).eps * np.linalg.norm(theirs.get())


@pytest.mark.parametrize(("dtype", "algo"), [("float32", "fp32f"), ("complex64", "fp32b"), ("float64", "fp64r")])
@pytest.mark.parametrize(("function", "left", "right"), PRODUCTS)
def test_products(cupy, dtype, algo, function, left, right):
    def result():
        turn = 1 + 2j if "complex" in dtype else 1
        return function(cupy, *(cupy.asarray(normal(*x, seed=i) * turn, dtype) for i, x in enumerate((left, right))))

    expected = result()
    ape.enable(algo)
    assert_alike(result(), expected)
    assert (
        ape.report().share == 1 or min(expected.shape, default=1) == 1 or expected.ndim == 1
    )  # CuPy sums these itself


@pytest.mark.parametrize(("dtype", "algo"), [("float32", "fp32f"), ("float64", "fp64r")])
@pytest.mark.parametrize(
    "function",
    [
        lambda xp, a, b: xp.linalg.cholesky(a),
        lambda xp, a, b: xp.linalg.solve(a[::-1], b),
        lambda xp, a, b: triangular(a, b),
        lambda xp, a, b: triangular(a, b[:, 0], trans="T", lower=True, unit_diagonal=True),
    ],
)
def test_solvers(cupy, monkeypatch, dtype, algo, function):
    monkeypatch.setattr(solvers, "LEAF_ON_A_GPU", solvers.LEAF_ON_THE_HOST)
    a, b = cupy.asarray(conditioned(3, is_positive=True), dtype), cupy.asarray(normal(N, 70), dtype)
    expected = function(cupy, a, b)
    ape.enable(algo)
    assert_alike(function(cupy, a, b), expected)
    assert {row.operation for row in ape.report().rows if not row.reason} & {"cholesky", "strsm", "dtrsm"}


@pytest.mark.parametrize(("dtype", "algo"), [("float32", "fp32f"), ("float64", "fp64r")])
@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("at", [(-1, 2), (-1, -1)])
def test_a_matrix_that_is_not_finite_gets_no_finite_answer(cupy, dtype, algo, value, at):
    a = cupy.asarray(conditioned(3, is_positive=True), dtype)
    a[at] = value
    ape.enable(algo)
    assert not cupy.isfinite(cupy.linalg.cholesky(a)).all()


def _thin(u, s, vh):
    return u[:, : len(s)] * s @ vh[: len(s)]


# Each has a function of its results that does not depend on their signs.
DECOMPOSITIONS = {
    "svd": (lambda linalg, a: linalg.svd(a, full_matrices=False), _thin),
    "svd, full": (lambda linalg, a: linalg.svd(a), _thin),
    "svd, values": (lambda linalg, a: [linalg.svd(a, compute_uv=False)], lambda s: s),
    "svd, in lstsq": (lambda linalg, a: linalg.lstsq(a, a[:, :2] ** 2)[:1], lambda x: x),
    "pinv": (lambda linalg, a: [linalg.pinv(a, rcond=1e-6)], lambda x: x),
    "qr": (lambda linalg, a: linalg.qr(a), lambda q, r: q @ r),
    "qr, r": (lambda linalg, a: [linalg.qr(a, mode="r")], abs),
}


@pytest.mark.parametrize(("dtype", "algo"), [("f", "fp32f"), ("F", "fp32b"), ("d", "fp64r")])
@pytest.mark.parametrize("name", DECOMPOSITIONS)
def test_decompositions(cupy, dtype, algo, name):
    def layouts(results):
        return [(x.shape, x.dtype, np.argsort(x.strides).tolist()) for x in results]

    function, invariant = DECOMPOSITIONS[name]
    for shape in [(60, 20)] if "qr" in name else [(60, 20), (20, 60), (30, 24)]:
        a = cupy.asarray(matrix("normal", *shape, dtype))
        theirs = function(cupy.linalg, a)
        ape.enable(algo)
        ours = function(cupy.linalg, a)
        ape.disable()
        assert (name.split(",")[0], None) in {(row.operation, row.reason) for row in ape.report().rows}
        assert layouts(ours) == layouts(theirs)
        found, expected = invariant(*ours).get(), invariant(*theirs).get()
        assert np.linalg.norm(found - expected) <= 1000 * np.finfo(dtype).eps * np.linalg.norm(expected)


@pytest.mark.parametrize("order", "CF")
def test_overwrite_b_is_as_in_cupy(cupy, order):
    a = cupy.asarray(conditioned(3, is_positive=True), "float32")
    ours, theirs = (cupy.asarray(normal(N, 3), "float32", order) for _ in range(2))
    expected = triangular(a, theirs, overwrite_b=True)
    ape.enable("fp32f")
    assert_alike(triangular(a, ours, overwrite_b=True), expected)
    assert_alike(ours, theirs)
    assert ape.report().share == 1


@pytest.mark.hopper
def test_auto_takes_what_pays_and_disable_leaves_no_trace(cupy):
    def attributes():
        return dict(vars(cupy.ndarray)), cupy._core.matmul, cupy._core.tensordot_core, cupy.linalg.solve

    a = cupy.asarray(normal(2048, 2048), "float32")
    before, small, large = attributes(), a[:64, :64] @ a[:64, :64], a @ a
    ape.enable()
    ape.enable()
    assert (a[:64, :64] @ a[:64, :64] == small).all()
    assert_alike(a @ a, large)
    assert {(row.reason, row.calls) for row in ape.report().rows} == {(None, 1), (verdict.TOO_SMALL, 1)}
    ape.disable()
    assert attributes() == before
    assert (a @ a == large).all()


def test_unusual_and_wrong_calls_are_cupys_own(cupy):
    a = cupy.asarray(normal(4, 4), "float32")

    def outcome(call):
        try:
            return call().get().tobytes()
        except (TypeError, ValueError) as error:
            return type(error), str(error)

    calls = [
        lambda: a @ a[:3],
        lambda: a @ a.get(),
        lambda: a @ a.astype(float),
        lambda: a.astype(int) @ a.astype(int),
        lambda: a[:0] @ a,
        lambda: a.dot(2),
        lambda: cupy.dot(a=a, b=a.astype(float)),
        lambda: cupy.dot(a, a, out=a.copy().T),
        lambda: cupy.matmul(a, a, out=cupy.empty((2, 4, 4), "float32")),
        lambda: cupy.linalg.cholesky(-cupy.eye(4, dtype="float32")),
        lambda: cupy.linalg.solve(a, a[:3]),
        lambda: cupy.linalg.solve(0 * a, a),
        lambda: cupy.linalg.svd(a, hermitian=True),
        lambda: cupy.linalg.svd(a.astype(int))[1],
        lambda: cupy.linalg.qr(a, "full"),
        lambda: cupy.linalg.pinv(a=a),
    ]
    expected = [*map(outcome, calls)]
    ape.enable()
    assert [*map(outcome, calls)] == expected


@pytest.mark.hopper
def test_it_may_be_imported_later_and_tf32_is_left():
    code = """
        import ape

        ape.enable()
        import cupyx.scipy.linalg
        import cupy

        a = cupy.eye(2048, dtype="float32")
        a @ a
        cupyx.scipy.linalg.solve_triangular(a, a[0])
        reasons = {row.operation: row.reason for row in ape.report().rows}
        print(reasons["sgemm"], reasons["strsm"], sep=";")
    """
    assert run_python(code) == f"None;{verdict.TOO_SMALL}\n"
    assert run_python(code, CUPY_TF32="1") == f"{verdict.TF32_ALLOWED};{verdict.TOO_SMALL}\n"


def test_the_solvers_can_be_pickled(cupy):
    ape.enable()
    for function in cupy.linalg.solve, cupy.linalg.cholesky, cupy.linalg.svd:
        assert pickle.loads(pickle.dumps(function)) is function

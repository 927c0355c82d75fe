"""float64 and complex numbers in the public functions."""

import numpy as np
import pytest

import ape
from ape.costs.residues import sparse_limit
from ape.cuda.runtime import device
from tests.support.doubles import assert_contract, draw
from tests.support.errors import refused
from tests.support.kits import CUPY, TORCH_CUDA, using
from tests.support.targets import DEFAULT, NUMPY, on, on_every_engine, on_gpu_engines

both_types = pytest.mark.parametrize("dtype", [np.float64, np.complex128])
EMULATING = {np.complex64: "fp32f", np.float64: "fp64r", np.complex128: "fp64r"}


def assert_close(result, expected, dtype):
    assert (result.shape, result.dtype) == (expected.shape, dtype)
    assert np.linalg.norm(result - expected) <= 30 * np.finfo(dtype).eps * np.linalg.norm(expected)


@on_every_engine
@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
@pytest.mark.parametrize("algo", ["emulated", "auto", "native"])
@pytest.mark.parametrize(("alpha", "beta"), [(2 - 3j, 0), (1, 1), (0.25j, -1 + 0.5j), (0, 2j), (-2, np.complex64(1j))])
def test_complex_scalars_and_c(target, dtype, algo, alpha, beta):
    (a, b), c = draw("normal", 45, 37, 50, dtype), draw("normal", 45, 1, 37, dtype, seed=1)[0]
    function = ape.gemm_fp32 if dtype is np.complex64 else ape.gemm_fp64
    algo = EMULATING[dtype] if algo == "emulated" else algo
    product = alpha * (a.astype(complex) @ b)
    out = target.put(c if beta else c * np.nan)
    target.call(function, target.put(a.T), target.put(b), out, alpha=alpha, beta=beta, trans_a=True, out=out, algo=algo)
    assert_close(target.get(out), product + beta * c, dtype)
    assert_close(target.run(ape.matmul, a[None], b, alpha=alpha, algo=algo)[0], product, dtype)


@on_every_engine
@pytest.mark.parametrize("dtype", EMULATING)
@pytest.mark.parametrize("algo", ["emulated", "auto"])
@pytest.mark.parametrize("n", [33, 600])
def test_syrk(target, dtype, algo, n):
    a, c = draw("normal", n, 1, 70, dtype)[0], draw("normal", n, 1, n, dtype, seed=1)[0]
    a[n // 2, 0] *= 1e20 if dtype is np.float64 else 1
    options = {"algo": EMULATING[dtype] if algo == "emulated" else algo, "alpha": 2 if dtype is np.float64 else 2 + 1j}
    result = target.run(ape.syrk, a, **options)
    np.testing.assert_array_equal(result, result.T)
    if dtype is np.float64:
        assert_contract(result, a, a.T, alpha=2)
    a[n // 2, 0] = 1
    expected = options["alpha"] * (a.astype(complex) @ a.T + c)
    result = target.run(ape.syrk, a.T, c, beta=options["alpha"], trans=True, **options)
    assert_close(result, expected if dtype is not np.float64 else expected.real, dtype)


@on_every_engine
@both_types
@pytest.mark.parametrize(
    "shapes",
    [
        [(3, 20, 30), (3, 30, 10)],
        [(2, 1, 20, 30), (3, 30, 10)],
        [(20, 30), (2, 30, 10)],
        [(30,), (30,)],
        [(4, 0), (0, 5)],
    ],
    ids=str,
)
def test_batches_and_vectors(target, dtype, shapes):
    a, b = (draw("normal", np.prod(x), 1, 1, dtype, seed)[0].reshape(x) for seed, x in enumerate(shapes))
    assert_close(np.asarray(target.run(ape.matmul, a, b, algo="fp64r")), np.asarray(a @ b), dtype)


@on_every_engine
@pytest.mark.parametrize(
    "dtypes",
    [(np.float32, np.float64), (np.float64, np.float16), (np.float64, np.complex64), (np.complex128, np.float64)],
    ids=str,
)
def test_mixed_types(target, dtypes):
    a, b = (draw("normal", 20, 30, 40, dtype)[i] for i, dtype in enumerate(dtypes))
    wide = np.result_type(*dtypes)
    assert_contract(target.run(ape.matmul, a, b, algo="fp64r"), a.astype(wide), b.astype(wide))


@on_every_engine
@pytest.mark.parametrize("dtype", EMULATING)
def test_a_prepared_operand_gives_the_same_bits(target, dtype):
    a, b = map(target.put, draw("normal", 70, 300, 90, dtype))
    expected = target.get(target.call(ape.matmul, a, b, algo=EMULATING[dtype]))
    prepared = target.call(ape.prepare, b, algo=EMULATING[dtype])
    b[...] = 0
    np.testing.assert_array_equal(target.get(target.call(ape.matmul, a, prepared)), expected)


@on_gpu_engines
@both_types
@pytest.mark.parametrize("is_prepared", [False, True])
def test_a_result_that_takes_b_in_parts(target, dtype, is_prepared):
    a, b = draw("normal", 8200, 4500, 40, dtype)
    b[:, 4400] *= np.geomspace(1, 1e100, 40)
    a[:, -1] *= 1e-100
    left, right, c = *map(target.put, (a, b)), target.xp.ones((8200, 4500), dtype)
    right = target.call(ape.prepare, right, algo="fp64r") if is_prepared else right
    result = target.get(target.call(ape.gemm_fp64, left, right, c, algo="fp64r"))
    assert_contract(result[::131], a[::131], b, beta=1, c=np.ones_like(result[::131]))
    parts = 1 + np.iscomplexobj(a)
    redoes_squares = 256 * parts > sparse_limit(device.card(0).rates, parts)  # the column's entries, in one square
    expected = 8192 * (4500 - 4352) + 8 if redoes_squares else 8200
    assert target.call(ape.explain, left, right, algo="fp64r").repaired == expected


@on_every_engine
@both_types
def test_the_workspace_limit_changes_no_bit(target, dtype):
    a, b = draw("normal", 600, 520, 100, dtype)
    whole = target.run(ape.gemm_fp64, a, b, algo="fp64r")
    ape.set_workspace_limit(6 << 20)
    explanation = target.explain(a, b, algo="fp64r", beta=0)
    assert (explanation.workspace <= 6 << 20, "panels" in explanation.reason) == (True, True)
    assert (explanation.algo, explanation.products) == ("fp64r", 15 if dtype is np.float64 else 32)
    np.testing.assert_array_equal(target.run(ape.gemm_fp64, a, b, algo="fp64r"), whole)


@on_every_engine
def test_the_c_interface(target):
    a, b = draw("normal", 20, 30, 40)
    buffers = [target.put(x.ravel("F")) for x in (a, b, np.zeros((20, 30)))]
    with target.forced():
        ape.apeGemmFP64(
            ape.APEHandler(), "N", "N", 20, 30, 40, 1, buffers[0], 20, buffers[1], 40, 0, buffers[2], 20, "fp64r"
        )
    assert_contract(target.get(buffers[2]).reshape(30, 20).T, a, b, most=2)


@using(CUPY, TORCH_CUDA)
@on_gpu_engines
def test_a_graph_replays_on_easy_and_on_hard_values(target, kit):
    with kit.side_stream():
        left, right = map(kit.put, draw("normal", 100, 90, 80))
        target.call(ape.matmul, left, right, algo="fp64r")
        result, replay = kit.capture(lambda: target.call(ape.matmul, left, right, algo="fp64r"))
        for kind in "lognormal8", "uniform":
            a, b = draw(kind, 100, 90, 80)
            left[...], right[...] = kit.put(a), kit.put(b)
            replay()
            assert_contract(kit.get(result), a, b)


@on(NUMPY, DEFAULT)
@pytest.mark.parametrize("algo", ["auto", "auto_strict"])
def test_auto_stays_native_where_emulation_does_not_pay(target, algo):
    assert target.explain(*draw("normal", 200, 200, 200), algo=algo).algo == "native"


@on(DEFAULT)
def test_auto_emulates_a_large_product(target):
    a = target.xp.random.default_rng(0).standard_normal((6144, 6144))
    assert (ape.explain(a, a).algo, ape.explain(a.get(), a.get()).algo) == ("fp64r", "fp64r")


A, B = draw("normal", 3, 4, 5)


@pytest.mark.parametrize(
    ("call", "builtin", "message"),
    [
        (lambda: ape.gemm_fp64(A.astype("float32"), B), TypeError, "gemm_fp64 takes float64, but `a` is float32"),
        (lambda: ape.gemm_fp64(A, B * 1j), TypeError, "`b` is complex128. Cast all the arrays to complex128"),
        (lambda: ape.gemm_fp32(A, B), TypeError, "`a` is float64. Call ape.gemm_fp64"),
        (lambda: ape.gemm_fp64(A, B, alpha=1j), TypeError, "`alpha` must be a real number"),
        (lambda: ape.gemm_fp64(A * 1j, B * 1j, alpha="1"), TypeError, "`alpha` must be a number"),
        (lambda: ape.matmul((A * 1j).astype("complex64"), B.astype("float32"), alpha=1e50j), OverflowError, "`alpha`"),
        (lambda: ape.gemm_fp64(A, B, algo="fp32f"), ValueError, "Choose from auto, auto_strict, fp64r, native"),
        (
            lambda: ape.matmul(A.astype("float32"), B.astype("float32"), algo="fp64r"),
            ValueError,
            "cannot multiply float32",
        ),
    ],
)
def test_errors(call, builtin, message):
    with refused(builtin, message):
        call()

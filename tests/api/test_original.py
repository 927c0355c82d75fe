"""`apeGemmFP32` and `apeGemmFP64` follow the reference BLAS's rules."""

import numpy as np
import pytest

import ape
from tests.support import data
from tests.support.contract import assert_contract, assert_same_bits, exact, magnitude
from tests.support.errors import refused
from tests.support.targets import ALGOS, CUBLAS, NUMPY, on, on_every_engine, under

both_precisions = pytest.mark.parametrize(
    ("gemm", "dtype"), [(ape.apeGemmFP32, np.float32), (ape.apeGemmFP64, np.float64)], ids=["fp32", "fp64"]
)


def buffer_of(x, leading):
    """The shortest flat buffer that holds `x` by columns, with NaN in the gaps."""
    columns = np.full((x.shape[1], leading), np.nan, x.dtype)
    columns[:, : len(x)] = x.T
    return columns.ravel()[: columns.size - leading + len(x)]


def matrix_in(buffer, shape, leading):
    return np.lib.stride_tricks.as_strided(buffer, shape, (buffer.itemsize, leading * buffer.itemsize))


def arguments(target=NUMPY, dtype=np.float32, **changes):
    """A right call with m, n, k = 3, 5, 4 on buffers of ones, and then the changes."""
    sizes = {"m": 3, "n": 5, "k": 4, "lda": 3, "ldb": 4, "ldc": 3}
    buffers = {"A": np.ones(12, dtype), "B": np.ones(20, dtype), "C": np.ones(15, dtype)}
    rest = {"handle": ape.APEHandler(engine=target.engine), "transa": "N", "transb": "N", "alpha": 1, "beta": 1}
    chosen = {**sizes, **buffers, **rest, **changes}
    return {name: target.put(x) if isinstance(x, np.ndarray) else x for name, x in chosen.items()}


@on_every_engine
@both_precisions
@pytest.mark.parametrize("operations", ["NN", "NT", "TN", "TT", "nt", "Cc"])
@pytest.mark.parametrize("gap", [0, 3])
def test_transposes_and_leading_dimensions(target, gemm, dtype, operations, gap):
    (m, n, k), rng = (131, 70, 45), np.random.default_rng(0)
    a, b, c = (rng.standard_normal(shape).astype(dtype) for shape in ((m, k), (k, n), (m, n)))
    stored = [x if operation in "Nn" else x.T for x, operation in zip((a, b, c), operations + "N", strict=True)]
    lda, ldb, ldc = (len(x) + gap for x in stored)
    A, B, C = (target.put(buffer_of(x, len(x) + gap)) for x in stored)
    assert gemm(ape.APEHandler(engine=target.engine), *operations, m, n, k, 0.1, A, lda, B, ldb, -0.7, C, ldc) is None
    result = matrix_in(target.get(C), (m, n), ldc)
    assert_same_bits(target.get(C), buffer_of(result, ldc))
    if dtype is np.float32:
        assert_contract(result, a, b, c, alpha=0.1, beta=-0.7)
    else:
        assert (np.abs(result - (0.1 * exact(a, b) - 0.7 * c)) <= k * 2.0**-52 * (magnitude(a, b) + np.abs(c))).all()


@on_every_engine
@under(*ALGOS)
def test_blocks_of_column_major_matrices(target, algo):
    a, b, c = (np.asfortranarray(data.normal(20, 20, seed=seed)) for seed in range(3))
    A, B, C = map(target.put, (a, b, c))
    handle = ape.APEHandler(engine=target.engine)
    ape.apeGemmFP32(handle, "N", "N", 5, 6, 7, 1, A[1:6, 2:9], 20, B, 20, 1, C[3:8, 4:10], 20, algo)
    result = target.get(C)
    assert_contract(result[3:8, 4:10], a[1:6, 2:9], b[:7, :6], c[3:8, 4:10], algo=algo)
    c[3:8, 4:10] = result[3:8, 4:10]
    assert_same_bits(result, c)


@on_every_engine
@both_precisions
@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"m": 0}, 1),
        ({"n": 0}, 1),
        ({"k": 0}, 1),
        ({"alpha": 0}, 1),
        ({"k": 0, "beta": 3}, 3),
        ({"alpha": 0, "beta": 3}, 3),
        ({"alpha": 0, "beta": 0}, 0),
    ],
    ids=str,
)
def test_quick_returns_read_neither_operand(target, gemm, dtype, changes, expected):
    call = arguments(target, dtype, A=np.full(12, np.nan, dtype), B=np.full(20, np.nan, dtype), **changes)
    gemm(**call)
    np.testing.assert_array_equal(target.get(call["C"]), expected)


@on_every_engine
@both_precisions
def test_c_is_not_read_when_beta_is_zero(target, gemm, dtype):
    call = arguments(target, dtype, C=np.full(15, np.nan, dtype), beta=0)
    gemm(**call)
    np.testing.assert_array_equal(target.get(call["C"]), 4)


@on_every_engine
@both_precisions
def test_zeros_are_not_skipped(target, gemm, dtype):
    call = arguments(target, dtype, A=np.full(12, np.inf, dtype), B=np.zeros(20, dtype))
    gemm(**call)
    assert np.isnan(target.get(call["C"])).all()


MISTAKES = [
    ("handle", {"handle": None}, TypeError),
    ("transa", {"transa": "X"}, ValueError),
    ("transb", {"transb": 1}, ValueError),
    ("m", {"m": -1}, ValueError),
    ("n", {"n": -1}, ValueError),
    ("k", {"k": -1}, ValueError),
    ("m", {"m": 3.0}, TypeError),
    ("k", {"k": True}, TypeError),
    ("lda", {"lda": 2}, ValueError),
    ("lda", {"transa": "T"}, ValueError),
    ("ldb", {"ldb": 3}, ValueError),
    ("ldb", {"transb": "T"}, ValueError),
    ("ldc", {"ldc": 2}, ValueError),
    ("lda", {"m": 0, "lda": 0}, ValueError),
    ("ldb", {"k": 0, "ldb": 0}, ValueError),
    ("ldc", {"n": 0, "ldc": 2}, ValueError),
    ("lda", {"alpha": 0, "lda": 2}, ValueError),
    ("A", {"A": np.ones(11, np.float32)}, ValueError),
    ("B", {"ldb": 5}, ValueError),
    ("C", {"C": np.ones(14, np.float32)}, ValueError),
    ("A", {"A": np.ones((3, 4), np.float32)}, ValueError),
    ("B", {"B": np.ones((4, 5, 1), np.float32)}, ValueError),
    ("A", {"A": np.ones(12)}, TypeError),
    ("C", {"C": np.ones(15)}, TypeError),
    ("B", {"B": [1.0] * 20}, TypeError),
    ("alpha", {"alpha": "1"}, TypeError),
    ("beta", {"beta": None}, TypeError),
    ("algo", {"algo": "fp33"}, ValueError),
]


@on(NUMPY, CUBLAS)
@pytest.mark.parametrize(("name", "changes", "error"), MISTAKES, ids=[f"{x[0]}-{'-'.join(x[1])}" for x in MISTAKES])
def test_a_wrong_argument(target, name, changes, error):
    call = arguments(target, **changes)
    with refused(error, f"`{name}`"):
        ape.apeGemmFP32(**call)
    np.testing.assert_array_equal(target.get(call["C"]), 1)


def test_arguments_are_checked_in_the_reference_order():
    wrong = {"transa": "X", "transb": "X", "m": -1, "n": -1, "k": -1, "lda": 0, "ldb": 0, "ldc": 0}
    for name in list(wrong):
        with refused(ValueError, f"^`{name}`"):
            ape.apeGemmFP32(**arguments(**wrong))
        del wrong[name]


@pytest.mark.parametrize(
    ("name", "buffer"),
    [
        ("A", np.ones(24, np.float32)[::2]),
        ("A", np.ones(12, np.float32)[::-1]),
        ("lda", np.ones((9, 4), np.float32, order="F")[:3]),
    ],
)
def test_other_views_are_refused(name, buffer):
    with refused(ValueError, f"`{name}`"):
        ape.apeGemmFP32(**{**arguments(), "A": buffer})


def test_a_read_only_c():
    call = arguments()
    call["C"].flags.writeable = False
    with refused(ValueError, "`C` is read-only"):
        ape.apeGemmFP32(**call)


def test_fp64_takes_neither_float32_nor_its_schemes():
    with refused(TypeError, "`A` is float32"):
        ape.apeGemmFP64(**arguments())
    with refused(ValueError, "`algo`"):
        ape.apeGemmFP64(**arguments(dtype=np.float64, algo=ape.APE_ALGO_FP32F))


def test_a_handle_checks_its_engine():
    with refused(ValueError, "`engine`"):
        ape.APEHandler(engine="tpu")

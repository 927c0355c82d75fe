"""The integer functions' arguments, errors, streams and graphs."""

import numpy as np
import pytest

import ape
from tests.support.errors import refused
from tests.support.integers import assert_identical, draw
from tests.support.kits import CUPY, NUMPY_KIT, TORCH_CPU, TORCH_CUDA, held, using
from tests.support.targets import HOPPER, on, on_every_engine, on_gpu_engines

A, B = draw("i2", 150, 70), draw("i2", 70, 130)
EXACT = A.astype("i8") @ B


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        ("a", A.astype("f4"), TypeError),
        ("b", B.astype("i4"), TypeError),
        ("c", EXACT.astype("f8"), TypeError),
        ("out", EXACT.astype("i2"), TypeError),
        ("out_dtype", "f4", TypeError),
        ("out_dtype", "no such type", TypeError),
        ("alpha", 0.5, TypeError),
        ("alpha", float("nan"), TypeError),
        ("beta", np.float32(1.5), TypeError),
        ("alpha", 2**63, OverflowError),
        ("algo", "fp32f", ValueError),
        ("algo", "native", ValueError),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_a_wrong_argument_of_gemm_int16(name, value, error):
    with refused(error, f"`{name}`"):
        ape.gemm_int16(**{"a": A, "b": B, name: value})


@pytest.mark.parametrize(
    ("name", "value"),
    [("a", A > 0), ("b", B.astype("f4")), ("out_dtype", "i1"), ("out_dtype", "f4"), ("out", EXACT.copy())],
    ids=["bool", "mixed", "narrower", "float", "wider out alone"],
)
def test_a_wrong_dtype_in_matmul(name, value):
    with refused(TypeError, f"`{name}`"):
        ape.matmul(**{"a": A, "b": B, name: value})


def test_out_and_out_dtype_must_agree():
    with refused(TypeError, "`out` is int64, but `out_dtype` is int32"):
        ape.gemm_int16(A, B, out=EXACT.copy(), out_dtype="i4")


def test_int16_does_not_multiply_floats():
    with refused(ValueError, "`algo` 'int16' cannot multiply float32"):
        ape.gemm_fp32(A.astype("f4"), B.astype("f4"), algo=ape.APE_ALGO_INT16)


def test_a_whole_float_is_an_integer():
    assert_identical(ape.gemm_int16(A, B, alpha=-3.0), -3 * EXACT)


@using(NUMPY_KIT, CUPY, TORCH_CPU, TORCH_CUDA)
def test_every_framework(kit):
    result = ape.gemm_int16(kit.put(A), kit.put(B))
    assert kit.owns(result)
    assert_identical(kit.get(result), EXACT)
    narrow = ape.matmul(kit.put(A), kit.put(B), out_dtype=kit.put(np.int32([0])).dtype)
    assert_identical(kit.get(narrow), EXACT.astype("i4"))


@on_gpu_engines
def test_host_arrays_on_a_gpu(target):
    assert_identical(target.call(ape.gemm_int16, A, B), EXACT)
    out = np.zeros(EXACT.shape, "i4")
    with refused(OverflowError, "int32"):
        target.call(ape.gemm_int16, A, B, out=out)
    assert not out.any()


@on_every_engine
def test_the_c_interface(target):
    handle, (m, k), n = ape.APEHandler(engine=target.engine), A.shape, B.shape[1]
    c = draw("i4", m, n, low=-1000, high=1000)
    a, b, out = target.put(A.ravel()), target.put(B.ravel("F")), target.put(c.ravel("F"))
    arguments = (handle, ape.APE_TRANS_T, ape.APE_TRANS_N, m, n, k, 2, a, k, b, k, -3, out, m)
    with refused(OverflowError, "int32"):
        ape.apeGemmINT16(*arguments)
    assert_identical(target.get(out), c.ravel("F"))
    ape.apeGemmINT16(*arguments, ape.APE_ALGO_INT16)
    expected = (2 * EXACT - 3 * c).astype("i4").ravel("F")
    assert_identical(target.get(out), expected)
    ape.apeGemmINT16(*arguments[:6], 0, *arguments[7:11], -1, out, m)
    assert_identical(target.get(out), -expected)
    with refused(TypeError, "takes int32, but `C` is int64"):
        ape.apeGemmINT16(*arguments[:-2], out.astype("i8"), m)


@on_every_engine
def test_an_overflow_in_the_last_panel_leaves_the_first_unwritten(target):
    a, b = draw("i2", 900, 64, low=-99, high=99), draw("i2", 64, 800, low=-99, high=99)
    ape.set_workspace_limit(3 << 20)
    assert "panels" in target.explain(a, b, out_dtype="i4").reason
    assert_identical(target.run(ape.gemm_int16, a, b, out_dtype="i4"), a.astype("i4") @ b)
    a[-1], b[:, -1] = 32767, 32767
    out = target.put(np.zeros((900, 800), "i4"))
    with refused(OverflowError, "int32"):
        target.run(ape.gemm_int16, a, b, out=out)
    assert not target.get(out).any()


@on_every_engine
def test_out_may_be_an_operand(target):
    x = draw("u2", 200, 200)
    on_target = target.put(x)
    assert_identical(target.get(target.call(ape.matmul, on_target, on_target, out=on_target)), x @ x)


@pytest.mark.parametrize(
    ("target", "options"),
    [
        pytest.param(x.values[0], options, marks=x.marks)
        for x in on_gpu_engines.args[1]
        for options in ({"algo": "int16", "out_dtype": "i4"}, {})
        if options or x.values[0] is HOPPER
    ],
    ids=str,
)
def test_a_result_that_cannot_overflow_does_not_wait(target, options):
    with CUPY.side_stream() as stream:
        a, b = target.put(A), target.put(B)
        target.call(ape.gemm_int16, a, b, **options)
        with held(stream):
            result = target.call(ape.gemm_int16, a, b, **options)
        assert_identical(target.get(result), EXACT.astype(result.dtype))


@on_gpu_engines
@using(CUPY, TORCH_CUDA)
def test_a_graph_captured_on_narrow_values_is_right_for_wide_ones(target, kit):
    with kit.side_stream():
        a, b = kit.put(A % 100), kit.put(B % 100)
        target.call(ape.gemm_int16, a, b)
        result, replay = kit.capture(lambda: target.call(ape.gemm_int16, a, b))
        for new_a, new_b in ((A, B), (A % 7, B), (A % 7, B % 9)):
            a[...], b[...] = kit.put(new_a), kit.put(new_b)
            replay()
            assert_identical(kit.get(result), new_a.astype("i8") @ new_b)


@on(HOPPER)
def test_a_checked_result_refuses_to_be_captured(target):
    with CUPY.side_stream():
        a, b = target.put(A), target.put(B)
        with refused(ValueError, "CUDA graph"):
            CUPY.capture(lambda: target.call(ape.gemm_int16, a, b, out_dtype="i4"))


@on_every_engine
def test_a_k_too_long_for_any_panel_is_cut(target):
    a, b, c = draw("i2", 3, 100_001), draw("i2", 100_001, 2), draw("i4", 3, 2)
    ape.set_workspace_limit(4 << 20)
    assert_identical(
        target.run(ape.gemm_int16, a, b, c, alpha=-3, beta=5), 5 * c.astype("i8") - 3 * (a.astype("i8") @ b)
    )


def test_auto_strict_does_not_round_through_float64():
    a, b = np.uint64([[2**53 + 1]]), np.int8([[1]])
    with refused(TypeError, "`out_dtype`"):
        ape.matmul(a, b, algo="auto_strict")
    assert ape.matmul(a, b, algo="auto_strict", out_dtype="i8") == 2**53 + 1


def test_out_dtype_is_never_narrower_than_numpys_result():
    with refused(TypeError, "`out_dtype` is int8.*gives int16"):
        ape.matmul(np.uint8([[200]]), np.int8([[1]]), out_dtype="i1")


def test_explain_takes_matmuls_int16_out():
    assert ape.explain(A, B, engine="numpy", out=EXACT.astype("i2")).products == 3

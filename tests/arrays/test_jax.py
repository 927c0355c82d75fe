"""JAX arrays are read through DLPack, outside `jit`."""

import ml_dtypes
import numpy as np
import pytest

import ape
from tests.support import data
from tests.support.contract import assert_contract, assert_same_bits
from tests.support.errors import refused
from tests.support.kits import CUPY, NUMPY_KIT

A, B = data.operands("normal", 37, 45, 29)


@pytest.fixture
def jax():
    return pytest.importorskip("jax", reason="JAX is not installed: it comes with the dev extra")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def platform(request):
    return request.param


@pytest.fixture
def put(jax, platform):
    try:
        device = jax.devices(platform)[0]
    except RuntimeError:
        pytest.skip("this build of JAX has no CUDA")
    return lambda x: jax.device_put(x.copy(), device)


@pytest.fixture
def get(platform):
    """Results are NumPy's on the host, and CuPy's on a GPU."""
    kit = NUMPY_KIT if platform == "cpu" else CUPY

    def checked(result):
        assert kit.owns(result)
        return kit.get(result)

    return checked


def integers(*shape, most=8):
    return np.random.default_rng(0).integers(-most, most + 1, shape)


@pytest.mark.parametrize("algo", ["auto", "fp32f"])
def test_float32(put, get, algo):
    c = data.normal(37, 45)
    assert_contract(get(ape.gemm_fp32(put(A), put(B), put(c), algo=algo)), A, B, c, algo=algo)
    assert_contract(get(ape.matmul(put(A), put(B.T).T, algo=algo)), A, B, algo=algo)


def test_bfloat16(put, get):
    a, b = integers(37, 29), integers(29, 45)
    result = get(ape.matmul(*(put(x.astype(ml_dtypes.bfloat16)) for x in (a, b))))
    assert result.dtype == ml_dtypes.bfloat16
    assert_same_bits(result.astype(np.float32), (a @ b).astype(ml_dtypes.bfloat16).astype(np.float32))


def test_int16(put, get):
    a, b = integers(37, 29, most=32767), integers(29, 45, most=32767)
    operands = [put(x.astype(np.int16)) for x in (a, b)]
    np.testing.assert_array_equal(get(ape.gemm_int16(*operands)), a @ b, strict=True)
    np.testing.assert_array_equal(get(ape.matmul(*operands)), (a @ b).astype(np.int16), strict=True)


def test_conv2d(put, get):
    x, weight = integers(2, 3, 9, 8).astype(np.float32), integers(4, 3, 3, 2).astype(np.float32)
    windows = np.lib.stride_tricks.sliding_window_view(x, (3, 2), (2, 3))[:, :, ::2, ::2]
    result = get(ape.conv2d(put(x), put(weight), stride=2, algo="fp32f"))
    np.testing.assert_array_equal(result, np.einsum("nchwrs,kcrs->nkhw", windows, weight), strict=True)


def test_a_jax_array_is_never_written(put):
    out = put(np.zeros((37, 45), np.float32))
    with refused(ValueError, "`out` is a JAX array.*immutable"):
        ape.matmul(put(A), put(B), out=out)
    assert not np.asarray(out).any()


@pytest.mark.parametrize("transform", ["jit", "grad", "vmap"])
def test_a_tracer_is_refused(jax, put, transform):
    b = put(B)
    with refused(TypeError, "`a` is a JAX tracer.*Call ape.jax"):
        getattr(jax, transform)(lambda a: ape.matmul(a, b).sum())(put(A))


@pytest.mark.parametrize("argument", ["a", "b", "residual"])
def test_temporaries_outlive_the_kernels_that_read_them(put, get, platform, argument):
    n = 4096 if platform == "cuda" else 16
    x = put(np.ones((n, n), np.float32))
    results = [ape.matmul(**{"a": x, "b": x, argument: x * i}) for i in range(16)]
    expected = [n + i if argument == "residual" else n * i for i in range(16)]
    assert [get(result)[[0, -1], [0, -1]].tolist() for result in results] == [[value] * 2 for value in expected]


def test_an_operand_may_be_donated_straight_after_the_call(jax, put, get, platform):
    n, double = 4096 if platform == "cuda" else 16, jax.jit(lambda x: 2 * x, donate_argnums=0)
    x, results = put(np.ones((n, n), np.float32)), []
    for _ in range(6):
        results.append(ape.matmul(x, x))
        x = double(x)
    assert [get(result)[-1, -1] for result in results] == [n * 4**i for i in range(6)]


def test_a_deleted_array(put):
    x = put(A)
    x.delete()
    with refused(ValueError, "`a` is a JAX array that has been deleted"):
        ape.matmul(x, put(B))

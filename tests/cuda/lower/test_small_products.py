"""Small products in the types that would otherwise take a call of cuBLAS."""

import ml_dtypes
import numpy as np
import pytest

import ape
from tests.support.layouts import LAYOUTS, Framed
from tests.support.paper import array
from tests.support.paths import unpooled
from tests.support.targets import DEFAULT, on

WIDE = [np.float64, np.complex64, np.complex128]


def normal(dtype, *shape):
    real, imaginary = np.random.default_rng(shape).standard_normal((2, *shape))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


def assert_close(result, a, b, alpha=1, added=0):
    exact, size = alpha * (a.astype("G") @ b.astype("G")) + added, abs(a).astype("d") @ abs(b).astype("d")
    unit = ml_dtypes.finfo(result.dtype).eps
    rounding = float(unit) * (abs(exact) + abs(added)) + 1e-7 * (result.itemsize == 2)
    assert (abs(result.astype("G") - exact) <= rounding + (a.shape[-1] + 4) * 2.0**-52 * abs(alpha) * size).all()


@pytest.mark.parametrize("dtype", [np.float16, *WIDE])
def test_one_launch_serves_while_the_host_is_the_slower(paper, dtype):
    def names(n, **options):
        return [x.name for x in paper.during(ape.matmul, array(n, n, dtype=dtype), array(n, n, dtype=dtype), **options)]

    assert names(4) == names(128) == ["dots" if dtype is np.float16 else "wide_dots"]
    assert not any("dots" in name for name in names(1024) + names(4, algo="native"))


@on(DEFAULT)
@pytest.mark.ragged
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, *WIDE])
@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 5, 7), (1, 9, 600), (67, 1, 33), (61, 130, 129)], ids=str)
def test_any_shape(target, dtype, shape):
    m, n, k = shape
    a, b = normal(dtype, 2, 1, m, k), normal(dtype, 3, k, n)
    assert "plain FP64" in target.explain(a[0, 0], b[0]).reason
    with unpooled(target):
        assert_close(target.run(ape.matmul, a[0, 0], b[0]), a[0, 0].astype("D"), b[0].astype("D"))
        assert_close(
            target.run(ape.matmul, a[..., :9, :], b, alpha=-0.5), a[..., :9, :].astype("D"), b.astype("D"), -0.5
        )


@on(DEFAULT)
@pytest.mark.parametrize("dtype", WIDE)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_strides_and_scalars_in_place(target, dtype, layout):
    a, b, c = normal(dtype, 21, 40), normal(dtype, 40, 18), normal(dtype, 21, 18)
    left, right, out = (Framed(target, x, LAYOUTS[layout]) for x in (a, b, c))
    gemm = ape.gemm_fp32 if dtype is np.complex64 else ape.gemm_fp64
    target.call(gemm, left.view, right.view, out.view, alpha=0.25, beta=-2, out=out.view)
    assert_close(target.get(out.view), a, b, 0.25, -2 * c.astype("G"))


@on(DEFAULT)
def test_an_infinity_reaches_only_its_own_parts(target):
    a, b = np.ones((5, 3), np.complex64), np.full((3, 6), 1 + 1j, np.complex64)
    a[4, 2] = np.inf
    expected = np.full((5, 6), 3 + 3j, np.complex64)
    expected[4] = complex(np.inf, np.inf)
    np.testing.assert_array_equal(target.run(ape.matmul, a, b), expected)

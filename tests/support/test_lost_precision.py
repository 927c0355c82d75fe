"""The checks notice a rougher scheme in the place of `auto`, at any k, and let every true FP32 sum pass."""

import numpy as np
import pytest

import ape
from tests.support import data, narrow, process
from tests.support.contract import assert_contract, exact, violations
from tests.support.convolution import EMULATING, Layer
from tests.support.paths import with_failures
from tests.support.targets import NUMPY, on, on_every_engine, under

rough = under("tf32", "fp16x2")
long = pytest.mark.parametrize("k", [1543, 2048, 5000])


def noticed():
    return pytest.raises(AssertionError, match=r"precision was lost|break the contract|are wrong")


@on_every_engine
@rough
@long
def test_in_a_product(target, algo, k):
    a, b = data.operands("normal", 133, 21, k)
    assert_contract(target.gemm(a, b), a, b)
    result = target.gemm(a, b, algo=algo)
    assert not violations(result, a, b)[0].any()
    with pytest.raises(AssertionError, match="precision was lost"):
        assert_contract(result, a, b)


@rough
@pytest.mark.parametrize("k", [1, 8, 50, 300, 70001])
def test_at_other_lengths(algo, k):
    a, b = data.operands("normal", 20, 21, k)
    with noticed():
        assert_contract(NUMPY.gemm(a, b, algo=algo), a, b)


@on_every_engine
@rough
@long
def test_beside_huge_entries_infinities_and_c(target, algo, k):
    (a, b), c = with_failures(133, 21, k), data.normal(133, 21)
    result = target.gemm(a, b, c, alpha=0.3, beta=-2, algo=algo)
    with noticed():
        assert_contract(result, a, b, c, alpha=0.3, beta=-2)


@rough
def test_in_a_result_too_large_to_measure_whole(algo):
    a, b = data.operands("normal", 600, 500, 1543)
    with pytest.raises(AssertionError, match="precision was lost"):
        assert_contract(NUMPY.gemm(a, b, algo=algo), a, b)


@long
def test_tf32_does_not_pass_for_native(k):
    a, b = data.operands("normal", 20, 21, k)
    with pytest.raises(AssertionError, match="precision was lost"):
        assert_contract(NUMPY.gemm(a, b, algo="tf32"), a, b, algo="native")


@on(*EMULATING)
@rough
def test_in_a_convolution(target, algo):
    layer = Layer(2, 230, 20, (7, 6))
    operands = layer.operands()
    result = target.run(ape.conv2d, *operands, algo=algo, **layer.options)
    with noticed():
        layer.check(result, *operands)


@on_every_engine
@rough
@long
def test_before_an_epilogue(target, algo, k):
    a, b = data.operands("normal", 67, 19, k)
    options = {"alpha": 0.5, "bias": data.normal(19), "residual": data.normal(67, 19)}
    result = narrow.matmul(target, a, b, algo=algo, **options)
    with noticed():
        narrow.assert_right(result, a, b, **options)


def summed_in_order(a, b):
    """SGEMM at its least accurate: one accumulator for all of k."""
    total = np.zeros((len(a), b.shape[1]), np.float32)
    for column, row in zip(a.T.astype(np.float64), b, strict=True):
        total = data.floats(total + np.outer(column, row))
    return total


@pytest.mark.parametrize(
    ("algo", "kind", "k"),
    [("auto", "normal", 16384), ("auto", "uniform", 16384), ("auto", "lognormal4", 5000), ("native", "normal", 70001)],
)
def test_sgemm_passes(algo, kind, k):
    a, b = data.operands(kind, 16, 16, k)
    assert_contract(summed_in_order(a, b), a, b, algo=algo)


def test_a_sum_that_climbs_and_then_cancels_passes():
    a, b = data.operands("uniform", 16, 16, 5000)
    b[2500:] *= -1
    assert np.abs(exact(a, b)).max() < 100
    assert_contract(summed_in_order(a, b), a, b)


def test_the_option_puts_a_stand_in_behind_auto():
    test = "tests/cuda/engines/test_cublas_runs.py::test_any_values[normal-H100]"
    output = process.python("-m", "pytest", "-p", "no:cacheprovider", "--tb=line", "--stand-in=fp16x2", test, status=1)
    assert "precision was lost" in output

"""Inputs that are known to break matrix libraries, each alone and inside a larger product."""

import numpy as np
import pytest

import ape
from tests.support import data
from tests.support.contract import U, assert_contract, assert_same_bits, exact
from tests.support.data import floats
from tests.support.targets import ALGOS, EMULATED, on_every_kernel, on_every_target, under

INF, NAN, MAX = np.inf, np.nan, float(np.finfo(np.float32).max)
FACTORS = [1, 1 - 2**-20, -3, 1e-30, 0]

# a, b, and their product.
CASES = {
    "infinity": ([[INF], [2]], [FACTORS], [[INF, INF, -INF, INF, NAN], [2 * x for x in FACTORS]]),
    "subnormal_times_huge": ([[2**-140]], [[2.0**100]], [[2**-40]]),
    "least_subnormal": ([[2**-149]], [[1, 2.0**127]], [[2**-149, 2**-22]]),
    "rounds_up_to_infinity": ([[MAX], [3.4e38], [65520]], [[0.5]], [[MAX / 2], [1.7e38], [32760]]),
    "opposite_scales_40": ([[2.0**40, 2**-40]], [[2**-40], [2.0**40]], [[2]]),
    "opposite_scales_90": ([[2.0**90, 2**-90]], [[2**-90], [2.0**90]], [[2]]),
    "subnormal_pieces": ([[1, 2**-38, 2**-26]], [[0], [1], [1.5 * 2**-28]], [[2**-38 + 1.5 * 2**-54]]),
    "huge_times_tiny": ([[1e35]], [[1e-10]], [[1e25]]),
    "tiny_times_huge": ([[1e-10]], [[1e35]], [[1e25]]),
    "zero_row": ([[0, 0], [1, 2]], [[1e30, 3], [1e-30, 4]], [[0, 0], [1e30, 11]]),
}

SURROUNDINGS = {
    "alone": lambda target: None,
    "large": lambda target: (515, 643, 333) if target.on_gpu else (20, 24, 75),
    "long": lambda target: (70, 70, 4099) if target.on_gpu else (5, 6, 600),
}


@on_every_target
@pytest.mark.parametrize("surroundings", SURROUNDINGS)
@pytest.mark.parametrize("case", CASES)
def test_known_answers(target, case, surroundings):
    a, b, expected = map(floats, CASES[case])
    corner = ...
    if shape := SURROUNDINGS[surroundings](target):
        a, b, corner = data.embedded(a, b, *shape)
    for algo in EMULATED:
        result = target.run(ape.matmul, a, b, algo=algo)
        np.testing.assert_allclose(result[corner].astype(np.float64), expected, rtol=18 * U, atol=0, err_msg=algo)
        assert_contract(result, a, b)


@on_every_target
@under(*EMULATED)
@pytest.mark.parametrize("exponents", [(-3, 3), (-40, 0), (-149, 126)], ids=str)
def test_the_identity_keeps_every_value(target, algo, exponents):
    n = 389 if target.on_gpu else 40
    x, eye = data.spread(np.random.default_rng(0), (n, n), *exponents), np.eye(n, dtype=np.float32)
    for result in (target.gemm(x, eye, algo=algo), target.gemm(eye, x, algo=algo)):
        np.testing.assert_allclose(result.astype(np.float64), x, rtol=0 if algo == "fp32b" else 16 * U, atol=0)


@on_every_target
@under(*EMULATED)
def test_long_positive_sums_are_not_biased(target, algo):
    side = 128 if target.on_gpu else 4
    a, b = (1 + x for x in data.operands("uniform", side, side, 16384))
    error = np.abs(target.gemm(a, b, algo=algo) / exact(a, b) - 1)
    assert error.max() <= 1e-5
    assert error.mean() < 3e-6


@on_every_target
@under(*EMULATED)
@pytest.mark.parametrize("value", [65520, 32784])
def test_one_large_value_in_the_last_ragged_tile(target, algo, value):
    a, b = data.operands("normal", *((257, 385, 129) if target.on_gpu else (17, 33, 65)))
    a[-1, -1], b[-2, -1] = value, -value
    assert_contract(target.gemm(a, b, algo=algo), a, b)


@on_every_kernel
@under(*EMULATED)
@pytest.mark.parametrize("bits", [0x7FFFFFFF, 0xFFFFFFFF, 0x7F800001], ids=hex)
def test_a_nan_with_any_payload(target, algo, bits):
    """Rounding the first two to a narrower type carries out of the exponent. Truncating the last leaves infinity."""
    a, b = data.operands("normal", 140, 20, 70)
    a.view(np.uint32)[3, 5] = b.view(np.uint32)[66, 7] = bits
    assert_contract(target.gemm(a, b, algo=algo), a, b)


@on_every_kernel
@under(*ALGOS)
@pytest.mark.parametrize("shape", [(2, 3, 4), (260, 131, 70)], ids=str)
class TestWhatIsNotRead:
    def test_c_when_beta_is_zero(self, target, algo, shape):
        a, b = data.needles(*shape, rows=[1], columns=[2])
        c = target.put(np.full(shape[:2], NAN, np.float32))
        assert_contract(target.gemm(a, b, target.get(c), beta=0, algo=algo), a, b, algo=algo)
        target.call(ape.gemm_fp32, target.put(a), target.put(b), c, beta=0, algo=algo, out=c)
        assert_contract(target.get(c), a, b, algo=algo)

    def test_the_operands_when_alpha_is_zero(self, target, algo, shape):
        (a, b), c = data.operands("all_nan", *shape), data.normal(*shape[:2])
        c[0, 0] = 2**-140
        assert_same_bits(target.gemm(a, b, c, alpha=0, beta=-2, algo=algo), -2 * c)
        np.testing.assert_array_equal(target.gemm(a, b, c * NAN, alpha=0, beta=0, algo=algo), np.zeros_like(c))


@on_every_kernel
@under(*ALGOS)
def test_a_product_with_no_terms_is_beta_c(target, algo):
    (a, b), c = data.operands("normal", 70, 33, 0), data.normal(70, 33)
    assert_same_bits(target.gemm(a, b, c, alpha=3, beta=0.5, algo=algo), c / 2)
    assert_same_bits(target.gemm(a, b, algo=algo), np.zeros_like(c))


@on_every_kernel
@under(*ALGOS)
@pytest.mark.parametrize("shape", [(0, 3, 4), (3, 0, 4), (0, 0, 0)], ids=str)
def test_an_empty_result(target, algo, shape):
    result = target.gemm(*data.operands("normal", *shape), algo=algo)
    assert (result.shape, result.dtype) == (shape[:2], np.float32)

"""`alpha` reaches a product as the number that it is, or is refused."""

import ml_dtypes
import numpy as np

import ape
from tests.support.errors import refused

UNSIGNED, SIGNED = np.uint64([[10]]), np.int64([[10]])


def test_a_fractional_alpha_is_never_truncated():
    with refused(TypeError, "fractional `alpha`"):
        ape.matmul(UNSIGNED, SIGNED, alpha=0.5, out_dtype="i8")
    assert ape.matmul(UNSIGNED, SIGNED, alpha=0.5) == 50


def test_a_float64_result_takes_an_alpha_past_int64():
    assert ape.matmul(UNSIGNED, SIGNED, alpha=2.0**100) == 100 * 2.0**100


def test_numpys_scalars_serve_as_alpha_and_as_a_bias():
    one = np.ones((1, 1), np.float32)
    assert ape.matmul(one, one, alpha=ml_dtypes.bfloat16(2), bias=np.float32(1)) == 3


def test_the_steps_start_from_an_fp32_value_on_the_host_too():
    assert ape.matmul(np.float32([[3e38]]), np.float32([[2]]), bias=np.float32([-3e38])) == np.inf

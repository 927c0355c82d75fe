"""The reference is right, and its check can fail."""

import numpy as np
import pytest

from tests.support import data, narrow
from tests.support.narrow import ACTIVATIONS, BF16, FP16, FP32, cases


@cases("activation", ACTIVATIONS)
def test_the_slope_is_the_derivative(activation):
    x, h = np.linspace(-6, 6, 100), 1e-6
    quotient = (narrow.activate(activation, x + h) - narrow.activate(activation, x - h)) / (2 * h)
    np.testing.assert_allclose(narrow.slope(activation, x), quotient, atol=1e-8)


def test_the_activations_at_one():
    values = [narrow.activate(activation, np.ones(1)).item() for activation in ACTIVATIONS]
    assert values == pytest.approx([1, 0.8413447461, 0.8411919906], abs=1e-9)


@cases("dtype", [FP16, BF16])
def test_rounding_agrees_with_a_cast(dtype):
    x = data.spread(np.random.default_rng(0), 5000, -140, 127)
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(narrow.rounded(x.astype(float), dtype.name), x.astype(dtype).astype(float))


def test_the_wrong_gelu_is_found():
    (a, b), options = narrow.operands(FP32, FP32), narrow.epilogue(*narrow.RAGGED)
    result = narrow.reference(a, b, **options)[0].astype(FP32)
    narrow.assert_right(result, a, b, **options)
    with pytest.raises(AssertionError, match="are wrong"):
        narrow.assert_right(result, a, b, **options | {"activation": "gelu_tanh"})


@cases("dtype", [FP16, BF16])
def test_a_second_rounding_is_found(dtype):
    (a, b), bias = narrow.operands(dtype, dtype), narrow.draw(dtype, narrow.RAGGED[1])
    narrow.assert_right(narrow.reference(a, b, bias=bias)[0].astype(dtype), a, b, bias=bias)
    with pytest.raises(AssertionError, match="are wrong"):
        narrow.assert_right(narrow.reference(a, b)[0].astype(dtype) + bias, a, b, bias=bias)

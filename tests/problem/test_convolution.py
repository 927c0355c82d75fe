"""A convolution's other descriptions."""

import numpy as np
import pytest

from tests.cuda.lower.test_convolution import problem_of
from tests.support.convolution import Layer, images_first, images_last


@pytest.mark.parametrize("stored", [images_first, images_last])
@pytest.mark.parametrize("sides", [(9,), (4, 5), (2, 3, 4)], ids=str)
def test_a_pointwise_weights_gradient_is_a_product_or_a_sum_of_them(sides, stored):
    layer = Layer(3, 4, 5, sides, taps=1, padding=0).for_its_weight()
    x, y = map(stored, layer.operands()[:2])
    problem, geometry = problem_of(layer, x, y)
    product, result = problem.as_products(), np.empty(geometry.shape, np.float32)
    assert product.summands == (1 if stored is images_last else 3)
    sums = product.a.at(x.ctypes.data).astype(np.float64) @ product.b.at(y.ctypes.data)
    product.out.at(result.ctypes.data)[...] = sums.sum(0) if product.summands > 1 else sums
    layer.check(result, x, y)

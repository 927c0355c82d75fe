"""A convolution's infinities and NaNs are those of PyTorch's own float64 kernels, in every derivative."""

from dataclasses import replace

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import data
from tests.support.convolution import layers, with_infinities
from tests.support.pytorch import ape_torch, enabled, torch
from tests.torch.test_convolutions import function_for


@settings(max_examples=100)
@given(layer=layers(), spoilt=st.integers(0, 4), seed=st.integers(0, 99), is_routed=st.booleans())
def test_an_infinity_or_nan_in_any_operand_of_two_derivatives(device, layer, spoilt, seed, is_routed):
    layer, random = (
        replace(layer, channels=layer.channels % 3 + 1, outputs=layer.outputs % 3 + 1),
        np.random.default_rng(seed),
    )
    grad = random.integers(1, 4, (layer.images, layer.groups * layer.outputs, *layer.size)).astype(np.float32)
    values = [grad, *with_infinities(layer, (0, 0, 0), seed)[:2], *with_infinities(layer, (0, 0, 0), seed + 1)[:2]]
    data.sprinkle(random, values[spoilt], [np.inf, -np.inf, np.nan], 2)

    def three_orders(function, *kind):
        grad, x, weight, *tangents = (torch.from_numpy(x).to(*kind).requires_grad_() for x in values)
        result = function(x, weight)
        first = torch.autograd.grad(result, (x, weight), grad, create_graph=True)
        return [x.cpu().double() for x in (result, *first, *torch.autograd.grad(first, (grad, x, weight), tangents))]

    plain = function_for(layer, torch)
    if is_routed:
        with enabled("fp32f"):
            ours = three_orders(plain, device, torch.float32)
    else:
        ours = three_orders(function_for(layer, ape_torch), device, torch.float32)
    expected = three_orders(plain, "cpu", torch.float64)
    torch.testing.assert_close(ours, expected, rtol=0, atol=0, equal_nan=True)
    np.testing.assert_array_equal(layer.by_definition(*values[1:3]), expected[0].detach())

"""Infinities and NaNs reach the entries that the operation's definition gives them, and no others."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ape
from tests.support.convolution import (
    BY_PIXELS,
    BY_WINDOWS,
    EMULATING,
    EVERY_WAY,
    FORMS,
    Layer,
    channels_last,
    layers,
    packed,
    with_infinities,
)
from tests.support.paths import unpooled
from tests.support.targets import CUBLAS, DEFAULT, NUMPY, STREAMED, on, under

inf, nan = np.inf, np.nan


def check(target, layer, operands, algo="auto"):
    """The finite entries are integers, which even the roughest scheme comes close to."""
    result = target.run(ape.conv, *operands, algo=algo, **layer.options)
    np.testing.assert_allclose(result, layer.by_definition(*operands), rtol=0, atol=0.25)


@st.composite
def passes(draw):
    """A layer, with infinities and NaNs in some of its operands. A transposed one also makes an input's gradient."""
    makes = draw(st.sampled_from(["x", "x", "y", "weight"]))
    layer = draw(layers(transposed=makes == "x"))
    layer = layer.for_its_weight() if makes == "weight" else layer
    counts = draw(st.sampled_from([(0, 1, 0), (0, 4, 0), (0, 40, 1), (3, 0, 0), (2, 2, 1)]))
    x, weight, bias = with_infinities(layer, counts, seed=draw(st.integers(0, 99)))
    x, weight = (channels_last(x), channels_last(weight)) if draw(st.booleans()) else (x, weight)
    return layer, (x, weight, bias)[: draw(st.integers(2, 3))]


@on(*EVERY_WAY, STREAMED, DEFAULT)
@given(case=passes())
def test_any_pass(target, case):
    check(target, *case)


@on(*EMULATING)
@under("auto_strict", "fp32f", "fp32t", "fp16x2", "tf32", "native")
@given(case=passes())
def test_any_pass_under_every_algo(target, algo, case):
    check(target, *case, algo)


@on(*EVERY_WAY, DEFAULT)
@pytest.mark.parametrize(
    ("weight", "options", "expected"),
    [
        ([inf, 1], {"transposed": True}, [inf, 1]),
        ([1, nan], {"transposed": True}, [1, nan]),
        ([-inf, 1, 2], {"transposed": True, "stride": 2, "output_padding": 1}, [-inf, 1, 2, 0]),
        ([inf, 1], {"transposed": True, "dilation": 2}, [inf, 0, 1]),
        ([inf, 1, nan], {"transposed": True, "padding": 1}, [1]),
        ([inf, 1], {"padding": 1}, [nan, inf]),
    ],
)
def test_only_padding_that_was_asked_for_is_multiplied(target, weight, options, expected):
    result = target.run(ape.conv, np.float32([[[1]]]), np.float32([[weight]]), **options)
    np.testing.assert_allclose(result, [[expected]], rtol=1e-6)


@pytest.mark.ragged
@on(*EVERY_WAY[1:], packed("pixels", slices=2))
@pytest.mark.parametrize("count", [1, 60])
def test_no_step_outside_an_array(target, count):
    """One weight leaves the repair a few entries of a block, and many leave it whole patches."""
    volume = Layer(1, 5, 7, (3, 4, 5), taps=(2, 3, 4), stride=(1, 2, 2), padding=0, groups=2, transposed=True)
    with unpooled(target):
        for layer in FORMS["gradient"], volume:
            check(target, layer, with_infinities(layer, (0, count, 0)))


@on(*EVERY_WAY)
@pytest.mark.parametrize("pixels", [3, 100])
def test_a_sum_that_is_cut_into_slices(target, pixels):
    layer = Layer(1, 700, 2, (pixels,), taps=9, padding=0, transposed=True)
    check(target, layer, with_infinities(layer, (0, 2 + pixels // 10, 0)))


@on(NUMPY, BY_WINDOWS, BY_PIXELS)
@pytest.mark.parametrize("count", [2, 200])
@pytest.mark.usefixtures("second_pass")
def test_the_second_pass(target, count):
    """It is predicted if many filters hold an infinity."""
    layer = Layer(2, 32, 256, (31, 29), transposed=True)
    check(target, layer, with_infinities(layer, (0, count, 0)))


@on(NUMPY, CUBLAS, BY_WINDOWS, BY_PIXELS)
def test_panels(target):
    layer = Layer(1, 4, 6, (90, 70), taps=(3, 4), stride=(2, 3), padding=0, transposed=True)
    operands = with_infinities(layer, (2, 6, 0))
    ape.set_workspace_limit(700_000)
    assert "panels" in target.explain(ape.conv, *operands, algo="fp32f", **layer.options).reason
    check(target, layer, operands, "fp32f")


@given(layer=layers(transposed=True), entries=st.integers(1, 40))
def test_panels_of_any_geometry(layer, entries):
    layer = replace(layer, images=1, channels=2, outputs=2)
    least = 2 ** len(layer.sides) + np.prod(layer.stride)
    ape.set_workspace_limit(int((entries + least) * 48 * (2 * np.prod(layer.taps) + 2) * layer.groups))
    check(NUMPY, layer, with_infinities(layer, (1, 3, 0)), "native")

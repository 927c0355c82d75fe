"""Convolutions with few windows and long filters, as the gradient of a weight is."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ape
from ape.cuda.engines.hopper import packed_tiles
from ape.cuda.lower.convolution import lanes
from ape.dispatch.cache import CACHE
from tests.support import data
from tests.support.contract import assert_same_bits
from tests.support.convolution import BY_LANES, Layer, images_first, images_last, layers, packed
from tests.support.paths import unpooled
from tests.support.targets import DEFAULT, EMULATED, HALF_PACKED, NUMPY, PLANNED, STREAMED, on, streaming, under

RAGGED = Layer(3, 37, 45, (13, 11)).for_its_weight()


def operands(layer, kind="normal", stored=images_first):
    """Each channel of the layer whose weight this is, is a row of that kind of matrix."""
    pixels, taps = layer.channels * np.prod(layer.sides), layer.channels * np.prod(layer.taps)
    x, _ = data.operands(kind, layer.images, 1, int(layer.groups * pixels))
    _, y = data.operands(kind, 1, layer.groups * layer.outputs, int(taps))
    return stored(x.reshape(layer.images, -1, *layer.sides)), stored(y.T.reshape(-1, layer.channels, *layer.taps))


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(lanes, "_CHUNK_BYTES", 1 << 17)
    CACHE.forget()
    yield
    CACHE.forget()


@on(NUMPY, BY_LANES, DEFAULT)
@given(layer=layers(transposed=False), stored=st.sampled_from([images_first, images_last]))
def test_any_geometry(target, layer, stored):
    layer = layer.for_its_weight()
    layer.run(target, *operands(layer, stored=stored))


@on(BY_LANES)
@under("auto", "fp32b")
@pytest.mark.parametrize("kind", data.KINDS)
def test_any_values(target, algo, kind):
    RAGGED.run(target, *operands(RAGGED, kind), algo=algo)


@on(BY_LANES)
@under(*EMULATED)
def test_a_window_that_misses_its_channels_largest_value(target, algo):
    x, y = operands(RAGGED)
    x[:, :, 0, 0] *= 2.0**100
    RAGGED.run(target, x, y, algo=algo)


@on(NUMPY, BY_LANES)
def test_an_infinity_or_nan_reaches_only_its_windows_even_against_zeros(target):
    x, y = operands(RAGGED)
    x[0, 1, 0, 10], x[1, 2, 12, 5], x[2, 0, 6, 5], y[7] = np.inf, np.nan, -np.inf, 0
    assert np.count_nonzero(~np.isfinite(RAGGED.run(target, x, y))) == 45 * (4 + 6 + 9)


@on(
    *(
        packed("lanes", tile=shape)
        for shape in dict.fromkeys((x.rows, x.columns) for x in packed_tiles.CONVOLUTION_TILES)
    )
)
@pytest.mark.parametrize(("channels", "outputs"), [(3, 100), (64, 256), (160, 256)])
def test_every_tile(target, channels, outputs):
    layer = Layer(2, channels, outputs, (12, 13), stride=(1, 2)).for_its_weight()
    layer.run(target, *operands(layer, "relu"))


@on(BY_LANES)
@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize("kind", ["normal", "lognormal8"])
def test_chunks(target, kind):
    layer = Layer(9, 20, 24, (17, 15)).for_its_weight()
    x, y = operands(layer, kind)
    assert_same_bits(layer.run(target, x, y), layer.run(target, x, y))
    layer.run(target, images_last(x), images_last(y))


@on(NUMPY, BY_LANES)
def test_panels_keep_the_workspace_limit(target):
    layer = Layer(3, 100, 45, (13, 11), groups=2).for_its_weight()
    x, y = operands(layer)
    ape.set_workspace_limit(limit := target.explain(ape.conv, x, y, **layer.options).workspace // 4)
    layer.run(target, x, y)
    explanation = target.explain(ape.conv, x, y, **layer.options)
    assert "panels" in explanation.reason
    assert explanation.workspace <= limit


@on(BY_LANES)
def test_one_large_value_among_lost_ones_needs_no_repair(target):
    """The terms about each channel's peak certify the entries."""
    x, y = operands(RAGGED)
    y *= np.float32(2.0**-40)
    y[:, 1, 6, 5] = 1
    RAGGED.run(target, x, y)
    assert target.explain(ape.conv, x, y, **RAGGED.options).repaired == 0


@pytest.mark.ragged
@on(BY_LANES, packed("lanes", slices=3))
def test_no_step_outside_an_array(target):
    volume = Layer(2, 5, 13, (5, 7, 6), stride=(1, 2, 1), groups=2).for_its_weight()
    with unpooled(target):
        for layer in RAGGED, volume:
            layer.run(target, *operands(layer, "special"))


@on(NUMPY, STREAMED, HALF_PACKED, *streaming(cluster_size=1, planes=2), PLANNED, DEFAULT)
@pytest.mark.parametrize("kind", ["normal", "opposite_scales"])
@pytest.mark.parametrize("groups", [1, 2])
def test_pointwise_layers(target, kind, groups):
    layer = Layer(5, 37, 20, (14, 11), taps=1, padding=0, groups=groups).for_its_weight()
    layer.run(target, *operands(layer, kind), data.normal(20 * groups))
    layer.run(target, *operands(layer, kind, images_last))

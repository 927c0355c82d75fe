"""Every way to convolve keeps the FP32 contract."""

import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ape
from ape.cuda.engines.hopper import packed_tiles
from ape.dispatch.cache import CACHE
from ape.dispatch.execute import PlannedCall
from tests.support import data
from tests.support.contract import assert_same_bits
from tests.support.convolution import (
    BY_PIXELS,
    BY_WINDOWS,
    EMULATING,
    EVERY_WAY,
    Layer,
    channels_last,
    layers,
    packed,
)
from tests.support.kits import CUPY, TORCH_CUDA, using
from tests.support.paths import unpooled
from tests.support.targets import CUBLAS, DEFAULT, EMULATED, HALF_PACKED, NUMPY, PLANNED, STREAMED, on, under

RAGGED = Layer(3, 37, 45, (13, 11))
LARGE = Layer(5, 32, 256, (61, 59))  # enough entries for `auto` to have its second pass


@on(*EVERY_WAY, DEFAULT)
@given(layer=layers(), last=st.booleans(), biased=st.booleans())
def test_any_geometry(target, layer, last, biased):
    x, weight, bias = layer.operands()
    x, weight = (channels_last(x), channels_last(weight)) if last else (x, weight)
    layer.run(target, x, weight, bias if biased else None)


@on(NUMPY, STREAMED, HALF_PACKED, PLANNED, DEFAULT)
@pytest.mark.parametrize("kind", ["normal", "opposite_scales"])
@pytest.mark.parametrize(("stride", "groups"), [((1, 1), 1), ((1, 1), 3), ((2, 3), 1), ((1, 2), 2)], ids=str)
def test_pointwise_layers(target, kind, stride, groups):
    layer = Layer(5, 37, 20, (31, 30), (1, 1), stride, (0, 0), groups=groups)
    x, weight, bias = layer.operands(kind)
    layer.run(target, x, weight, bias)
    layer.run(target, channels_last(x), weight)


@on(*EMULATING)
@under("auto", "fp32b")
@pytest.mark.parametrize("kind", data.KINDS)
def test_any_values(target, algo, kind):
    RAGGED.run(target, *RAGGED.operands(kind), algo=algo)


@on(*EMULATING)
@under(*EMULATED, "native")
def test_every_algo_on_pixels_of_far_apart_scales(target, algo):
    """The filters see one tap each, so the smallest pixel of a window matters as much as the largest."""
    x, weight, _ = RAGGED.operands()
    x = np.ldexp(x, np.random.default_rng(0).integers(-110, 110, (3, 1, 13, 11)))
    weight *= (np.arange(45)[:, None] % 9 == np.arange(9)).reshape(45, 1, 3, 3)
    RAGGED.run(target, x, weight, algo=algo)


@on(*EMULATING)
@pytest.mark.parametrize(("algo", "most"), [("auto", 4e-7), ("fp16x2", 1e-5), ("tf32", 5e-4)])
def test_the_error_on_ordinary_data(target, algo, most):
    layer = Layer(2, 70, 64, (14, 14))
    x, weight, _ = layer.operands()
    windows = np.lib.stride_tricks.sliding_window_view(x.astype(np.float64), (3, 3), axis=(2, 3))
    exact = np.einsum("ncyxrs,ocrs->noyx", windows, weight, optimize=True)
    error = np.linalg.norm(target.run(ape.conv2d, x, weight, algo=algo) - exact) / np.linalg.norm(exact)
    assert error < max(most, 3e-6 * (target.engine == "cublas"))


@on(*EVERY_WAY)
def test_an_infinity_or_nan_reaches_only_its_windows(target):
    x, weight, bias = RAGGED.operands()
    x[0, 3, 0, 10], x[1, 36, 12, 0], x[2, 0, 6, 5] = np.inf, np.nan, -np.inf
    assert np.count_nonzero(~np.isfinite(RAGGED.run(target, x, weight, bias))) == 45 * (4 + 4 + 9)


@on(BY_WINDOWS, BY_PIXELS)
@under("auto", "auto_strict")
@pytest.mark.parametrize("kind", ["normal", "lognormal8", "hidden_failures", "opposite_scales"])
@pytest.mark.usefixtures("second_pass")
def test_the_second_pass(target, algo, kind):
    LARGE.run(target, *LARGE.operands(kind), algo=algo)


@on(
    *(
        packed("pixels", tile=shape)
        for shape in dict.fromkeys((x.rows, x.columns) for x in packed_tiles.CONVOLUTION_TILES)
    )
)
@pytest.mark.parametrize("outputs", [100, 256])
def test_every_tile(target, outputs):
    layer = Layer(9, 64, outputs, (40, 41), stride=(1, 2))
    x, weight, bias = layer.operands("relu")
    assert_same_bits(layer.run(target, x, weight, bias), layer.run(target, channels_last(x), weight, bias))


@pytest.mark.ragged
@on(*EVERY_WAY[1:], packed("windows", slices=3), packed("pixels", slices=4))
def test_no_step_outside_an_array(target):
    x, weight, bias = RAGGED.operands("special")
    with unpooled(target):
        RAGGED.run(target, x, weight, bias)


@on(*EVERY_WAY, DEFAULT)
def test_a_large_filter_with_few_outputs(target):
    """The shape of a weight's gradient."""
    layer = Layer(5, 8, 20, (40, 38), taps=(40, 38))
    x, weight, _ = layer.operands()
    for stored in (np.ascontiguousarray, channels_last):
        layer.run(target, *(stored(y.swapaxes(0, 1)).swapaxes(0, 1) for y in (x, weight)))


@on(*EVERY_WAY)
def test_views_of_every_array(target):
    x, weight, bias = RAGGED.operands()
    frames = [target.put(np.full([2 * side + 3 for side in y.shape], np.nan, np.float32)) for y in (x, weight, bias)]
    frames.append(target.put(np.full((9, 93, 29, 25), np.nan, np.float32)))
    *inputs, out = (frame[(slice(-3, 0, -2),) * frame.ndim] for frame in frames)
    for view, values in zip(inputs, (x, weight, bias), strict=True):
        view[...] = target.put(values)
    assert target.call(ape.conv2d, *inputs, padding=1, out=out) is out
    RAGGED.check(target.get(out), x, weight, bias)
    assert np.count_nonzero(~np.isnan(target.get(frames[-1]))) == out.size


@on(*EVERY_WAY)
def test_broadcast_images_and_an_out_that_is_the_input(target):
    layer = Layer(2, 8, 8, (9, 9), groups=2)
    x, weight, _ = layer.operands()
    repeated = target.xp.broadcast_to(target.put(x[:1, :1]), x.shape)
    result = target.call(ape.conv2d, repeated, target.put(weight), **layer.options)
    layer.check(target.get(result), np.broadcast_to(x[:1, :1], x.shape), weight)
    both = target.put(x)
    target.call(ape.conv2d, both, target.put(weight), **layer.options, out=both)
    layer.check(target.get(both), x, weight)


@on(NUMPY, CUBLAS, BY_WINDOWS, BY_PIXELS)
@pytest.mark.parametrize("halvings", [1, 4, 8])
def test_panels_keep_the_workspace_limit(target, halvings, monkeypatch):
    layer, plans = Layer(2, 4, 6, (150, 300), stride=(2, 1), padding=(9, 2), dilation=(2, 1), groups=2), []
    create = PlannedCall.__init__
    CACHE.forget()
    monkeypatch.setattr(
        PlannedCall, "__init__", lambda call, plan, *rest: plans.append(plan) or create(call, plan, *rest)
    )
    operands = layer.operands()
    layer.run(target, *operands)
    ape.set_workspace_limit(limit := max(plans[0].workspace >> halvings, 700_000))
    layer.run(target, *operands)
    assert plans[1].panels > 1
    assert plans[1].workspace <= limit


@given(layer=layers(), entries=st.integers(1, 40))
def test_panels_of_any_geometry(layer, entries):
    layer = replace(layer, images=1, channels=2, outputs=2)
    least = 2 ** len(layer.sides) + math.prod(layer.stride) if layer.transposed else 1
    ape.set_workspace_limit((entries + least) * 48 * (2 * math.prod(layer.taps) + 2) * layer.groups)
    layer.run(NUMPY, *layer.operands(), algo="native")


@on(CUBLAS, BY_WINDOWS, BY_PIXELS)
@pytest.mark.parametrize("limit", [None, 1 << 20])
def test_host_arrays_on_a_gpu_engine(target, limit):
    layer = Layer(2, 8, 5, (60, 70), groups=2)
    x, weight, bias = layer.operands()
    ape.set_workspace_limit(limit)
    for images in (x, channels_last(x)):
        layer.check(target.call(ape.conv2d, images, weight, bias, **layer.options), x, weight, bias)


@on(*EVERY_WAY[1:])
@using(CUPY, TORCH_CUDA)
def test_replays_on_new_values(target, kit):
    with kit.side_stream():
        arrays = [kit.put(x) for x in RAGGED.operands()]
        target.call(ape.conv2d, *arrays, padding=1)
        result, replay = kit.capture(lambda: target.call(ape.conv2d, *arrays, padding=1))
        for kind in ("opposite_scales", "relu"):
            for array, values in zip(arrays, RAGGED.operands(kind), strict=True):
                array[...] = kit.put(values)
            replay()
            RAGGED.check(kit.get(result), *RAGGED.operands(kind))


@on(NUMPY, DEFAULT)
@given(layer=layers())
def test_it_agrees_with_pytorch(target, layer):
    torch = pytest.importorskip("torch")
    operands = layer.operands()
    plain = [layer.stride, layer.padding, layer.dilation, layer.transposed, layer.output_padding, layer.groups]
    expected = torch.convolution(*(torch.from_numpy(x).double() for x in operands), *plain).numpy()
    np.testing.assert_allclose(target.run(ape.conv, *operands, **layer.options), expected, rtol=0, atol=3e-4)

import numpy as np
import pytest

import ape
from tests.support import data
from tests.support.contract import assert_same_bits
from tests.support.convolution import channels_last, in_every_form
from tests.support.errors import refused
from tests.support.kits import CUPY, NUMPY_KIT, TORCH_CPU, TORCH_CUDA, using
from tests.support.targets import on_every_engine

X, WEIGHT, BIAS = data.normal(2, 4, 7, 6), data.normal(6, 4, 2, 3), data.normal(6)


@using(NUMPY_KIT, TORCH_CPU, CUPY, TORCH_CUDA)
@pytest.mark.parametrize("last", [False, True])
def test_the_result_has_the_kind_and_layout_of_x(kit, last):
    x = kit.put(X.transpose(0, 2, 3, 1).copy()).swapaxes(1, 3).swapaxes(2, 3) if last else kit.put(X)
    result = ape.conv2d(x, kit.put(WEIGHT))
    strides = result.stride() if hasattr(result, "stride") else [stride // 4 for stride in result.strides]
    assert kit.owns(result)
    assert tuple(strides) == ((144, 1, 24, 6) if last else (144, 24, 4, 1))
    np.testing.assert_allclose(kit.get(result), ape.conv2d(X, WEIGHT), atol=1e-5)


@on_every_engine
def test_same_puts_the_odd_zero_last(target):
    result = target.run(ape.conv2d, X, WEIGHT, BIAS, padding="same", dilation=(3, 2))
    padded = np.pad(X, [(0, 0), (0, 0), (1, 2), (2, 2)])
    np.testing.assert_allclose(result, ape.conv2d(padded, WEIGHT, BIAS, padding="valid", dilation=[3, 2]), atol=1e-5)


@on_every_engine
def test_one_image_needs_no_batch_axis(target):
    for x in (X, channels_last(X)):
        assert_same_bits(target.run(ape.conv2d, x[1], WEIGHT, BIAS), target.run(ape.conv2d, x[1:], WEIGHT, BIAS)[0])


@on_every_engine
def test_empty_arrays(target):
    assert target.run(ape.conv2d, X[:0], WEIGHT).shape == (0, 6, 6, 4)
    assert target.run(ape.conv2d, X, WEIGHT[:0]).shape == (2, 0, 6, 4)
    only_bias = target.run(ape.conv2d, X[:, :0], WEIGHT[:, :0], BIAS)
    assert_same_bits(only_bias, np.broadcast_to(BIAS[:, None, None], (2, 6, 6, 4)))


def test_a_result_past_any_memory_is_refused_at_once():
    ones = np.ones((1, 1, 3, 3), np.float32)
    with refused(MemoryError, "Out of memory"):
        ape.conv2d(ones, ones, padding=2**23)
    with refused(MemoryError, "Out of memory"):
        ape.matmul(np.ones((2 * 10**7, 1), np.float32), np.ones((1, 2 * 10**7), np.float32))


@pytest.mark.parametrize(
    ("error", "pattern", "changes"),
    [
        (TypeError, "`x` is float64", {"x": X.astype(np.float64)}),
        (TypeError, "`bias` is float16", {"bias": BIAS.astype(np.float16)}),
        (TypeError, "`weight` must be a NumPy", {"weight": WEIGHT.tolist()}),
        (ValueError, "`x` has shape", {"x": X[0, 0]}),
        (ValueError, "with pixels", {"x": X[:, :, :0], "padding": 3}),
        (ValueError, "`weight` has shape", {"weight": WEIGHT[0]}),
        (ValueError, "`x` has 4 channels", {"groups": 2}),
        (ValueError, "cannot share", {"weight": WEIGHT[:, :1], "groups": 4}),
        (ValueError, "`bias` has shape", {"bias": BIAS[:1]}),
        (ValueError, "`groups` must be at least 1", {"groups": 0}),
        (ValueError, "`stride` must lie", {"stride": (1, 0)}),
        (ValueError, "`padding` must lie", {"padding": -1}),
        (ValueError, "`dilation` must be one integer or two", {"dilation": (1, 1, 1)}),
        (TypeError, "`stride` must be an integer", {"stride": 1.5}),
        (ValueError, "Unknown `padding`", {"padding": "full"}),
        (ValueError, "needs a `stride` of 1", {"padding": "same", "stride": 2}),
        (ValueError, "width of 6. That must be at least 7", {"dilation": 3}),
        (ValueError, "`out` has shape", {"padding": 1}),
        (ValueError, "cannot multiply float32", {"algo": "int16"}),
        (ValueError, "Unknown `engine`", {"engine": "cudnn"}),
    ],
)
def test_a_wrong_argument_writes_nothing(error, pattern, changes):
    out = np.zeros((2, 6, 6, 4), np.float32)
    with refused(error, pattern):
        ape.conv2d(**{"x": X, "weight": WEIGHT, "bias": BIAS, "out": out, **changes})
    assert not out.any()


@in_every_form
def test_any_form_keeps_the_layout_of_x_and_needs_no_batch_axis(layer):
    x, weight, bias = layer.operands()
    assert ape.conv(x, weight, bias, **layer.options).flags.c_contiguous
    assert np.moveaxis(ape.conv(channels_last(x), weight, bias, **layer.options), 1, -1).flags.c_contiguous
    assert_same_bits(ape.conv(x[1], weight, bias, **layer.options), ape.conv(x[1:2], weight, bias, **layer.options)[0])


@on_every_engine
def test_conv2d_is_a_case_of_conv(target):
    options = {"stride": (2, 1), "padding": 1, "dilation": (1, 2)}
    assert_same_bits(
        target.run(ape.conv2d, X, WEIGHT, BIAS, **options), target.run(ape.conv, X, WEIGHT, BIAS, **options)
    )
    with refused(ValueError, r"must be \(\[images,\] channels, height, width\)"):
        ape.conv2d(X[None], WEIGHT[None])


@on_every_engine
def test_empty_arrays_of_a_transposed_layer(target):
    weight = WEIGHT.swapaxes(0, 1)
    assert target.run(ape.conv, X[:0], weight, transposed=True).shape == (0, 6, 8, 8)
    only_bias = target.run(ape.conv, X[:, :0], weight[:0], BIAS, stride=2, transposed=True)
    assert_same_bits(only_bias, np.broadcast_to(BIAS[:, None, None], (2, 6, 14, 13)))


@on_every_engine
def test_a_transposed_layer_whose_taps_all_miss_the_result(target):
    x, weight = data.normal(1, 2, 1), data.normal(2, 6, 2)
    result = target.run(ape.conv, x, weight, BIAS, stride=4, padding=1, dilation=2, transposed=True)
    assert_same_bits(result, BIAS.reshape(1, 6, 1))


@pytest.mark.parametrize(
    ("error", "pattern", "changes"),
    [
        (ValueError, "one to three spatial axes", {"weight": np.ones((4, 6), np.float32)}),
        (ValueError, "one to three spatial axes", {"weight": np.ones((4, 6, 1, 1, 1, 1), np.float32)}),
        (
            ValueError,
            r"channels, length\), with pixels. `weight` has shape",
            {"weight": np.ones((4, 6, 1), np.float32)},
        ),
        (ValueError, "takes 6, along its first axis", {"weight": WEIGHT}),
        (ValueError, "4 input channels, which 3 `groups`", {"groups": 3}),
        (ValueError, "has 12 output channels", {"groups": 2}),
        (ValueError, "`output_padding` is 1 in width", {"stride": (2, 1), "output_padding": 1}),
        (ValueError, "`output_padding` is for a transposed", {"transposed": False, "output_padding": 1}),
        (ValueError, "`padding` drops 8 entries in height", {"padding": 4}),
        (ValueError, "takes no `padding` 'same'", {"padding": "same"}),
        (ValueError, "`stride` must be one integer or two", {"stride": ()}),
        (TypeError, "`transposed`", {"transposed": "no"}),
        (TypeError, "`x` is float64", {"x": X.astype(np.float64)}),
    ],
)
def test_a_wrong_argument_of_a_transposed_layer_writes_nothing(error, pattern, changes):
    out = np.zeros((2, 6, 8, 8), np.float32)
    with refused(error, pattern):
        ape.conv(**{"x": X, "weight": WEIGHT.swapaxes(0, 1), "bias": BIAS, "transposed": True, "out": out, **changes})
    assert not out.any()


def test_a_volume_past_the_kernels_indices_is_refused():
    ones = np.ones((1, 1, 1, 1, 1), np.float32)
    assert ape.conv(ones, ones, stride=2**12, padding=2**12 - 1).shape == (1, 1, 2, 2, 2)
    with refused(ValueError, "in depth and .* in height, and their product"):
        ape.conv(ones, ones, stride=2**14, padding=2**14)

import numpy as np
import pytest

import ape
from tests.support import data
from tests.support.contract import assert_same_bits
from tests.support.convolution import channels_last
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

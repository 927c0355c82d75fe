"""Signals, volumes and transposed layers keep the FP32 contract too."""

import numpy as np
import pytest

import ape
from tests.support import data
from tests.support.convolution import (
    BY_PIXELS,
    BY_WINDOWS,
    EVERY_WAY,
    FORMS,
    THIN,
    WIDE,
    Layer,
    channels_last,
    in_every_form,
    packed,
)
from tests.support.paths import unpooled
from tests.support.targets import CUBLAS, DEFAULT, EMULATED, NUMPY, on, under

TRANSPOSING = NUMPY, CUBLAS, BY_WINDOWS, BY_PIXELS


@on(*EVERY_WAY, DEFAULT)
@in_every_form
def test_either_layout(target, layer):
    x, weight, bias = layer.operands()
    layer.run(target, x, weight, bias)
    layer.run(target, channels_last(x), channels_last(weight))


@on(*TRANSPOSING)
@pytest.mark.parametrize("kind", data.KINDS)
@pytest.mark.parametrize("form", ["volume", "doubling", "gradient"])
def test_any_values(target, form, kind):
    FORMS[form].run(target, *FORMS[form].operands(kind))


@on(*TRANSPOSING)
@under(*EMULATED, "native")
def test_every_algo_of_a_transposed_layer(target, algo):
    FORMS["gradient"].run(target, *FORMS["gradient"].operands("lognormal8"), algo=algo)


@on(*EVERY_WAY)
def test_an_infinity_or_nan_reaches_only_the_entries_that_it_adds_to(target):
    layer = FORMS["gradient"]
    x, weight, bias = layer.operands()
    x[0, 3, 0, 10], x[1, 36, 12, 0], x[2, 0, 6, 5] = np.inf, np.nan, -np.inf
    assert np.count_nonzero(~np.isfinite(layer.run(target, x, weight, bias))) == 45 * (4 + 6 + 9)
    x, weight, bias = layer.operands()
    weight[5, 7, 1, 1] = np.nan
    assert np.count_nonzero(np.isnan(layer.run(target, x, weight, bias))) == 3 * 13 * 11


@pytest.mark.ragged
@on(CUBLAS, BY_WINDOWS, BY_PIXELS, WIDE, THIN, packed("pixels", slices=2))
@in_every_form
def test_no_step_outside_an_array(target, layer):
    with unpooled(target):
        layer.run(target, *layer.operands("special"))


@on(*EVERY_WAY)
@in_every_form
def test_an_out_with_gaps_is_written_whole_and_nothing_else(target, layer):
    x, weight, _ = layer.operands()
    shape = (layer.images, layer.groups * layer.outputs, *layer.size)
    frame = target.put(np.full([2 * side + 3 for side in shape], np.nan, np.float32))
    out = frame[(slice(-3, 0, -2),) * frame.ndim]
    target.call(ape.conv, target.put(x), target.put(weight), **layer.options, out=out)
    layer.check(target.get(out), x, weight, algo="native" if target.engine is None else "auto")
    assert np.count_nonzero(~np.isnan(target.get(frame))) == out.size


@on(*TRANSPOSING)
@pytest.mark.parametrize("halvings", [1, 3])
def test_panels_of_a_transposed_layer(target, halvings):
    layer = Layer(1, 4, 6, (90, 70), taps=(3, 4), stride=(2, 3), transposed=True)
    operands = layer.operands()
    ape.set_workspace_limit(64 << 20)  # low enough to keep cuBLAS's own scratch small
    whole = target.explain(ape.conv, *operands, algo="fp32f", **layer.options).workspace
    ape.set_workspace_limit(limit := max(whole >> halvings, 700_000))
    layer.run(target, *operands, algo="fp32f")
    explanation = target.explain(ape.conv, *operands, algo="fp32f", **layer.options)
    assert "panels" in explanation.reason
    assert explanation.workspace <= limit


@on(CUBLAS, BY_PIXELS)
def test_host_arrays_on_a_gpu_engine(target):
    for layer in FORMS["gaps"], FORMS["gradient"]:
        x, weight, bias = layer.operands()
        layer.check(target.call(ape.conv, x, weight, bias, **layer.options), x, weight, bias)

"""Each way of saving entries that fail their certificate is reached, and leaves `c` intact until it is needed."""

import numpy as np
import pytest

import ape
from ape.algos.certificate import SAMPLES
from ape.reference import floats
from tests.support import data
from tests.support.contract import assert_contract, assert_same_bits, exact
from tests.support.layouts import LAYOUTS, Framed
from tests.support.targets import (
    CUBLAS,
    HOPPER,
    MODEL,
    NUMPY,
    SCHEMES,
    STREAMED,
    on,
    on_every_kernel,
    on_every_target,
    streaming,
    under,
)

# The rows and columns that cross at the failures. A GPU repairs up to 16 in a block of 64 by 128 one at a time.
FAILURES = {
    "one": ([66], [130]),
    "sixteen": ([1, 17, 40, 63], [0, 31, 32, 127]),
    "seventeen": ([5], list(range(3, 120, 7))),
    "dense": (list(range(0, 67, 2)), list(range(1, 131, 3))),
}


def check_in_place(target, algo, a, b, layout="row_major"):
    """Run out = c with a `c` that matters in every entry, and return the explanation."""
    c = data.floats(np.nan_to_num(np.abs(a) @ np.abs(b), posinf=1) * data.normal(len(a), b.shape[1]))
    out, inputs = Framed(target, c, LAYOUTS[layout]), (target.put(a), target.put(b))
    options = {"alpha": -0.5, "beta": 0.75, "algo": algo}
    explanation = target.call(ape.explain, *inputs, c=out.view, **options)
    target.call(ape.gemm_fp32, *inputs, out.view, out=out.view, **options)
    assert_contract(out.read(), a, b, c, **options)
    return explanation


def fallback_shape(target):
    """On a GPU, with more blocks than one wave of the repair, and with k in one slice."""
    return (2309, 2299, 256) if target.on_gpu else (48, 60, 256)


@on(NUMPY, MODEL, CUBLAS, HOPPER, *streaming(planes=1))  # each plane would repair, and count, its own partial sums
@under("auto", *SCHEMES)
@pytest.mark.parametrize("failures", FAILURES)
def test_just_the_failed_entries_are_repaired(target, algo, failures):
    rows, columns = FAILURES[failures]
    for k in (2, 75, 4099) if target.on_gpu else (2, 19):
        a, b = data.needles(67, 131, k, rows, columns)
        explanation = check_in_place(target, algo, a, b)
        is_abandoned = (failures, algo, explanation.algo) == ("dense", "auto", "native")
        assert explanation.repaired == (67 * 131 if is_abandoned else len(rows) * len(columns)), k


@on_every_target
def test_strict_repairs_the_whole_row_of_a_lost_value(target):
    a, b = data.needles(20, 30, 40, rows=[3], columns=[4])
    assert check_in_place(target, "auto_strict", a, b).repaired == 30


@on(NUMPY, MODEL, CUBLAS, HOPPER)
def test_strict_trusts_no_entry_that_auto_would_merely_certify(target):
    a, b = (1 + x for x in data.operands("uniform", 20, 30, 40))
    a[3, 4] = 1e-9
    relaxed, strict = (target.explain(a, b, algo=algo) for algo in ("auto", "auto_strict"))
    assert (relaxed.algo, relaxed.repaired) == ("fp32f", 0)
    assert "fp32b" in str(strict) or strict.repaired == 30


@on(NUMPY, CUBLAS, HOPPER)
@pytest.mark.parametrize("kind", ["normal", "uniform", "relu", "outlier_columns", "scaled_rows", "lognormal2"])
@pytest.mark.usefixtures("second_pass")
def test_ordinary_data_stays_on_the_fast_path(target, kind):
    explanation = target.explain(*data.operands(kind, *fallback_shape(target)))
    assert (explanation.algo, explanation.repaired) == ("fp32f", 0)
    assert "redid" not in explanation.reason


@on(NUMPY, MODEL, HOPPER)
@pytest.mark.parametrize("layout", ["row_major", "column_major", "strided"])
@pytest.mark.usefixtures("second_pass")
class TestFallback:
    def test_predicted_by_the_scan(self, target, layout):
        explanation = check_in_place(target, "auto", *data.operands("lognormal8", *fallback_shape(target)), layout)
        assert (explanation.algo, explanation.repaired) == ("fp32b", 0)

    def test_tile_by_tile(self, target, layout, monkeypatch):
        a, b = data.operands("hidden_failures", *fallback_shape(target))
        if target.on_gpu:  # the forecast finds only easy rows
            a[np.arange(SAMPLES) * len(a) // SAMPLES] = 1
        monkeypatch.setattr(floats, "HARD_SHARE", 1)
        explanation = check_in_place(target, "auto", a, b, layout)
        assert explanation.algo == "fp32f"
        assert "fp32b redid" in explanation.reason
        assert explanation.repaired < len(a) * b.shape[1] // 100


@on(NUMPY, CUBLAS, HOPPER)
@under("auto", "auto_strict")
@pytest.mark.parametrize("kind", ["lognormal8", "hidden_failures"])
@pytest.mark.usefixtures("second_pass")
def test_what_the_fallback_loses_is_repaired_too(target, algo, kind):
    a, b = data.operands(kind, *fallback_shape(target))
    a[-1], b[0, -2:], b[1, 0] = 0, 0, np.inf
    a[-1, 0], a[-1, -1] = 2.0**60, 1.2345 * 2.0**-100
    with np.errstate(invalid="ignore"):
        assert check_in_place(target, algo, a, b).repaired >= 2


@on(CUBLAS, HOPPER)
@pytest.mark.parametrize("kind", ["special", "all_nan", "opposite_scales", "softmax", "triangular"])
@pytest.mark.usefixtures("second_pass")
def test_hard_data_in_a_result_large_enough_for_two_passes(target, kind):
    a, b = data.operands(kind, *fallback_shape(target))
    assert_contract(target.gemm(a, b), a, b)


@on(CUBLAS, HOPPER)
@pytest.mark.parametrize("failures", FAILURES)
@pytest.mark.parametrize("k", [257, 1151, 8321, 70001])
def test_a_repair_that_cuts_k_adds_every_term_once(target, failures, k):
    """The slices make trees of one to three levels. Each failed entry is a sum of small integers, and so exact."""
    (rows, columns), rng = FAILURES[failures], np.random.default_rng(0)
    a, b = (data.floats(rng.integers(1, 9, shape)) for shape in ((67, k), (k, 131)))
    a[rows, 0], b[0, columns] = 2.0**60, 0
    at = np.ix_(rows, columns)
    assert target.explain(a, b, algo="fp32f").repaired == len(rows) * len(columns)
    for order in "CF":
        result = target.gemm(np.array(a, order=order), np.array(b, order=order), algo="fp32f")
        np.testing.assert_array_equal(result[at], exact(a, b)[at])


@on(CUBLAS, HOPPER, *streaming(cluster_size=4, planes=3))
@pytest.mark.parametrize("failures", FAILURES)
def test_a_repair_gives_the_same_bits_in_every_run_and_layout(target, failures):
    """The terms cancel so far that the order of an FP64 sum shows in FP32."""
    (rows, columns), (a, b) = FAILURES[failures], data.operands("normal", 67, 131, 30001)
    a[rows, 0], b[0, columns] = 2.0**100, 0
    a[rows, 7], a[rows, -7], b[-7] = 2.0**45, -(2.0**45), b[7]
    first = target.gemm(a, b, algo="fp32f")
    for order in "CFCFCF":
        assert_same_bits(target.gemm(np.array(a, order=order), np.array(b, order=order), algo="fp32f"), first)


@on_every_kernel
@under("auto", "fp32f")
def test_infinities_need_no_repair(target, algo):
    """Each low piece has the other sign than its high one, and some values are zero."""
    rng = np.random.default_rng(0)
    a, b = (data.floats(rng.choice([-1, 1], shape) * (1 - 2.0**-15)) for shape in ((70, 200), (200, 133)))
    for x in (a, b):
        data.sprinkle(rng, x, [np.inf, -np.inf], 60)
        data.sprinkle(rng, x, [0], 500)
    a[0] *= 2.0**120
    with np.errstate(invalid="ignore"):
        result, expected = target.gemm(a[1:], b, algo=algo), exact(a[1:], b)
    assert min(np.count_nonzero(test(expected)) for test in (np.isnan, np.isposinf, np.isneginf, np.isfinite)) > 100
    assert_contract(result, a[1:], b)
    assert target is STREAMED or target.explain(a[1:], b, algo=algo).repaired == 0  # its split makes a NaN of one
    assert_contract(target.gemm(a, b, algo=algo), a, b)


@on_every_kernel
@under("auto", *SCHEMES)
@pytest.mark.parametrize("transposed", [False, True])
def test_an_infinity_keeps_its_sign_against_a_value_that_underflows(target, algo, transposed):
    a, b = data.floats([[np.inf, 1], [np.inf, -np.inf]]), data.floats([[2**-149, -(2**-149), 0], [2.0**100] * 3])
    result = target.gemm(b.T, a.T, algo=algo).T if transposed else target.gemm(a, b, algo=algo)
    np.testing.assert_array_equal(result, [[np.inf, -np.inf, np.nan], [np.nan, -np.inf, np.nan]])

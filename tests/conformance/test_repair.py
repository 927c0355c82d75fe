"""Each way of saving entries that fail their certificate is reached, and leaves `c` intact until it is needed."""

import numpy as np
import pytest

import ape
from tests.support import data
from tests.support.contract import assert_contract
from tests.support.layouts import LAYOUTS, Framed
from tests.support.targets import CUBLAS, HOPPER, MODEL, NUMPY, SCHEMES, on, on_every_target, streamed, under

# The rows and columns that cross at the failures. A GPU repairs up to 12 in a block of 64 by 128 one at a time.
FAILURES = {
    "one": ([66], [130]),
    "twelve": ([1, 17, 63], [0, 31, 32, 127]),
    "thirteen": ([5], list(range(3, 120, 9))),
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
    """On a GPU, over 528 blocks: with fewer, the hopper engine has no second pass."""
    return (2309, 2299, 256) if target.on_gpu else (48, 60, 256)


@on(NUMPY, MODEL, CUBLAS, HOPPER, streamed(planes=1))  # each plane would repair, and count, its own partial sums
@under("auto", *SCHEMES)
@pytest.mark.parametrize("failures", FAILURES)
def test_just_the_failed_entries_are_repaired(target, algo, failures):
    rows, columns = FAILURES[failures]
    for k in (2, 75, 4099) if target.on_gpu else (2, 19):
        a, b = data.needles(67, 131, k, rows, columns)
        assert check_in_place(target, algo, a, b).repaired == len(rows) * len(columns), k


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
    assert strict.algo == "fp32b" or strict.repaired == 30


@on(NUMPY, CUBLAS, HOPPER)
@pytest.mark.parametrize("kind", ["normal", "uniform", "relu", "outlier_columns", "scaled_rows"])
def test_ordinary_data_stays_on_the_fast_path(target, kind):
    explanation = target.explain(*data.operands(kind, *fallback_shape(target)))
    assert (explanation.algo, explanation.repaired) == ("fp32f", 0)
    assert "redid" not in explanation.reason


@on(NUMPY, MODEL, HOPPER)
@pytest.mark.parametrize("layout", ["row_major", "column_major", "strided"])
class TestFallback:
    def test_predicted_by_the_scan(self, target, layout):
        explanation = check_in_place(target, "auto", *data.operands("lognormal4", *fallback_shape(target)), layout)
        assert (explanation.algo, explanation.repaired) == ("fp32b", 0)

    def test_tile_by_tile(self, target, layout):
        a, b = data.operands("hidden_failures", *fallback_shape(target))
        explanation = check_in_place(target, "auto", a, b, layout)
        assert explanation.algo == "fp32f"
        assert "fp32b redid" in explanation.reason
        assert explanation.repaired < len(a) * b.shape[1] // 100


@on(NUMPY, CUBLAS, HOPPER)
@under("auto", "auto_strict")
@pytest.mark.parametrize("kind", ["lognormal4", "hidden_failures"])
def test_what_the_fallback_loses_is_repaired_too(target, algo, kind):
    a, b = data.operands(kind, *fallback_shape(target))
    a[-1], b[0, -2:], b[1, 0] = 0, 0, np.inf
    a[-1, 0], a[-1, -1] = 2.0**60, 1.2345 * 2.0**-100
    with np.errstate(invalid="ignore"):
        assert check_in_place(target, algo, a, b).repaired >= 2


@on(CUBLAS, HOPPER)
@pytest.mark.parametrize("kind", ["special", "all_nan", "opposite_scales", "softmax", "triangular"])
def test_hard_data_in_a_result_large_enough_for_two_passes(target, kind):
    a, b = data.operands(kind, *fallback_shape(target))
    assert_contract(target.gemm(a, b), a, b)

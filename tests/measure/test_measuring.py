"""The data, errors and timing behind the tools' tables."""

import math
from types import SimpleNamespace

import numpy as np
import pytest

from ape.measure import data, machine, timing
from ape.measure.accuracy import Error, Reference, U, relative_error
from ape.measure.data import Size
from ape.measure.trial import Trial


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def place(request):
    return machine.gpu() if request.param == "gpu" else machine.CPU


@pytest.fixture(params=["numpy", "torch", pytest.param("cupy", marks=pytest.mark.gpu)])
def as_array(request):
    return pytest.importorskip(request.param).asarray


@pytest.mark.parametrize("size", [Size(1, 1, 1), Size(40, 33, 70)], ids=str)
@pytest.mark.parametrize("kind", data.KINDS)
def test_every_kind_of_data_keeps_the_contract(kind, size, place):
    assert Trial(place, size, kind, "TN").error("fp32f").worst <= size.k + 22


@pytest.mark.parametrize("layout", data.LAYOUTS)
def test_a_layout_changes_only_the_storage(layout):
    pair = data.operands("normal", Size(3, 4, 5), np)
    for letter, before, after in zip(layout, pair, data.laid_out(*pair, layout), strict=True):
        assert np.array_equal(before, after)
        assert after.flags.f_contiguous == (letter == "T")


def test_blocks_have_a_subnormal_in_every_line_and_zeros_in_the_result(place):
    a, b = (x.get() if place.is_gpu else x for x in data.operands("blocks", Size(64, 32, 128), place.xp))
    assert all((x == np.float32(1e-42)).any(axis).all() for x in (a, b) for axis in (0, 1))
    assert (a.astype(np.float64) @ b == 0).mean() > 0.9


@pytest.mark.parametrize("kind", ["rbf", "rbf_pair"])
def test_a_kernel_matrix_spans_more_than_fp16(kind):
    a, b = data.operands(kind, Size(50, 60, 700), np)
    assert (a.shape, b.shape) == ((50, 700), (700, 60))
    assert 0 <= a.min() <= a.max() <= 1
    assert np.median(a / a.max(axis=1, keepdims=True)) < 2**-28
    assert (b >= 0).all() == (kind == "rbf_pair")


@pytest.mark.parametrize(("kind", "nonzero", "in_result"), [("banded", 0.1, 0.19), ("sparse", 0.01, 0.07)])
def test_banded_and_sparse_data_and_their_products_are_mostly_zero(kind, nonzero, in_result):
    a, b = data.operands(kind, Size(200, 300, 700), np)
    assert [(x != 0).mean() for x in (a, b, a @ b)] == pytest.approx([nonzero, nonzero, in_result], rel=0.1)


def test_masked_scores_are_minus_infinity_above_the_diagonal():
    a, b = data.operands("masked", Size(9, 4, 9), np)
    assert np.array_equal(a == -np.inf, ~np.tri(9, dtype=bool))
    assert np.isfinite(np.tril(a)).all() and np.isfinite(b).all()


@pytest.mark.parametrize(
    ("a", "b", "result", "error"),
    [
        (1, 2, 2, Error(0, 0)),
        (1, 2, 2 + 8 * U, Error(4 * U, 4)),
        (2.0**-140, 2.0**100, 2.0**-40, Error(0, 0)),
        (2.0**-140, 2.0**100, 0, Error(1, 1 / U)),
        (0, 1, 1, Error(math.inf, math.inf)),
        (1, 1, math.nan, Error(math.inf, math.inf)),
        (math.nan, 1, math.nan, Error(0, 0)),
        (math.nan, 1, 1, Error(math.inf, math.inf)),
        (math.inf, 1, math.inf, Error(0, 0)),
        (math.inf, 1, -math.inf, Error(math.inf, math.inf)),
    ],
)
def test_the_error_of_one_entry(a, b, result, error, as_array):
    a, b, result = (as_array(np.full((1, 1), x, np.float32)) for x in (a, b, result))
    assert Reference(a, b).error(result) == error


def test_underflow_counts_only_on_request(as_array):
    a, b, zero = (as_array(np.full((2, 1, 1), x, np.float32)) for x in (2.0**-100, 2.0**-49, 0))
    assert Reference(a, b).error(zero) == Error(1, 0)
    assert Reference(a, b, allows_underflow=False).error(zero) == Error(1, 1 / U)


@pytest.mark.parametrize(
    ("result", "exact", "error"),
    [
        (np.float16([3, 5]), np.float32([3, 4]), 0.2),
        (np.complex64([3 + 1j, 4j]), np.complex128([3, 4j]), 0.2),
        (np.float64([1 + 2.0**-50]), np.float64([1]), 2.0**-50),
        (np.int32([2**30 + 1]), np.float64([2**30]), 2.0**-30),
        (np.float32([math.nan, 4]), np.float64([3, 4]), math.inf),
    ],
)
def test_the_relative_error_of_any_type(result, exact, error, as_array):
    assert relative_error(as_array(result), as_array(exact)) == pytest.approx(error, rel=1e-12, abs=0)


@pytest.mark.parametrize(("pace", "most_calls"), [(1e-3, 200), (1, 2)])
def test_timing_leaves_out_the_first_call_and_keeps_to_its_budget(pace, most_calls, monkeypatch):
    calls = []
    monkeypatch.setattr(timing, "time", SimpleNamespace(perf_counter=lambda: sum(calls)))
    assert timing.seconds(lambda: calls.append(pace if calls else 10), machine.CPU, 0.15) == pytest.approx(pace)
    assert 0.15 / pace <= len(calls) <= most_calls


def test_the_wall_clock_counts_the_last_wait_and_not_the_first(monkeypatch):
    spent, waits = [], iter([100, 6])
    monkeypatch.setattr(timing, "time", SimpleNamespace(perf_counter=lambda: sum(spent)))
    assert timing.wall_seconds(lambda: spent.append(1), lambda: spent.append(next(waits)), calls=3) == (3 + 6) / 3


@pytest.mark.parametrize(("pace", "timed_calls"), [(1e-3, 150), (1, 5)])
def test_a_sustained_time_fills_its_budget_after_a_few_calls(pace, timed_calls, monkeypatch):
    calls = []
    monkeypatch.setattr(timing, "time", SimpleNamespace(perf_counter=lambda: sum(calls)))
    seconds = timing.sustained_seconds(lambda: calls.append(pace if calls else 10), list, 0.15, fewest=5)
    assert (seconds, len(calls)) == (pytest.approx(pace), 1 + 5 + timed_calls)

"""Under `auto`, data that no scheme can take goes to FP64 early, and keeps the contract there."""

import numpy as np
import pytest

import ape
from ape.costs import device as costs
from ape.costs import host
from ape.costs import residues as residue_costs
from ape.dispatch.cache import CACHE
from tests.conformance.test_repair import check_in_place
from tests.support import data, doubles
from tests.support.contract import assert_contract
from tests.support.layouts import LAYOUTS, Framed
from tests.support.targets import CUBLAS, HOPPER, on, on_gpu_engines, streaming

both_doubles = pytest.mark.parametrize("dtype", [np.float64, np.complex128])


@pytest.fixture
def at_any_size(monkeypatch):
    """Small products are planned as large ones are."""
    monkeypatch.setattr(host, "emulation_pays", lambda *_: True)
    monkeypatch.setattr(residue_costs, "LEAST_WORTH_A_WAIT", 0)
    monkeypatch.setattr(costs, "is_worth_foreseeing", lambda *_: True)
    CACHE.forget()
    yield
    CACHE.forget()


def opposed(m, n, k, exponent):
    scales = np.random.default_rng(0).choice([2.0**-exponent, 2.0**exponent], k)
    return data.floats(data.normal(m, k) * scales), data.floats(data.normal(k, n, seed=1) / scales[:, None])


def is_abandoned(explanation, entries):
    return (explanation.algo, explanation.repaired) == ("native", entries)


@on_gpu_engines
@both_doubles
@pytest.mark.ragged
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.usefixtures("at_any_size")
def test_a_sample_sends_doubles_to_fp64(target, dtype, layout):
    (a, b), c = doubles.draw("lognormal20", 270, 300, 150, dtype), doubles.draw("normal", 270, 1, 300, dtype)[0]
    left, right, out = (Framed(target, x, LAYOUTS[layout]) for x in (a, b, c))
    assert is_abandoned(target.call(ape.explain, left.view, right.view), c.size)
    target.call(ape.gemm_fp64, left.view, right.view, out.view, beta=-2, out=out.view)
    doubles.assert_contract(target.get(out.view), a, b, beta=-2, c=c)


@on_gpu_engines
@pytest.mark.usefixtures("at_any_size")
def test_the_bounds_do_so_where_the_sample_sees_too_few_failures(target):
    (a, b), c = doubles.draw("normal", 1024, 512, 64), doubles.draw("normal", 1024, 1, 512)[0]
    a[30::256, 0], b[0] = 1e30, 1e-30
    assert is_abandoned(target.explain(a, b), c.size)
    out = target.put(c)
    target.call(ape.gemm_fp64, target.put(a), target.put(b), out, out=out)
    doubles.assert_contract(target.get(out), a, b, beta=1, c=c)


@on_gpu_engines
@both_doubles
@pytest.mark.usefixtures("at_any_size")
def test_each_call_of_one_plan_goes_by_its_own_values(target, dtype):
    pairs = [
        doubles.draw(x, 70, 300, 90, dtype) for x in ("normal", "lognormal20", "lognormal20", "normal", "lognormal2")
    ]
    arrays = [[*map(target.put, pair)] for pair in pairs]
    results = [target.call(ape.matmul, *pair) for pair in arrays]
    for result, pair, on_the_gpu in zip(results, pairs, arrays, strict=True):
        doubles.assert_contract(target.get(result), *pair)
        target.xp.cuda.Device().synchronize()
        np.testing.assert_array_equal(target.get(target.call(ape.matmul, *on_the_gpu)), target.get(result))


@on_gpu_engines
@pytest.mark.usefixtures("at_any_size")
def test_an_abandoned_batch_and_an_abandoned_triangle(target):
    a, b = doubles.draw("lognormal20", 600, 270, 100)
    for result, rows in zip(target.run(ape.matmul, a.reshape(2, 300, 100), b), np.split(a, 2), strict=True):
        doubles.assert_contract(result, rows, b)
    doubles.assert_contract(target.run(ape.syrk, a), a, a.T)


@on(HOPPER)
@pytest.mark.ragged
@pytest.mark.parametrize("layout", ["row_major", "column_major", "strided"])
@pytest.mark.parametrize("shape", [(1301, 1203, 99), (67, 131, 9001)], ids=str)
class TestPacked:
    def test_with_no_fallback_wide_data_goes_to_fp64(self, target, shape, layout):
        explanation = check_in_place(target, "auto", *opposed(*shape, 30), layout)
        assert is_abandoned(explanation, shape[0] * shape[1])

    @pytest.mark.usefixtures("at_any_size")
    def test_a_few_zeros_at_the_peaks_abandon_nothing(self, target, shape, layout):
        a, b = data.operands("normal", *shape)
        assert check_in_place(target, "auto", np.exp(4 * a), b.clip(0), layout).algo == "fp32f"

    @pytest.mark.usefixtures("at_any_size", "second_pass")
    def test_no_fallback_is_tried_on_data_beyond_its_range(self, target, shape, layout):
        explanation = check_in_place(target, "auto", *opposed(*shape, 100), layout)
        assert is_abandoned(explanation, shape[0] * shape[1])


@on(CUBLAS, HOPPER)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_repair_reads_operands_of_any_strides(target, layout):
    a, b = opposed(150, 270, 333, 100)
    left, right = (Framed(target, x, LAYOUTS[layout]).view for x in (a, b))
    assert_contract(target.get(target.call(ape.matmul, left, right)), a, b)
    assert_contract(target.run(ape.syrk, b.T), b.T, b)


@on(*(x for tiling in ((1, 1), (3, 1), (2, 2)) for x in streaming(cluster_size=tiling[0], planes=tiling[1])))
@pytest.mark.ragged
@pytest.mark.parametrize("layout", ["row_major", "column_major"])
@pytest.mark.parametrize("n", [13, 120])
def test_a_streamed_tile_that_starts_badly_is_all_redone(target, layout, n):
    """The later values are so large that every entry would have passed in the end."""
    a, b = data.operands("normal", 260, n, 6001)
    a[:128, :256], b[:256] = opposed(128, n, 256, 30)
    a[:128, :256] *= np.float32(2.0**-120 if target.override.kernel == "streamed" else 2.0**-50)
    b[:256] *= np.float32(2.0**-30)
    assert 128 * n <= check_in_place(target, "auto", a, b, layout).repaired <= 260 * n
    a[5:200, 7] = np.inf
    with np.errstate(invalid="ignore"):
        check_in_place(target, "auto", a, b, layout)

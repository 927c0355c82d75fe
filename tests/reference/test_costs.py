"""What the `numpy` engine costs, in repairs and in bytes. benchmarks/host.py has the times.

On a named engine `auto` emulates, so `native` stands for what a plain call runs on a CPU.
"""

import sys
import tracemalloc

import numpy as np
import pytest

import ape
from ape.formats import BFLOAT16
from tests.support import data
from tests.support.contract import assert_contract, assert_same_bits
from tests.support.convolution import Layer, channels_last
from tests.support.targets import NUMPY, under

BATCH = 5000


def traced(function, *arguments, **options):
    """The result of a call, the bytes of the arrays that stay held with it, and the most that anything held."""
    function(*arguments, engine="numpy", **options)  # so that the plan is cached
    tracemalloc.start()
    try:
        result = function(*arguments, engine="numpy", **options)
        _, peak = tracemalloc.get_traced_memory()
        arrays = [x.size for x in tracemalloc.take_snapshot().traces if x.domain == np.lib.tracemalloc_domain]
        return result, sum(arrays), peak
    finally:
        tracemalloc.stop()


def batch_with(value, shape=(BATCH, 4, 4)):
    """Operands with this value once in each matrix of `a`, in a row that varies."""
    count, m, k = shape
    a, b = data.normal(*shape), data.normal(count, k, 4)
    a[np.arange(count), np.arange(count) % m, 0] = value
    return a, b


@under("native", "fp32f")
@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.complex64])
@pytest.mark.parametrize("side", ["a", "b"])
def test_a_nan_needs_no_repair(algo, dtype, side):
    a, b = (x.astype(dtype) for x in batch_with(np.nan))
    if dtype is np.complex64:
        a.real, a.imag, b.imag = 1, a.real.copy(), 1
    a, b = (a, b) if side == "a" else (b.mT, a.mT)
    result = ape.matmul(a, b, algo=algo, engine="numpy")
    assert np.count_nonzero(np.isnan(result)) == 4 * BATCH
    assert NUMPY.explain(a, b, algo=algo).repaired == 0


@under("native", "fp32f", "fp32b")
def test_infinities_beside_nans(algo):
    a, b = batch_with(np.inf)
    a[::2, :, 1] = np.nan
    b[1::4, 0, 0] = 0  # which makes a NaN that no operand holds
    result = ape.matmul(a, b, algo=algo, engine="numpy")
    assert_contract(result, a, b, algo=algo)
    assert NUMPY.explain(a, b, algo=algo).repaired == (4 * BATCH // 2 if algo == "native" else 0)


@pytest.mark.parametrize("batches", [((40, 60), (40, 60)), ((40, 1), (60,)), ((), (40, 60)), ((40, 60), ())], ids=str)
@pytest.mark.parametrize("share", [0.001, 0.3])
def test_scattered_overflows_are_repaired_in_any_broadcast(batches, share):
    rng = np.random.default_rng(0)
    a, b = data.normal(*batches[0], 5, 3), data.normal(*batches[1], 3, 7)
    for x in (a[..., 0], b[..., 0, :]):
        x[rng.random(x.shape) < share**0.5] = 2.0**70
        x.flat[-1] = 2.0**70
    result = ape.matmul(a, b, alpha=2.0**-60, algo="native", engine="numpy")
    assert np.isfinite(result).all()
    assert_contract(result, a, b, alpha=2.0**-60, algo="native")
    assert NUMPY.explain(a, b, algo="native").repaired == np.count_nonzero(result > 2.0**79)


def test_alpha_repairs_an_underflow_but_no_row_or_column_of_zeros():
    a, b = np.full((2, BATCH, 4, 4), 2.0**-80, np.float32)
    a[:, 0], b[..., :2] = 0, 0
    result = ape.matmul(a, b, alpha=2.0**100, algo="native", engine="numpy")
    assert_contract(result, a, b, alpha=2.0**100)
    assert NUMPY.explain(a, b, alpha=2.0**100, algo="native").repaired == 3 * 2 * BATCH


@under("native", "fp32f")
def test_a_long_sum_keeps_an_infinity_in_its_last_short_chunk(algo):
    a, b = data.operands("uniform", 2, 1, (1 << 20) + 77)
    a[0, -1] = np.inf
    result = ape.matmul(a, b, algo=algo, engine="numpy")
    assert_contract(result, a, b, algo=algo)


@under("auto", "int16")
@pytest.mark.parametrize("dtype", [np.int8, np.int64])
def test_a_long_sum_of_integers_is_exact(algo, dtype):
    a = np.random.default_rng(0).integers(np.iinfo(dtype).min, np.iinfo(dtype).max, (2, (1 << 18) + 77), dtype)
    result = ape.matmul(a, a.T, algo=algo, engine="numpy")
    np.testing.assert_array_equal(result, a @ a.T)


def test_short_rows_of_integers_make_no_python_numbers():
    a, b = np.random.default_rng(0).integers(-(2**62), 2**62, (2, BATCH, 4, 4))
    most, previous = 0, sys.getprofile()

    def count_objects(*_):
        nonlocal most
        most = max(most, sys.getallocatedblocks())

    ape.matmul(a, b, engine="numpy")
    before = sys.getallocatedblocks()
    sys.setprofile(count_objects)
    try:
        result = ape.matmul(a, b, engine="numpy")
    finally:
        sys.setprofile(previous)
    assert 0 < most < before + BATCH
    np.testing.assert_array_equal(result, a @ b)


@pytest.mark.parametrize(("dtype", "algo"), [("f2", "native"), ("f4", "fp32b"), ("c8", "fp32f"), ("i4", "auto")])
def test_a_matrix_that_the_batch_repeats_is_not_copied_for_each_product(dtype, algo):
    a, b = (np.rint(x).astype(dtype) for x in (data.normal(128, 128), data.normal(200, 128, 1)))
    result, _, peak = traced(ape.matmul, a, b, algo=algo)
    assert peak < len(b) * a.nbytes
    np.testing.assert_array_equal(result, a @ b)


@under("native", "fp32f")
@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.complex64])
@pytest.mark.parametrize("shape", [(BATCH, 4, 4), (40, 3, 3000), (1, 2, 200_000)], ids=str)
@pytest.mark.parametrize("limit", [None, 120 << 20])
def test_a_repair_keeps_the_stated_workspace(algo, dtype, shape, limit):
    a, b = (x.astype(dtype) for x in batch_with(np.inf, shape))
    b[::2, 0, 1:] = np.inf
    b[:, :3, 0] = 0, 2**15, 2**-20  # the last is lost, which leaves the NaN from the first in doubt
    ape.set_workspace_limit(limit)
    result, _, peak = traced(ape.matmul, a, b, algo=algo)
    explanation = NUMPY.explain(a, b, algo=algo)
    assert explanation.repaired > 0
    assert peak - result.nbytes <= explanation.workspace + (1 << 16)  # NumPy's own buffers


@pytest.mark.parametrize("kind", ["normal", "special", "opposite_scales"])
@pytest.mark.parametrize(
    "layer",
    [
        Layer(2, 3, 2, (5, 150), (2, 70), stride=(1, 3), padding=(1, 9), dilation=(2, 1), groups=2),
        Layer(2, 3, 2, (150, 9), (70, 2), stride=(2, 5), padding=(9, 1), dilation=(2, 1), groups=2),
        Layer(1, 2, 1, (9, 400), (1, 33), stride=(4, 150), padding=(2, 170), dilation=(1, 3)),
    ],
    ids=["wide", "tall", "sparse"],
)
def test_long_filters_keep_the_contract(layer, kind):
    x, weight, bias = layer.operands(kind)
    whole = layer.run(NUMPY, x, weight, bias, "native")
    layer.check(whole, x, weight, bias)
    ape.set_workspace_limit(60_000)
    layer.check(layer.run(NUMPY, channels_last(x), weight, bias, "native"), x, weight, bias)


@pytest.mark.parametrize("limit", [None, 1 << 19])
def test_a_long_filter_copies_no_windows(limit):
    signal, taps = data.normal(60_000), data.normal(3000)
    ape.set_workspace_limit(limit)
    result, _, peak = traced(ape.conv2d, signal[None, None], taps[None, None, None], algo="native")
    assert peak - result.nbytes <= (limit or 16 * signal.nbytes)
    np.testing.assert_allclose(result.ravel(), np.correlate(signal.astype(float), taps.astype(float)), rtol=1e-6)


@under("native", "fp32f")
def test_padding_that_no_window_reads_takes_no_memory(algo):
    x, weight, far = data.normal(1, 2, 2), data.normal(1, 1, 2, 2), 1 << 20
    result, _, peak = traced(ape.conv2d, x, weight, stride=far, padding=far, algo=algo)
    assert peak < 1 << 16
    assert np.count_nonzero(result) == 1
    assert result[0, 1, 1] == pytest.approx(np.vdot(x, weight), rel=1e-5)


# What a prepared matrix holds, as a multiple of its own size.
HELD = {
    np.dtype(np.float32): {"native": 1, "auto": 2, "fp32f": 2, "fp32b": 2.5, "fp32t": 3, "fp16x2": 2, "tf32": 2},
    np.dtype(np.float16): {"native": 1, "auto": 2, "fp32f": 2, "fp32b": 3, "fp32t": 3, "tf32": 3},
    BFLOAT16: {"native": 1, "auto": 2, "fp32f": 2, "fp32b": 2, "fp32t": 3, "tf32": 3},
    **{np.dtype(name): {"auto": 2, "int16": 2} for name in ("i1", "u1", "i2", "u4", "i8")},
}


@pytest.mark.parametrize(("dtype", "algo"), [(dtype, algo) for dtype in HELD for algo in HELD[dtype]], ids=str)
def test_what_a_prepared_matrix_holds(dtype, algo):
    k, n = 1024, 500
    if dtype.kind in "iu":
        b = np.random.default_rng(0).integers(np.iinfo(dtype).min, np.iinfo(dtype).max, (k, n), dtype)
    else:
        b = data.normal(k, n).astype(dtype)
    prepared, held, peak = traced(ape.prepare, b, algo=algo)
    assert 0 <= held - HELD[dtype][algo] * b.nbytes <= 80 * n
    assert peak <= held + 1.2 * b.nbytes
    if algo != "native":  # whose bits follow the strides
        assert_same_bits(NUMPY.call(ape.matmul, b.T[:3], prepared), NUMPY.call(ape.matmul, b.T[:3], b, algo=algo))

"""Every kernel and tile of the GPU engines, on shapes chosen to reach it."""

import numpy as np
import pytest

import ape
from ape.algos import SCHEMES
from ape.cuda.engines.hopper import packed_tiles
from ape.cuda.runtime import device
from tests.support import data, problems
from tests.support.contract import exact
from tests.support.paths import check, check_unframed, with_failures
from tests.support.targets import (
    CUBLAS,
    HOPPER,
    NUMPY,
    STREAMED,
    on,
    on_every_kernel,
    on_gpu_engines,
    on_gpu_kernels,
    under,
)

every_tile = pytest.mark.parametrize(
    ("algo", "tile"),
    [
        pytest.param(scheme.name, tile, id=f"{scheme.name}-{tile.rows}x{tile.columns}")
        for scheme in SCHEMES
        for tile in packed_tiles.tiles_for(scheme)
    ],
)


@every_tile
def test_some_ragged_shape_reaches_each_tile(algo, tile):
    m, n, _ = problems.ragged_shape_for(tile, algo, problems.H100)
    assert max(m, n) < 3000


@on(HOPPER)
@every_tile
@pytest.mark.parametrize(("inputs", "output"), [("column_major", "padded_columns"), ("offset_by_one", "strided")])
def test_each_tile_with_views(target, algo, tile, inputs, output):
    check(target, algo, *with_failures(*problems.ragged_shape_for(tile, algo, device.card(0))), inputs, output)


@on_every_kernel
@under("fp32f", "fp32b", "fp32t")
@pytest.mark.parametrize("layout", ["row_major", "column_major", "strided"])
def test_k_cut_into_slices(target, algo, layout):
    shape = (67, 35, 20011 if target.on_gpu else 1001)
    if target is HOPPER:
        assert "finish" in problems.kernel_names(problems.schedule(*shape, algo, device.card(0)))
    check(target, algo, *with_failures(*shape), layout, layout)


@on_every_kernel
@pytest.mark.parametrize("layout", ["row_major", "column_major"])
@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 1, 70001), (70001, 3, 5), (2, 70001, 1), (1, 513, 2049)], ids=str)
def test_thin_products(target, layout, shape):
    check(target, "auto", *data.operands("normal", *shape), layout, layout)


@on_gpu_kernels
@pytest.mark.parametrize(("n", "trans_a", "trans_b"), [(4096, 0, 0), (4096, 1, 1), (4097, 0, 1), (4097, 1, 0)])
def test_large_squares(target, n, trans_a, trans_b):
    a, b = data.normal(2, n, n)
    result = target.gemm(a, b, trans_a=trans_a, trans_b=trans_b)
    a, b = a.T if trans_a else a, b.T if trans_b else b
    sample = np.s_[n - 1 :: -61]  # meets every tile, at a different place in each
    expected = exact(a[sample], b)
    assert np.abs(result[sample] - expected).max() < (3e-5 if target is CUBLAS else 1e-5) * expected.std()
    # A wrong entry anywhere shows in the sum of its row.
    np.testing.assert_allclose(result.sum(axis=1, dtype=np.float64), a @ b.sum(axis=1, dtype=np.float64), atol=0.2)


@on_gpu_engines
@under("auto", "fp32b")
def test_blocks_that_share_a_strip_agree_on_its_scale(target, algo):
    """A race between the blocks of a cluster shows in a few strips of a few runs, and only when the chip is busy."""
    xp = target.xp
    rng = xp.random.default_rng(0)
    a, b = (rng.standard_normal((6000, 4100), dtype="float32") for _ in range(2))
    expected = target.call(ape.gemm_fp32, xp.ascontiguousarray(a.T), xp.ascontiguousarray(b.T).T, algo=algo)
    for _ in range(30):
        assert bool((target.call(ape.gemm_fp32, a.T, b, algo=algo) == expected).all())


@pytest.mark.parametrize(
    ("target", "algo", "side"),
    [
        pytest.param(target, algo, side, marks=target.marks, id=f"{target}-{algo}-{side}")
        for target, algo, side in [
            (HOPPER, "auto", 46500),
            (STREAMED, "auto", 46500),
            (CUBLAS, "auto", 46500),
            (NUMPY, "auto", 465),
        ]
    ],
)
def test_a_huge_result_is_right_to_its_last_entry(target, algo, side):
    """46500 squared is over 2**31. Small integers make every product exact, so the device can do the checking."""
    xp, rng = target.xp, np.random.default_rng(0)
    a, b = (data.floats(rng.integers(1, 1000, shape)) for shape in ((side, 2), (2, side)))
    a[-2, 0] = np.inf
    a, b = target.put(a), target.put(b)
    out = xp.zeros((side, side), np.float32)
    target.call(ape.matmul, a, b, algo=algo, out=out)
    parts = [np.s_[start : start + 4096] for start in range(0, side, 4096)]
    wrong = [int((out[part] != a[part, :1] * b[0] + a[part, 1:] * b[1]).any()) for part in parts]
    del out
    if target.on_gpu:
        xp.get_default_memory_pool().free_all_blocks()
    assert wrong == [0] * len(parts)


@pytest.mark.ragged
class TestRagged:
    @on(HOPPER)
    @every_tile
    def test_each_tile(self, target, algo, tile):
        check_unframed(target, algo, *with_failures(*problems.ragged_shape_for(tile, algo, device.card(0))))

    @on(HOPPER)
    def test_slices(self, target):
        check_unframed(target, "auto", *with_failures(67, 35, 9001))

    @on(HOPPER)
    @pytest.mark.parametrize("kind", ["lognormal8", "hidden_failures"])
    @pytest.mark.usefixtures("second_pass")
    def test_second_pass(self, target, kind):
        check_unframed(target, "auto", *data.operands(kind, 2309, 2299, 251))

    @on(CUBLAS)
    @under("fp32f", "fp32b", "fp32t")
    def test_around_cublas(self, target, algo):
        check_unframed(target, algo, *map(np.asfortranarray, with_failures(131, 77, 403)))

    @on(CUBLAS)
    def test_copies(self, target):
        check(target, "native", *data.operands("normal", 131, 77, 35), "strided", "reversed")
        c = target.put(np.ones(131 * 77))
        ape.apeGemmFP64(ape.APEHandler(), "N", "N", 131, 77, 0, 1, c, 131, c, 1, 3, c, 131)
        np.testing.assert_array_equal(target.get(c), 3)

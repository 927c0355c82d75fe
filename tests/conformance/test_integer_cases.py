"""Integer inputs that have broken other libraries, and every path of the integer kernels."""

import numpy as np
import pytest

import ape
from ape.algos import IntegerScheme
from ape.cuda.engines.hopper import packed_tiles
from ape.cuda.runtime import device
from tests.support.errors import refused
from tests.support.integers import assert_identical, draw
from tests.support.paths import unpooled
from tests.support.problems import problem
from tests.support.targets import HOPPER, on, on_every_engine, on_gpu_engines, under


def through_doubles(a, b):
    return (a.astype("f8") @ b.astype("f8")).astype("i8")


@on_every_engine
@under("auto", "int16")
def test_all_of_int16(target, algo):
    every, factors = np.arange(-32768, 32768).astype("i2")[:, None], np.int16([[-32768, -129, 255, 32767]])
    expected = every.astype("i8") @ factors
    assert_identical(target.run(ape.gemm_int16, every, factors, algo=algo), expected)
    assert_identical(target.run(ape.gemm_int16, factors.T, every.T, algo=algo), expected.T)
    square = np.random.default_rng(0).permutation(every).reshape(256, 256)  # each row now needs both pieces
    assert_identical(target.run(ape.gemm_int16, square, square, algo=algo), through_doubles(square, square))


@on_every_engine
@under("auto", "int16")
@pytest.mark.parametrize(("x", "y"), [(-32768, -32768), (-1, -1), (32767, -32513), (32767, 32767)])
def test_long_sums(target, algo, x, y):
    a, b = np.full((3, 140000), x, "i2"), np.full((140000, 2), y, "i2")
    a[1, 0], b[0, 1] = ~x, ~y  # so that a scan cannot take a whole row for its offset
    result = target.run(ape.gemm_int16, a, b, algo=algo)
    assert result[0, 0] == 140000 * x * y
    assert_identical(result, through_doubles(a, b))


@on_gpu_engines
@pytest.mark.parametrize("dtype", ["i1", "i2", "i8"])
def test_long_sums_of_a_result_that_fills_the_chip(target, dtype):
    """Nothing but the accumulator's range calls for slices here, and every digit is -128."""
    xp, k, limits = target.xp, 140000 // np.dtype(dtype).itemsize, np.iinfo(dtype)
    a = xp.full((2048, k), limits.min, dtype)
    a[:, 0] = limits.max
    expected = np.uint64(((k - 1) * limits.min**2 + limits.max**2) % 2**64).astype("i8")
    assert bool((target.call(ape.matmul, a, a.T, out_dtype="i8") == expected).all())


@on_every_engine
@pytest.mark.parametrize(("m", "k", "n"), [(1, 1, 1), (3, 11, 5), (16, 24, 17), (17, 33, 65539), (17, 65539, 33)])
def test_awkward_shapes(target, m, k, n):
    a, b = draw("i2", m, k), draw("i2", k, n)
    expected = through_doubles(a, b)
    assert_identical(target.run(ape.gemm_int16, a, b), expected)
    assert_identical(target.run(ape.matmul, a, b), expected.astype("i2"))


@on_every_engine
def test_a_wider_result(target):
    a, b = np.int8([[100, 100]]), np.int8([[90], [80]])
    assert_identical(target.run(ape.matmul, a, b, out_dtype=np.int32), np.int32([[17000]]))
    assert_identical(target.run(ape.matmul, a, b), a @ b)


@on_every_engine
@pytest.mark.parametrize(("sign", "edge"), [(1, 2**31 - 1), (-1, -(2**31))])
def test_overflow_begins_exactly_at_the_edge(target, sign, edge):
    a, b, c = draw("i2", 300, 40, low=-9, high=9), draw("i2", 40, 270, low=-9, high=9), np.zeros((300, 270), "i8")
    c[-1, -1] = edge - through_doubles(a, b)[-1, -1]
    assert target.run(ape.gemm_int16, a, b, c, out_dtype="i4")[-1, -1] == edge
    c[-1, -1] += sign
    with refused(OverflowError, "int32"):
        target.run(ape.gemm_int16, a, b, c, out_dtype="i4")
    assert target.run(ape.gemm_int16, a, b, c, out_dtype="i4", algo="int16")[-1, -1] == ~edge


@on_every_engine
def test_strict_int64_tells_cancellation_from_wrapping(target):
    a = np.int64([[2**62, 2**62, 3]])
    assert target.run(ape.matmul, a, np.int64([[2**62], [-(2**62)], [5]]), algo="auto_strict") == 15
    with refused(OverflowError, "int64"):  # 2**128 + 15 looks like 15 in 64 bits, and in 128
        target.run(ape.matmul, np.int64([[2**62] * 16 + [3]]), np.int64([[2**62]] * 16 + [[5]]), algo="auto_strict")


@on_every_engine
@pytest.mark.parametrize(
    ("dtype", "spans", "algo", "products"),
    [
        ("i2", [(-128, 127), (-128, 127)], "auto", 1),
        ("i2", [(0, 255), (30000, 30200)], "auto_strict", 1),
        ("i2", [(-128, 128), (-128, 127)], "auto", 2),
        ("i2", [(None, None)] * 2, "auto", 4),
        ("i2", [(0, 1), (0, 1)], "int16", 4),
        ("i4", [(None, None)] * 2, "auto", 10),
        ("i8", [(None, None)] * 2, "auto", 36),
        ("i8", [(-1000, 1000), (-5, 5)], "auto", 2),
    ],
    ids=str,
)
def test_the_scan_drops_products(target, dtype, spans, algo, products):
    a, b = (draw(dtype, 90, 90, low=low, high=high) for low, high in spans)
    explanation = target.explain(a, b, algo=algo)
    assert (explanation.algo, explanation.products) == ("int16", products)


@on_every_engine
def test_one_wide_value_in_the_last_corner_is_seen(target):
    a, b = draw("i2", 300, 5001, low=-100, high=100), draw("i2", 5001, 270, low=-100, high=100)
    a[-1, -1], b[-1, -1] = 32767, -32768
    assert_identical(target.run(ape.gemm_int16, a, b), through_doubles(a, b))


@on(HOPPER)
@pytest.mark.ragged
@pytest.mark.parametrize("tile", packed_tiles.TILES, ids=lambda tile: f"{tile.rows}x{tile.columns}")
def test_each_tile(target, tile):
    def tile_for(side):
        return packed_tiles.choose(problem(side, side + 34, 203), IntegerScheme((2, 2), 8), device.card(0)).tile

    side = next(side for side in range(259, 8192, 64) if tile_for(side) == tile)
    a, b = draw("i2", side, 203), draw("i2", 203, side + 34)
    expected = through_doubles(a, b)
    with unpooled(target):
        assert_identical(target.run(ape.gemm_int16, a, b), expected)
        assert_identical(target.run(ape.gemm_int16, a, b, algo="int16", out_dtype="i4"), expected.astype("i4"))


@on_gpu_engines
@pytest.mark.ragged
@pytest.mark.parametrize("dtype", ["u1", "i4", "u8"])
def test_each_width_in_allocations_of_their_own(target, dtype):
    a, b = draw(dtype, 35, 3001), draw(dtype, 3001, 67)
    with unpooled(target):
        assert_identical(target.run(ape.matmul, a, b), a @ b)


@on_gpu_engines
@pytest.mark.parametrize("transposed", [False, True])
def test_a_large_product_again_and_again(target, transposed):
    xp = target.xp
    a, b = (target.put(draw("i2", 4100, 4100, seed=seed)) for seed in (0, 1))
    a, b = (a.T, b) if transposed else (a, b.T)
    expected = (a.astype("f8") @ b.astype("f8")).astype("i8")
    for _ in range(10):
        assert bool(xp.array_equal(target.call(ape.gemm_int16, a, b), expected))

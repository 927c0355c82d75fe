"""The plain FP64 sums that stand in for cuBLAS when |alpha| > 1, and for large batches of tiny matrices."""

from dataclasses import replace

import numpy as np
import pytest

import ape
from ape.arrays import ceil_div
from ape.cuda.lower.product import dots
from tests.support import data, problems
from tests.support.contract import assert_contract, assert_same_bits, exact
from tests.support.layouts import LAYOUTS, Framed
from tests.support.paths import unpooled
from tests.support.targets import DEFAULT, VENDOR, on

SHAPES = [(1, 1, 1), (1, 2, 70), (1, 1, 300_001), (4, 4, 4), (5, 7, 1031), (3, 2, 100_003), (301, 130, 9)]


def test_these_shapes_reach_every_way_to_share_a_sum():
    ways = set()
    for m, n, k in SHAPES:
        first, *adding = dots.draft(replace(problems.problem(m, n, k), amplifies=True), problems.H100).program().steps
        side = dict(first.kernel.defines)["SIDE"]
        assert first.grid[0] * first.threads >= ceil_div(m, side) * ceil_div(n, side) * first.args.lanes
        ways.add((side, (first.args.lanes > 1) + (first.args.lanes > 32) + len(adding)))
    assert ways == {(1, 0), (1, 1), (1, 3), (4, 0), (4, 2), (4, 3)}


@on(VENDOR)
@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("kind", ["normal", "subnormal_results", "special", "opposite_scales"])
def test_the_contract_holds_with_the_same_bits_in_every_layout(target, shape, kind):
    (a, b), c = data.operands(kind, *shape), data.normal(*shape[:2]) * 2**-60
    options, results = {"alpha": -1.5 * 2.0**80, "beta": 3}, []
    for layout in ("row_major", "column_major", "strided", "reversed"):
        *inputs, out = (Framed(target, x, LAYOUTS[layout]) for x in (a, b, c))
        target.call(ape.gemm_fp32, *(x.view for x in inputs), out.view, out=out.view, **options)
        results.append(out.read())
        assert_same_bits(results[-1], results[0])
    assert_contract(results[0], a, b, c, **options)
    assert "plain FP64" in target.explain(a, b, alpha=2).reason


@on(VENDOR)
@pytest.mark.parametrize("k", [3, 70_001])
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_a_narrow_operand_and_an_epilogue(target, dtype, k):
    rng = np.random.default_rng(0)
    a, b, bias = (rng.integers(-3, 4, shape) for shape in ((5, k), (k, 3), (3,)))
    result = target.run(ape.matmul, a.astype(dtype), data.floats(b), alpha=2, bias=data.floats(bias), activation="relu")
    np.testing.assert_array_equal(result, np.maximum(2 * exact(a, b) + bias, 0))


@on(DEFAULT)
@pytest.mark.parametrize("shape", [(20_000, 4, 4, 4), (1, 1, 1, 2**22)], ids=str)
def test_auto_takes_them_for_tiny_batches_and_dot_products(target, shape):
    count, m, n, k = shape
    a, b = data.normal(count, m, k), data.normal(count, k, n, seed=1)
    assert "plain FP64" in target.explain(a, b, alpha=2).reason
    assert_contract(target.run(ape.matmul, a, b, alpha=2), a, b, alpha=2)


@pytest.mark.parametrize(
    ("count", "shape", "algo", "is_taken"),
    [
        (20_000, (4, 4, 4), "auto", True),
        (20_000, (3, 100, 2), "auto", True),
        (20_000, (4, 4, 4), "native", False),
        (1000, (4, 4, 4), "auto", False),
        (20_000, (32, 32, 32), "auto", False),
        (20_000, (4, 2, 400), "auto", False),
        (20_000, (1, 4, 4), "auto", False),
    ],
    ids=str,
)
def test_with_any_alpha_they_take_only_the_batches_that_cublas_mostly_pads(count, shape, algo, is_taken):
    m, n, k = shape
    a, b, out = (problems.dense(count, *sides) for sides in ((m, k), (k, n), (m, n)))
    assert dots.takes(replace(problems.problem(m, n, k, algo), a=a, b=b, out=out), problems.H100) == is_taken


@on(DEFAULT)
@pytest.mark.parametrize("alpha", [1, 2.0**-30])
@pytest.mark.parametrize("kind", ["normal", "subnormal_results", "special", "opposite_scales"])
def test_a_large_batch_of_tiny_matrices_keeps_the_contract(target, kind, alpha):
    a, b = data.operands(kind, 30_011 * 3, 5, 4)
    a, b = a.reshape(-1, 3, 4), np.tile(b, (30_011, 1, 1))
    assert "plain FP64" in target.explain(a, b, alpha=alpha).reason
    assert_contract(target.run(ape.matmul, a, b, alpha=alpha), a, b, alpha=alpha)


@pytest.mark.ragged
@on(VENDOR)
@pytest.mark.parametrize("shape", [(1, 1, 70_001), (5, 7, 1031), (3, 2, 100_003)], ids=str)
def test_ragged(target, shape):
    a, b = data.operands("normal", *shape)
    with unpooled(target):
        assert_contract(target.gemm(a, b, alpha=2), a, b, alpha=2)

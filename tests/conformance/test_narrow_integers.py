"""int8 products, and integer results that round and saturate."""

import itertools

import numpy as np
import pytest

import ape
from tests.support import data, narrow
from tests.support.errors import refused
from tests.support.integers import assert_identical
from tests.support.layouts import LAYOUTS
from tests.support.narrow import (
    ACTIVATIONS,
    ALIGNED,
    FP32,
    INT8,
    INT32,
    OPS,
    RAGGED,
    cases,
    check,
    check_views,
    operands,
)
from tests.support.paths import unpooled
from tests.support.targets import CUBLAS, DEFAULT, HOPPER, NUMPY, on, on_every_engine, on_gpu_engines

everywhere = on(NUMPY, CUBLAS, HOPPER, DEFAULT)


def product(a, b):
    return (a.astype(np.float64) @ b.astype(np.float64)).astype(np.int64)


def quantising(shape, activation="gelu", backward=False):
    """An epilogue under which some int8 results saturate, and most do not."""
    m, n, k = shape
    options = narrow.epilogue(*shape, activation, backward=backward)
    return options | {"alpha": 0.007 * options["alpha"], "residual": narrow.draw(INT8, m, n, seed=k) // 2}


@everywhere
@cases("output", LAYOUTS)
def test_int8_to_int32(target, output):
    for shape, inputs in zip((RAGGED, ALIGNED, (259, 262, 131), (1, 3, 1)), OPS.values(), strict=True):
        check_views(target, *operands(INT8, INT8, shape), inputs, output, out_dtype=INT32)


@on(HOPPER)
@cases("output", ["row_major", "column_major", "padded"])
def test_int8_to_int32_in_more_tiles_than_the_card_holds(target, output):
    a, b = operands(INT8, INT8, (2177, 2306, 35))
    out = narrow.framed(target, np.zeros((2177, 2306), INT32), output)
    target.call(ape.matmul, target.put(a), target.put(b), out=out.view, out_dtype=INT32)
    assert_identical(out.read(), (a.astype(FP32) @ b.astype(FP32)).astype(INT32))


@everywhere
@cases(("left", "right"), [("int8", "int8"), ("uint8", "int8"), ("uint8", "uint8")])
def test_bytes_to_int32_in_batches_and_over_a_long_k(target, left, right):
    for first, second in [((3, 67, 40), (3, 40, 35)), ((35, 9001), (9001, 19))]:
        a, b = narrow.draw(left, *first), narrow.draw(right, *second)
        assert_identical(narrow.matmul(target, a, b, out_dtype=INT32), product(a, b).astype(INT32))


@everywhere
def test_past_int32_a_sum_wraps_alone_and_is_exact_in_an_epilogue(target):
    a, b = np.full((2, 140_000), -128, INT8), np.full((140_000, 3), -128, INT8)
    assert_identical(narrow.matmul(target, a, b, out_dtype=INT32), product(a, b).astype(INT32))
    assert (narrow.matmul(target, a, b, out_dtype=INT32, alpha=0.5) == 140_000 << 13).all()
    assert (narrow.matmul(target, a, b, out_dtype=INT32, activation="relu") == 2**31 - 1).all()


@everywhere
@cases("result", [INT8, INT32])
def test_a_whole_alpha_alone_wraps(target, result):
    a, b = operands(INT8, INT8)
    for alpha in (1, -3, 2.0, 100_001):
        expected = (int(alpha) * product(a, b)).astype(result)
        assert_identical(narrow.matmul(target, a, b, alpha=alpha, out_dtype=result), expected)


@everywhere
@cases("result", [INT8, INT32])
@cases("op", OPS)
def test_every_epilogue(target, result, op):
    layouts = itertools.cycle(LAYOUTS)
    for activation, backward in itertools.product(ACTIVATIONS, (False, True)):
        options = quantising(RAGGED, activation, backward)
        check_views(target, *operands(INT8, INT8), OPS[op], next(layouts), next(layouts), out_dtype=result, **options)


@everywhere
def test_ties_go_to_even_and_the_ends_saturate(target):
    a, b = np.array([[1], [3], [5], [-1], [-3], [-5], [127], [-128]], INT8), np.array([[1, 3]], INT8)
    expected = [[0, 2, 2, 0, -2, -2, 64, -64], [2, 4, 8, -2, -4, -8, 127, -128]]
    assert_identical(narrow.matmul(target, a, b, alpha=0.5), np.array(expected, INT8).T)


@everywhere
@cases("result", ["int8", "uint8", "int16", "uint16", "int32", "uint32"])
def test_nan_gives_zero_and_infinities_saturate(target, result):
    a, b, limits = np.ones((1, 1), INT8), np.ones((1, 5), INT8), np.iinfo(result)
    values = narrow.matmul(target, a, b, bias=data.floats([np.nan, np.inf, -np.inf, 1e30, -1e30]), out_dtype=result)
    assert_identical(values, np.array([[0, limits.max, limits.min, limits.max, limits.min]], result))


@everywhere
def test_the_epilogue_is_computed_in_float64(target):
    a, b = operands(INT8, INT8)
    bias = narrow.draw(INT32, RAGGED[1]) // 2
    assert_identical(narrow.matmul(target, a, b, bias=bias, out_dtype=INT32), (product(a, b) + bias).astype(INT32))
    check(target, a, b, alpha=1000.1, out_dtype=INT32)


@on_every_engine
@cases(
    ("left", "right", "result"), [("int16", "int16", "int32"), ("uint8", "int8", "int16"), ("uint8", "uint8", "uint8")]
)
def test_other_types(target, left, right, result):
    a, b = operands(left, right)
    alpha = 1.5 * np.iinfo(result).max / np.abs(product(a, b)).max()
    check(target, a, b, out_dtype=result, **quantising(RAGGED, "relu") | {"alpha": float(alpha)})


@on_every_engine
def test_long_empty_and_batched_products(target):
    for shape in ((35, 19, 9001), (35, 19, 0)):
        check(target, *operands(INT8, INT8, shape), **quantising(shape))
    check(target, *operands(INT8, INT8), **quantising(RAGGED) | {"alpha": 0})
    a, b = narrow.draw(INT8, 3, 17, 40), narrow.draw(INT8, 3, 40, 24)
    check(target, a, b, **quantising((17, 24, 40)) | {"bias": 20 * data.normal(3, 1, 24)})


@on_every_engine
@cases("in_panels", [False, True])
def test_in_place(target, in_panels):
    shape = (701, 603, 200) if target.on_gpu else (111, 93, 20)
    (a, b), options = operands(INT8, INT8, shape), quantising(shape, "relu")
    if in_panels:
        ape.set_workspace_limit(100 << 20)  # under which cuBLAS gets little scratch
        ape.set_workspace_limit(narrow.explain(target, a, b, **options).workspace // 2)
        assert "panels" in narrow.explain(target, a, b, **options).reason
    out, moved = narrow.framed(target, options["residual"], "padded"), narrow.Carrier(target).put_all(options)
    target.call(ape.matmul, target.put(a), target.put(b), out=out.view, **moved | {"residual": out.view})
    narrow.assert_right(out.read(), a, b, **options)


@on_every_engine
def test_a_prepared_operand_and_host_arrays(target):
    (a, b), options = operands(INT8, INT8), quantising(RAGGED)
    prepared = target.call(ape.prepare, target.put(b))
    narrow.assert_right(narrow.matmul(target, a, prepared, **options), a, b, **options)
    narrow.assert_right(narrow.matmul(target, a, prepared, out_dtype=INT32), a, b, out_dtype=INT32)
    narrow.assert_right(target.call(ape.matmul, a, b, **options), a, b, **options)


@cases(
    ("left", "right", "result"), [("int32", "int8", "int32"), ("int8", "int64", "int32"), ("int16", "int16", "int64")]
)
@cases("options", [{"alpha": 0.5}, {"activation": "relu"}])
def test_wide_integers_take_no_epilogue(left, right, result, options):
    out = np.zeros((4, 5), result)
    with refused(TypeError, "int|bytes"):
        NUMPY.call(ape.matmul, *operands(left, right, (4, 5, 6)), out=out, **options)
    assert not out.any()


@pytest.mark.ragged
@on_gpu_engines
def test_ragged(target):
    with unpooled(target):
        for shape in (RAGGED, (259, 262, 131)):
            check(target, *operands(INT8, INT8, shape), out_dtype=INT32)
            check(target, *operands(INT8, INT8, shape), **quantising(shape, backward=True))

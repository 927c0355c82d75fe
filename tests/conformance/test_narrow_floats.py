"""float16, bfloat16, their products with float32, and the schemes that trade accuracy for speed."""

import numpy as np
import pytest

import ape
from tests.support import data, narrow
from tests.support.contract import assert_same_bits, exact, frobenius_error
from tests.support.kits import TORCH_CPU, TORCH_CUDA, using
from tests.support.narrow import ALIGNED, BF16, FP16, FP32, OPS, RAGGED, Carrier, cases, check, check_views, operands
from tests.support.paths import unpooled
from tests.support.targets import CUBLAS, DEFAULT, HOPPER, NUMPY, on, on_every_engine, on_gpu_engines, under

SAME = [(FP16, FP16), (BF16, BF16)]
MIXED = [(FP16, FP32), (FP32, FP16), (BF16, FP32), (FP32, BF16), (FP16, BF16)]
RESULTS = [(FP16, FP16, FP16), (BF16, BF16, BF16), *((*pair, FP32) for pair in SAME + MIXED)]

everywhere = on(NUMPY, CUBLAS, HOPPER, DEFAULT)
every_pair = cases(("left", "right"), SAME + MIXED)
every_result = cases(("left", "right", "result"), RESULTS)
either_half = cases("dtype", [FP16, BF16])


@everywhere
@every_result
@under("auto", "native")
def test_every_transposition(target, left, right, result, algo):
    for shape in (RAGGED, ALIGNED):
        for inputs in OPS.values():
            check_views(target, *operands(left, right, shape), inputs, out_dtype=result, algo=algo)


@everywhere
@every_result
def test_views(target, left, right, result):
    for layouts in [("offset_by_one", "padded", "column_major"), ("strided", "padded_columns", "offset_by_one")]:
        check_views(target, *operands(left, right, ALIGNED), layouts[:2], layouts[2], out_dtype=result)
    for layouts in [("reversed", "strided", "padded"), ("every_other_row", "reversed", "strided")]:
        check_views(target, *operands(left, right), layouts[:2], layouts[2], out_dtype=result)


@everywhere
@cases(("left", "right"), [*SAME, (BF16, FP32)])
def test_thin_long_and_empty_products(target, left, right):
    for shape in [(1, 1, 1), (1, 128, 6144), (300, 1, 33), (35, 19, 9001), (5, 7, 0), (0, 7, 5)]:
        check(target, *operands(left, right, shape))


@everywhere
@cases(("left", "right"), [*SAME, (FP32, BF16)])
def test_batches_and_vectors(target, left, right):
    for first, second in [((3, 17, 40), (3, 40, 24)), ((2, 1, 9, 33), (3, 33, 5)), ((40,), (40, 9)), ((9, 40), (40,))]:
        check(target, narrow.draw(left, *first), narrow.draw(right, *second, seed=1))


@on_every_engine
@every_pair
def test_no_product_is_wasted(target, left, right):
    explanation = narrow.explain(target, *operands(left, right))
    assert explanation.engine == target.engine
    if left == right:
        assert explanation.products == 1
    elif FP32 in (left, right):
        assert explanation.products == (3 if explanation.algo == "fp32b" and BF16 in (left, right) else 2)
    else:
        assert explanation.products <= 2


@on_every_engine
@every_pair
def test_hard_data_keeps_the_contract(target, left, right):
    kinds = ["special", "softmax", "small", "hidden_failures", "triangular"]
    if FP16 not in (left, right):
        kinds += ["scaled_rows", "opposite_scales", "sparse_and_wide", "subnormal_inputs", "subnormal_results"]
    for kind in kinds:
        check(target, *operands(left, right, (67, 45, 100), kind), out_dtype=FP32)


@everywhere
@either_half
def test_every_finite_value_survives_a_product_with_the_identity(target, dtype):
    a = np.arange(1 << 16, dtype=np.uint16).view(dtype).reshape(-1, 64).copy()
    a[~np.isfinite(a.astype(FP32))] = 0
    np.testing.assert_array_equal(narrow.matmul(target, a, np.eye(64, dtype=dtype)).astype(FP32), a.astype(FP32))


@everywhere
@cases(("dtype", "bits"), [(FP16, 11), (BF16, 8)])
@under("auto", "native")
def test_sums_are_float32_and_round_once_to_even(target, dtype, bits, algo):
    a = np.zeros((8, 8), FP32)
    a[:, 0], a[:, 1:] = 2**bits, np.tri(8, 7, -1)
    result = narrow.matmul(target, a.astype(dtype), np.ones((8, 8), dtype), algo=algo)
    assert (result[:, 0].astype(FP32) - 2**bits).tolist() == [0, 0, 2, 4, 4, 4, 6, 8]


@everywhere
def test_float16_overflows_only_in_the_last_rounding(target):
    a, b = np.array([[60000, 60000], [60000, -60000], [-60000, 0]], FP16), np.full((2, 1), 4, FP16)
    assert narrow.matmul(target, a, b).ravel().tolist() == [np.inf, 0, -np.inf]
    assert narrow.matmul(target, a, b, alpha=0.125).ravel().tolist() == [60000, 0, -30000]
    assert narrow.matmul(target, a, b, out_dtype=FP32).ravel().tolist() == [480000, 0, -240000]


@on_every_engine
@every_pair
def test_a_prepared_operand(target, left, right):
    (a, b), carrier = operands(left, right, kind="hidden_failures"), Carrier(target)
    prepared = target.call(ape.prepare, carrier.put(b))
    for options in ({}, narrow.epilogue(*RAGGED)):
        narrow.assert_right(narrow.matmul(target, a, prepared, **options), a, b, **options)


@on_every_engine
@cases(("left", "right"), [*SAME, (BF16, FP32)])
def test_batch_invariance(target, left, right):
    a, b = operands(left, right, (150, 40, 1100))
    options = {"out_dtype": FP32, "batch_invariant": True, "bias": data.normal(40), "activation": "gelu"}
    whole = narrow.matmul(target, a, b, **options)
    narrow.assert_right(whole, a, b, **options)
    for rows in (np.s_[:1], np.s_[131:]):
        assert_same_bits(narrow.matmul(target, a[rows], b, **options), whole[rows])


@on_gpu_engines
@every_result
def test_host_arrays_on_a_gpu(target, left, right, result):
    a, b = operands(left, right)
    narrow.assert_right(target.call(ape.matmul, a, np.asfortranarray(b), out_dtype=result), a, b, out_dtype=result)


@using(TORCH_CPU, TORCH_CUDA)
@either_half
def test_tensors(kit, dtype):
    torch, (a, b), bias = kit.torch, operands(dtype, dtype), narrow.draw(dtype, RAGGED[1])
    kind = getattr(torch, dtype.name)
    x, y, z = (kit.put(array.view(np.int16)).view(kind) for array in (a, b, bias))
    result = ape.matmul(x, y, bias=z, activation="relu")
    assert kit.owns(result)
    assert result.dtype == kind
    narrow.assert_right(kit.get(result.view(torch.int16)).view(dtype), a, b, bias=bias, activation="relu")
    narrow.assert_right(kit.get(ape.matmul(x, y, out_dtype=torch.float32)), a, b, out_dtype=FP32)


class TestFewerProducts:
    @everywhere
    @under("tf32", "fp16x2")
    def test_every_transposition(self, target, algo):
        for shape, output in ((RAGGED, "padded_columns"), (ALIGNED, "row_major")):
            for inputs in OPS.values():
                check_views(target, *operands(FP32, FP32, shape), inputs, output, out_dtype=FP32, algo=algo)

    @everywhere
    @cases(("algo", "products", "least", "most"), [(ape.Algo.TF32, 1, 1e-4, 4e-4), (ape.Algo.FP16X2, 2, 1e-6, 7e-6)])
    def test_cost_and_error(self, target, algo, products, least, most):
        a, b = data.operands("normal", 128, 128, 512)
        explanation, result = target.explain(a, b, algo=algo), target.gemm(a, b, algo=algo)
        assert (explanation.algo, explanation.products) == (algo, products)
        assert least < frobenius_error(result, a, b) < most
        assert_same_bits(target.gemm(a, b, algo=algo), result)

    @on_every_engine
    @under("tf32", "fp16x2")
    def test_alpha_beta_and_transposes_in_gemm(self, target, algo):
        (a, b), c = operands(FP32, FP32), data.normal(*RAGGED[:2])
        result = target.gemm(a.T, b.T, c, alpha=0.25, beta=-2, trans_a=True, trans_b=True, algo=algo)
        narrow.assert_right(result, a, b, alpha=0.25, residual=-2 * c, algo=algo)

    @on_every_engine
    @under("tf32", "fp16x2")
    @cases("kind", ["special", "scaled_rows"])
    def test_infinities_nans_and_range(self, target, algo, kind):
        check(target, *operands(FP32, FP32, kind=kind), algo=algo)

    @on_every_engine
    @under("tf32", "fp16x2")
    def test_the_largest_input_does_not_round_to_infinity(self, target, algo):
        a, b = np.full((3, 2), np.finfo(FP32).max), np.full((2, 3), 2.0**-10, FP32)
        check(target, a, b, algo=algo)

    @on_every_engine
    @under("tf32", "fp16x2")
    def test_an_infinity_times_a_tiny_value_is_infinite(self, target, algo):
        a, b = data.floats([[np.inf, 1]]), data.floats([[2.0**-149, -(2.0**-60)], [1e10, 1e10]])
        np.testing.assert_array_equal(narrow.matmul(target, a, b, algo=algo), exact(a, b))

    @everywhere
    @under("auto", "auto_strict")
    def test_auto_never_takes_them(self, target, algo):
        assert target.explain(*operands(FP32, FP32), algo=algo).algo not in ("tf32", "fp16x2")


class TestTf32Results:
    @everywhere
    @under("auto", "tf32", "native")
    def test_every_transposition(self, target, algo):
        for inputs in OPS.values():
            check_views(target, *operands(FP32, FP32), inputs, "padded", out_dtype="tf32", algo=algo)

    @on_every_engine
    @under("auto", "native")
    def test_ties_go_away_from_zero(self, target, algo):
        a = data.floats([[2049], [-2049], [2051], [2048.5], [np.inf], [np.nan]])
        result = narrow.matmul(target, a, np.ones((1, 1), FP32), out_dtype="tf32", algo=algo)
        np.testing.assert_array_equal(result.ravel(), [2050, -2050, 2052, 2048, np.inf, np.nan])


@pytest.mark.ragged
@on(CUBLAS, HOPPER)
@cases(
    ("left", "right", "algo"),
    [(*x, "auto") for x in (*SAME, (BF16, FP32))] + [(FP32, FP32, "fp16x2"), (FP32, FP32, "tf32")],
)
def test_ragged(target, left, right, algo):
    with unpooled(target, 16):
        a, b = operands(left, right, kind="special")
        check(target, a, b, algo=algo)
        check(target, np.asfortranarray(a), np.asfortranarray(b), algo=algo, **narrow.epilogue(*RAGGED, dtype=left))

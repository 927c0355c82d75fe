"""The contract for fp16 pieces whose low one is stored times 2^11, on the host and through the tensor cores' models."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ape.algos import FP32B, FP32F, Recipe
from ape.formats import BFLOAT16, FLOAT16, FLOAT32
from ape.reference import floats
from tests.conformance.test_cases import CASES
from tests.support import data, tensor_core
from tests.support.contract import U, assert_contract, exact, frobenius_error, magnitude
from tests.support.tensor_core import A100, H100

MODELS = {
    "hopper": tensor_core.sum_terms,
    "cublas on an H100": partial(tensor_core.sum_terms_on_cublas, core=H100),
    "cublas on an A100": partial(tensor_core.sum_terms_on_cublas, core=A100),
}
SUMS = {"numpy": floats.sum_terms, **MODELS}
TOP, FLOOR, LOSS = (2.0**x for x in (FP32F.exponents.top - 1, FP32F.exponents.floor, FP32F.exponents.loss))


@pytest.fixture(params=SUMS)
def engine(request, monkeypatch):
    monkeypatch.setattr(floats, "sum_terms", SUMS[request.param])
    return request.param


def multiply(a, b, fallback=None):
    """The product, and how many of its entries were repaired."""
    with np.errstate(all="ignore"):
        product, outcome = floats.emulate(a, b, Recipe(FP32F.for_operands(a.dtype, b.dtype), fallback), False, None)
        return product.astype(np.float32), outcome.repaired


def uncertified_error(sum_terms, a, b):
    """For rows that need no scaling, and with nothing repaired."""
    left, right = floats.split(a, FP32F), floats.split(b.T, FP32F, side=1)
    assert not left.shift.any() and not right.shift.any()
    return np.abs(sum_terms(left.pieces, right.pieces, FP32F) - exact(a, b))


@pytest.mark.parametrize("exponent", range(-38, 15))
def test_two_pieces_hold_a_value_to_2u_down_to_the_floor(exponent):
    step = 1 if exponent in (-14, -13, 14) else 257  # every value at the floor and at the top
    x = data.floats(np.append(np.ldexp(np.arange(2**23, 2**24, step), exponent - 23), TOP))
    high, low = (piece[0].astype(np.float64) for piece in floats.split(x[None], FP32F).pieces)
    x, low = x.astype(np.float64), low / FP32F.pieces[1].gain
    assert (np.abs(x - high - low) <= np.where(x < FLOOR, LOSS / 4, 2 * U * x)).all()
    assert (np.abs(low) <= np.maximum(2**-11 * x, 2**-25)).all()


@pytest.mark.parametrize("model", MODELS)
def test_one_lost_value_can_cost_nearly_all_of_the_loss_bound(model):
    """Its three costs have one sign. The terms beside it are each just under the tensor core's last bit."""
    beside = 2 * FLOOR * (1 - 2**-11), FLOOR * (2 if "A100" in model else 1)
    count = 7 if "A100" in model else 15
    a, b = np.zeros((2, 1, 66), np.float32)
    a[0, 0], b[0, 0] = 2**-24 + 2**-25 - 1.5 * 2**-35 - 2**-47, TOP * (1 + 2**-11 - 2**-21)
    a[0, 1 : count + 1], b[0, 1 : count + 1] = beside
    a[0, -1] = TOP
    assert 0.9 < uncertified_error(MODELS[model], a, b.T).item() / (LOSS * b[0, 0]) <= 1


@pytest.mark.parametrize("model", MODELS)
@given(seed=st.integers(0, 2**32), k=st.integers(1, 70), large=st.sampled_from([0.02, 0.2]), signs=st.booleans())
def test_values_about_the_floor_cost_no_more_than_the_bound(model, seed, k, large, signs):
    """A is all small and B has a few large values. The rows' tops meet only zeros, so that they hide nothing."""
    rng = np.random.default_rng(seed)
    a, b = data.spread(rng, (24, k + 2), -15, -12), data.spread(rng, (k + 2, 24), -13, -11)
    against_large = rng.random(k + 2) < large
    a[:, against_large] = data.spread(rng, (24, against_large.sum()), -37, -15)
    b[against_large] = data.spread(rng, (against_large.sum(), 24), 14, 14)
    a, b = (a, b) if signs else (np.abs(a), np.abs(b))
    a[:, -2:], b[-2:] = (TOP, 0), ((0,), (TOP,))
    lost = np.count_nonzero((a != 0) & (np.abs(a) < FLOOR), axis=1, keepdims=True)
    allowed = lost * LOSS * np.abs(b).max(axis=0) + (k + 10) * U * magnitude(a, b)
    assert (uncertified_error(MODELS[model], a, b) <= allowed).all()


@pytest.mark.parametrize("fallback", [None, FP32B], ids=["alone", "before fp32b"])
@pytest.mark.parametrize("kind", data.KINDS)
def test_every_entry_is_within_bound(engine, kind, fallback):
    a, b = data.operands(kind, 21, 23, 131)
    assert_contract(multiply(a, b, fallback)[0], a, b)


@pytest.mark.parametrize("case", CASES)
def test_known_answers(engine, case):
    a, b, expected = map(data.floats, CASES[case])
    np.testing.assert_allclose(multiply(a, b)[0].astype(np.float64), expected, rtol=18 * U, atol=0)


@pytest.mark.parametrize("kind", ["uniform", "normal"])
@pytest.mark.parametrize("k", [64, 4096])
def test_the_norm_is_the_contracts(engine, kind, k):
    a, b = data.operands(kind, 16, 16, k)
    assert frobenius_error(multiply(a, b)[0], a, b) <= (3e-6 if "cublas" in engine else 4e-7)


@pytest.mark.parametrize("side", [0, 1])
@pytest.mark.parametrize("dtype", [FLOAT16, BFLOAT16], ids=str)
def test_a_16_bit_operand_has_no_low_piece_to_save_its_small_values(engine, dtype, side):
    """Scaled, the second value lies halfway between two subnormals of fp16."""
    a, b = np.array([[2**15, 3 * 2**-24]], dtype), np.array([[2**-26], [1]], FLOAT32)
    a, b = (b.T, a.T) if side else (a, b)
    assert multiply(a, b)[0].item() == 2**-11 + 3 * 2**-24


@pytest.mark.parametrize("side", [0, 1])
@pytest.mark.parametrize(("size", "repaired"), [(1.01, 0), (0.99, 1)])
def test_an_entry_is_certified_just_where_7u_of_it_covers_the_loss(engine, side, size, repaired):
    a, b = data.floats([[TOP, 2**-30, size * LOSS / (7 * U)]]), data.floats([[0], [0], [TOP]])
    assert multiply(*((b.T, a.T) if side else (a, b)))[1] == repaired


@pytest.mark.parametrize("side", [0, 1])
def test_float32_keeps_its_small_loss_beside_a_16_bit_operand(engine, side):
    a, b = data.floats([[TOP, 2**-30, 2**-10]]), np.array([[0], [0], [1]], FLOAT16)
    product, repaired = multiply(*((b.T, a.T) if side else (a, b)))
    assert (product.item(), repaired) == (2**-10, 0)


def test_values_27_binades_apart_need_no_repair(engine):
    x, eye = data.spread(np.random.default_rng(0), (40, 40), -27, 0), np.eye(40, dtype=np.float32)
    product, repaired = multiply(x, eye)
    assert repaired == 0
    np.testing.assert_allclose(product.astype(np.float64), x, rtol=4 * U, atol=0)

"""The checks can fail."""

from dataclasses import replace

import numpy as np
import pytest

from ape.reference import floats as engine
from tests.support import data
from tests.support.contract import U, assert_contract, assert_same_bits, exact, frobenius_error, magnitude, violations
from tests.support.layouts import LAYOUTS, Framed
from tests.support.targets import MODEL, NUMPY, on


@on(NUMPY, MODEL)
@pytest.mark.parametrize("kind", ["opposite_scales", "hidden_failures", "sparse_and_wide", "lognormal8"])
def test_the_contract_breaks_without_the_certificate(target, kind, monkeypatch):
    monkeypatch.setattr(engine, "repair", lambda *_: 0)
    a, b = data.operands(kind, 40, 50, 100)
    with pytest.raises(AssertionError, match="break the contract"):
        assert_contract(target.gemm(a, b, algo="fp32f"), a, b)


def test_the_contract_breaks_without_one_term(monkeypatch):
    whole = engine.sum_terms
    monkeypatch.setattr(
        engine, "sum_terms", lambda a, b, scheme, _: whole(a, b, replace(scheme, terms=scheme.terms[1:]))
    )
    a, b = data.operands("normal", 64, 64, 100)
    result = NUMPY.gemm(a, b, algo="fp32f")
    assert violations(result, a, b)[0].any()
    assert frobenius_error(result, a, b) > 3e-6


@pytest.mark.parametrize("algo", ["auto", "native"])
def test_one_wrong_entry_is_found(algo):
    a, b = data.operands("normal", 5, 6, 7)
    a[0, 0] = np.inf
    right = data.floats(exact(a, b))
    assert_contract(right, a, b, algo=algo)
    slightly_off = right[2, 3] + 32 * U * magnitude(a, b)[2, 3]
    faults = [((2, 3), slightly_off), ((2, 3), np.nan), ((2, 3), np.inf), ((0, 1), np.nan), ((0, 1), -right[0, 1])]
    for at, value in faults:
        result = right.copy()
        result[at] = value
        assert np.argwhere(violations(result, a, b, algo=algo)[0]).tolist() == [list(at)]


def test_one_different_bit_is_found():
    with pytest.raises(AssertionError, match="1 of 2 entries differ"):
        assert_same_bits(data.floats([1, np.nan]), data.floats([1 + 2**-23, np.nan]))


def test_a_write_outside_a_view_is_found():
    framed = Framed(NUMPY, data.normal(3, 4), LAYOUTS["padded"])
    assert_same_bits(framed.read(), data.normal(3, 4))
    np.lib.stride_tricks.as_strided(framed.view, (3, 5))[1, 4] = 0
    with pytest.raises(AssertionError):
        framed.read()

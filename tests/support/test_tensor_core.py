from dataclasses import replace

import numpy as np
import pytest

from ape.algos import FP32B, FP32F, FP32T, SCHEMES, Term
from ape.formats import BF16, FP16, TF32
from tests.support import tensor_core
from tests.support.data import floats
from tests.support.tensor_core import A100, H100

HALVED = Term(a=1, b=0, weight=0.5), Term(a=0, b=1, weight=0.5), Term(a=0, b=0)  # sums of small integers stay exact


def dot(a, b, c=0.0, piece_format=BF16, core=H100):
    return tensor_core.instruction(floats([a]), floats([b]), floats([[c]]), piece_format, core).item()


@pytest.mark.parametrize("sign", [1, -1])
def test_the_sum_is_truncated_toward_zero(sign):
    assert dot([sign, sign * 1.5 * 2**-24], [1, 1]) == sign  # the nearest float32 is 1 + 2**-23


def test_terms_keep_25_bits_below_the_largest_exponent():
    assert dot([1, *[2**-25] * 8], [1] * 9) == 1 + 2**-22
    assert dot([1, *[2**-26] * 8], [1] * 9) == 1


def test_an_a100_keeps_24():
    assert dot([1, *[2**-24] * 4], [1] * 5, core=A100) == 1 + 2**-22
    assert dot([1, *[2**-25] * 4], [1] * 5, core=A100) == 1


def test_the_accumulator_is_aligned_like_a_term():
    assert dot([1, -1], [1, 1], c=2**-25 + 2**-26) == 2**-25


def test_products_are_not_renormalised():
    assert dot([1.5, -1.5, 2**-25], [1.5, 1.5, 1]) == 2**-25


def test_a_subnormal_input_has_the_least_normal_exponent():
    assert dot([2**-24, 2**-14], [2**15, 2**-11], piece_format=FP16) == 2**-9


def test_tf32_inputs_lose_their_low_bits():
    assert dot([1 + 2**-10 + 2**-11 + 2**-12], [1], piece_format=TF32) == 1 + 2**-10


def test_the_ends_of_the_range():
    assert dot([2**100], [2**28]) == np.inf
    assert dot([2**100, -(2**100)], [2**100, 2**100]) == 0
    assert dot([2**-100], [1.5 * 2**-49]) == 2**-149
    assert dot([np.inf, 1], [-1, 1]) == -np.inf
    assert np.isnan(dot([np.inf], [0]))


@pytest.mark.parametrize("scheme", [replace(FP32F, terms=HALVED), FP32B, FP32T], ids=lambda scheme: scheme.name)
def test_every_term_and_line_is_summed(scheme):
    rng = np.random.default_rng(0)
    a, b = ([floats(rng.integers(-9, 9, (rows, 477))) for _ in scheme.pieces] for rows in (3, 5))
    expected = sum(term.weight * a[term.a] @ b[term.b].T for term in scheme.terms)
    np.testing.assert_array_equal(tensor_core.sum_terms(a, b, scheme), expected)
    for core in (H100, A100):
        np.testing.assert_array_equal(tensor_core.sum_terms_on_cublas(a, b, scheme, core=core), expected)


@pytest.mark.parametrize("scheme", SCHEMES, ids=lambda scheme: scheme.name)
def test_sums_are_truncated_within_a_run_and_rounded_between_runs(scheme):
    def one_plus_a_little(position):
        a, b = np.zeros((2, len(scheme.pieces), 1, 128), np.float32)
        a[0, 0, [0, position]] = b[0, 0, [0, position]] = 1, 2**-12
        a[0, 0, position] *= 1.5
        return tensor_core.sum_terms(a, b, scheme).item()

    run = {"fp32f": 64, "fp32b": 32, "fp32t": 16}[scheme.name]
    assert (one_plus_a_little(run - 1), one_plus_a_little(run)) == (1, 1 + 2**-23)

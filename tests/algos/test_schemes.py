"""A scheme's formats, gains and weights: the NumPy engine runs any, and the kernels refuse what they cannot."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from ape.algos import FP32F, FP32T, Piece, Recipe, Term
from ape.cuda.lower.product.floats import draft, kernels
from ape.formats import BF16, FP16
from ape.planner.choice import CUBLAS, HOPPER
from ape.reference import floats
from tests.support import data
from tests.support.contract import frobenius_error
from tests.support.errors import refused
from tests.support.problems import H100, problem

PLAIN = replace(FP32F, pieces=(Piece(FP16),) * 2, terms=FP32T.terms)
MIXED = replace(PLAIN, name="mixed", pieces=(Piece(FP16), Piece(BF16)))


def error(scheme, prepares=False):
    a, b = data.operands("normal", 64, 64, 64)
    prepared = floats.split_to_keep(b.T, Recipe(scheme)) if prepares else None
    return frobenius_error(floats.emulate(a, b, Recipe(scheme), False, prepared)[0], a, b)


@pytest.mark.parametrize("prepares", [False, True])
def test_each_piece_has_its_own_format(prepares):
    assert 2 * error(FP32F) < error(MIXED, prepares) < 2e-6


def test_a_gain_keeps_the_low_bits_of_small_values():
    x = data.floats([[2**14, 2**-10 * (1 + 2**-20)]])
    plain, lifted = (floats.split(x, scheme).pieces[1][0, 1] for scheme in (PLAIN, FP32F))
    assert (plain, lifted) == (0, 2**-30 * 2**11)


def test_a_weight_undoes_it():
    assert error(FP32F) < 3e-7
    assert error(replace(FP32F, terms=PLAIN.terms)) > 0.1


@pytest.mark.parametrize("engine", [HOPPER, CUBLAS], ids=lambda engine: engine.name)
def test_what_the_kernels_cannot_run_is_an_error(engine):
    for ask in (partial(kernels, loops=engine), lambda x: draft(problem(512, 512, 512), x, H100, engine).program()):
        with refused(ValueError, "cannot run the scheme 'mixed'.*differ in format"):
            ask(Recipe(MIXED))


def test_a_term_needs_its_pieces():
    with refused(ValueError, "2 pieces, too few for"):
        replace(FP32F, terms=(Term(2, 0),))


def test_a_narrow_operand_runs_out_of_bits_by_each_pieces_precision():
    scheme = replace(FP32F, pieces=(Piece(BF16), Piece(FP16)))
    assert scheme.for_operands(np.dtype("f2"), np.dtype("f4")).counts == (2, 2)
    assert MIXED.for_operands(np.dtype("f2"), np.dtype("f4")).counts == (1, 2)

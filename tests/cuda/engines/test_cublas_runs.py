"""How much of k the cublas engine leaves to the truncating tensor core, on the models of two cards."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from ape.algos import FP32F, SCHEMES, Recipe
from ape.cuda.engines import cublas
from ape.cuda.lower.table import lower
from ape.reference import floats
from tests.support import data, problems, targets, tensor_core
from tests.support.contract import assert_contract, frobenius_error, violations
from tests.support.targets import NUMPY, under
from tests.support.tensor_core import A100, H100

on_each_core = pytest.mark.parametrize("core", [H100, A100], ids=str)


@pytest.fixture
def gemm(core, monkeypatch):
    monkeypatch.setattr(floats, "sum_terms", partial(tensor_core.sum_terms_on_cublas, core=core))
    return NUMPY.gemm


@on_each_core
@under(*targets.SCHEMES)
@pytest.mark.parametrize(("kind", "side", "k"), [("uniform", 16, 768), ("uniform", 4, 16384), ("normal", 8, 1543)])
def test_every_scheme_keeps_the_contracts_norm(gemm, algo, kind, side, k):
    a, b = data.operands(kind, side, side, k)
    assert frobenius_error(gemm(a, b, algo=algo), a, b) < 3e-6


@pytest.mark.parametrize("core", [replace(A100, card=H100.card)], ids=["A100"])
def test_hoppers_runs_would_be_too_long_for_an_a100(gemm):
    a, b = data.operands("uniform", 16, 16, 768)
    assert frobenius_error(gemm(a, b, algo="fp32f"), a, b) == pytest.approx(4.1e-6, rel=0.02)


@on_each_core
@pytest.mark.parametrize("kind", data.KINDS)
def test_any_values(gemm, kind):
    a, b = data.operands(kind, 12, 13, 403)
    assert_contract(gemm(a, b), a, b)


@on_each_core
@under(*targets.SCHEMES)
def test_the_worst_truncation_keeps_the_bound_at_every_k(gemm, algo):
    """After a 1, each product just misses the last bit that an A100 keeps, and the total just misses the next."""
    for k in (*range(16, 400, 16), 33, 65, 257):
        a, b = np.full((1, k), 2.0**-12, "f"), np.full((k, 1), 2.0**-12 * (1 - 2**-8), "f")
        a[0, :: 4 if algo == "fp32t" else 8] *= 2
        a[0, 0] = b[0, 0] = 1
        assert not violations(gemm(a, b, algo=algo), a, b)[0].any(), k


@pytest.mark.parametrize(
    ("capability", "runs"), [((9, 0), [12, 12, 1]), ((8, 0), [8, 8, 8, 1]), ((10, 0), [8, 8, 8, 1])], ids=str
)
def test_only_hopper_takes_long_runs(capability, runs):
    parts = cublas.float_parts(FP32F, 25, replace(H100.card, capability=capability))
    assert [part.length for part in parts for _ in range(part.repeats)] == [25, 25, *runs]


@on_each_core
@pytest.mark.parametrize("scheme", SCHEMES, ids=lambda scheme: scheme.name)
def test_the_estimate_counts_the_real_calls(core, scheme):
    for lines in range(1, 50):
        product, engine = problems.problem(64, 64, lines * 64 // scheme.itemsize), cublas.CublasEngine()
        draft = lower(product, Recipe(scheme), core.card, engine)
        (gemms,) = draft.program().steps[1].steps
        assert draft.estimate.gemms == sum(x.repeats for x in gemms.calls)


def test_the_estimate_is_for_the_problems_own_card():
    def seconds(core, k):
        return lower(problems.problem(512, 512, k), Recipe(FP32F), core.card, cublas.CublasEngine()).estimate.device

    for core, run in ((A100, 512), (H100, 384)):  # one more value of k makes one more call
        assert seconds(core, run + 1) - seconds(core, run) > 8e-6 > seconds(core, run) - seconds(core, run - 1)

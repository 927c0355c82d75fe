import numpy as np
import pytest

import ape
from tests.support import data
from tests.support.contract import assert_contract, assert_same_bits
from tests.support.targets import on_every_engine

A, B = data.operands("normal", 6, 7, 8)


@pytest.mark.parametrize("algo", ["fp32b", "FP32B", "Fp32b", ape.Algo.FP32B, ape.APE_ALGO_FP32B], ids=repr)
def test_the_spellings_of_an_algo(algo):
    assert ape.explain(A, B, algo=algo).algo is ape.Algo.FP32B


@pytest.mark.parametrize("two", [2, np.int8(2), np.float32(2), np.float64(2), np.array(2.0)], ids=repr)
def test_scalars_of_any_real_type(two):
    c = data.normal(6, 7)
    assert_contract(ape.gemm_fp32(A, B, c, alpha=two, beta=two), A, B, c, alpha=2, beta=2)


def test_beta_has_no_effect_without_c():
    assert_same_bits(ape.gemm_fp32(A, B, beta=np.nan), ape.gemm_fp32(A, B))


def test_options_are_keyword_only():
    with pytest.raises(TypeError, match="positional"):
        ape.gemm_fp32(A, B, None, 2.0)


@on_every_engine
def test_matmul_is_gemm_without_scalars(target):
    assert_same_bits(target.run(ape.matmul, A, B), target.gemm(A, B))


def test_auto_keeps_the_contract_when_alpha_magnifies_an_underflow():
    a, b = data.operands("subnormal_results", 20, 30, 40)
    assert_contract(ape.gemm_fp32(a, b, alpha=1e30), a, b, alpha=1e30)

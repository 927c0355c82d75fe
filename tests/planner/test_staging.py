"""Host arrays on a GPU engine."""

import pytest

import ape
from tests.support import data
from tests.support.contract import assert_contract
from tests.support.kits import TORCH_CPU, using
from tests.support.layouts import LAYOUTS, Framed
from tests.support.targets import NUMPY, on_every_kernel, under

(A, B), C = data.needles(131, 77, 50, rows=[130], columns=[0, 76]), data.normal(131, 77)


@on_every_kernel
@under("auto", "native")
@pytest.mark.parametrize("layout", ["row_major", "padded_columns", "strided"])
def test_host_views_are_copied_in_and_out(target, algo, layout):
    a, b, c = (Framed(NUMPY, x, LAYOUTS[layout]) for x in (A, B, C))
    target.call(ape.gemm_fp32, a.view, b.view, c.view, beta=3, algo=algo, out=c.view)
    assert_contract(c.read(), A, B, C, beta=3, algo=algo)


@on_every_kernel
def test_the_named_engine_does_the_work(target):
    explanation = target.call(ape.explain, A, B)
    assert (explanation.engine, explanation.repaired) == (target.engine, 2)


@on_every_kernel
@using(TORCH_CPU)
def test_the_result_comes_back_to_the_host(target, kit):
    result = target.call(ape.matmul, kit.put(A), kit.put(B))
    assert kit.owns(result)
    assert_contract(kit.get(result), A, B)

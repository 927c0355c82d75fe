"""The ways that the planner finds for routines of level 3, on paper."""

import numpy as np
import pytest

import ape
from ape import blas
from ape.arrays import Geometry
from ape.costs import Card
from ape.cuda.runtime import cublas
from ape.planner import staging
from tests.support.errors import refused
from tests.support.paper import Array, array

N = 17000  # a complex128 square of this side is larger than the default workspace limit


def calls_of_cublas(queued):
    return [x.name for x in queued if x.name.startswith("cublas")]


@pytest.mark.parametrize("orders", ["CC", "CF", "FC", "FF"])
@pytest.mark.parametrize("columns", [1, 8])
@pytest.mark.parametrize("lower", [0, 1])
@pytest.mark.parametrize("name", ["hemm", "trmm", "trsm"])
def test_cublas_conjugates_a_square_matrix_without_a_copy_of_it(paper, name, lower, columns, orders):
    ape.set_workspace_limit(2 * cublas.LOW_WORKSPACE)
    a, b = (
        array(N, n, dtype="D") if order == "C" else array(n, N, dtype="D").T
        for n, order in zip((N, columns), orders, strict=True)
    )
    flags = {} if name == "hemm" else {"trans_a": 2}
    queued = paper.during(getattr(blas, name), 1, a, b, lower=lower, algo="native", **flags)
    assert calls_of_cublas(queued) == [f"cublasZ{name}_v2_64"]


@pytest.mark.parametrize("stride", [16, -16])
def test_cublas_solves_for_one_column_from_the_left(paper, stride):
    b = Array(Geometry((64, 1), (stride, 16), np.dtype("D"), 0))
    queued = paper.during(blas.trsm, 1, array(64, 64, dtype="D"), b, overwrite_b=1, algo="native")
    (solve,) = (x for x in queued if x.name == "cublasZtrsm_v2_64")
    assert solve.call[9:11] == (64, 1)  # m and n


def test_blocks_run_where_the_copies_for_cublas_do_not_fit(paper):
    gapped, b = Array(Geometry((N, N), (32 * N, 32), np.dtype("D"), 0)), array(N, 8, dtype="D")
    with refused(MemoryError, "cuBLAS, with copies"):
        blas.symm(1, gapped, b, algo="native")
    assert "spread_triangle" in [x.name for x in paper.during(blas.symm, 1, gapped, b)]


@pytest.mark.parametrize("algo", ["auto", "native", "fp32f"])
@pytest.mark.parametrize("side", [2**31 - 1, 2**31, 2**32 + 64])
def test_a_side_that_32_bits_cannot_count_is_refused(paper, algo, side):
    calls = [
        lambda: blas.trsm(1, array(2, 2), array(2, side), algo=algo),
        lambda: blas.trmm(1, array(2, 2), array(side, 2), side=1, algo=algo),
        lambda: blas.syrk(1, array(2, side), algo=algo),
    ]
    for call in calls:
        with refused(ValueError, f"a side of {side}"):
            call()
    assert paper.queued == []


def test_a_named_engine_that_is_missing_is_an_error_even_with_no_product(install, monkeypatch):
    install(Card("A100", (8, 0), 108))
    monkeypatch.setattr(staging, "refusal", lambda: "there is no GPU")
    for x in array(2, 2), np.eye(2, dtype="f"):
        with refused(RuntimeError, "`engine` 'hopper' cannot run"):
            blas.trsm(1, x, x, engine="hopper")

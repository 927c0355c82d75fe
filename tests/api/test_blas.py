"""The arguments of `ape.blas`. tests/conformance has its results."""

import inspect
import re

import numpy as np
import pytest
import scipy.linalg.blas

import ape
from ape import blas
from tests.support.errors import refused
from tests.support.kits import CUPY, NUMPY_KIT, TORCH_CPU, TORCH_CUDA, using
from tests.support.level3 import normal

A, B = np.eye(3, dtype="f"), np.ones((3, 2), "f")


@pytest.mark.parametrize("name", blas.__all__)
def test_the_arguments_are_scipys(name):
    theirs = re.findall(r"\w+", getattr(scipy.linalg.blas, f"z{name}").__doc__.partition("(")[2].partition(")")[0])
    assert list(inspect.signature(getattr(blas, name)).parameters) == [*theirs, "algo", "engine"]


@using(NUMPY_KIT, TORCH_CPU, CUPY, TORCH_CUDA)
@pytest.mark.parametrize("dtype", "fD")
@pytest.mark.parametrize("operations", [(0, 0), (1, 2), (2, 0)])
def test_gemm(kit, dtype, operations):
    a, b, c = (normal(dtype, 5, 5, seed=seed) for seed in range(3))
    expected = scipy.linalg.blas.get_blas_funcs("gemm", [a])(2, a, b, -1, c, *operations)
    arrays = [kit.put(x) for x in (a, b, c)]
    result = blas.gemm(2, *arrays[:2], -1, arrays[2], *operations)
    assert kit.owns(result)
    assert blas.gemm(2, *arrays[:2], -1, arrays[2], *operations, overwrite_c=True) is arrays[2]
    for x in result, arrays[2]:
        np.testing.assert_allclose(kit.get(x), expected, atol=100 * np.finfo(dtype).eps)


@using(NUMPY_KIT, TORCH_CPU, CUPY, TORCH_CUDA)
@pytest.mark.parametrize("algo", ["auto", "fp32f"])
def test_without_c_the_other_triangle_is_zero_and_a_repeated_call_is_right(kit, algo):
    for seed in range(2):
        a = normal("f", 5, 3, seed=seed)
        for function in blas.syrk, blas.herk:
            result = function(1, kit.put(a), beta=5, lower=True, algo=algo)
            np.testing.assert_allclose(kit.get(result), np.tril(a @ a.T), atol=1e-5)


def test_empty_matrices():
    assert blas.trsm(1, A[:0, :0], B[:0]).shape == (0, 2)
    assert blas.symm(1, A, B[:, :0]).shape == (3, 0)
    np.testing.assert_array_equal(blas.syrk(1, B[:, :0], 2, A + 1), A + 1 + np.triu(A + 1))


def test_an_array_that_cannot_be_written_is_not():
    b = np.broadcast_to(np.float32(1), (3, 2))
    np.testing.assert_array_equal(blas.trsm(2, A, b, overwrite_b=True), 2 * B)


WRONG = [
    (TypeError, "`a` is int64. Cast", lambda c: blas.symm(1, A.astype(int), B, 1, c, overwrite_c=1)),
    (TypeError, "`b` is float64", lambda c: blas.symm(1, A, B.astype(float), 1, c, overwrite_c=1)),
    (ValueError, "takes matrices, but `b`", lambda c: blas.trsm(1, A, c[:, 0], overwrite_b=1)),
    (ValueError, "`a` must be square", lambda c: blas.trmm(1, B, c, overwrite_b=1)),
    (ValueError, "`side` is 1, so `b` needs 3 columns", lambda c: blas.trsm(1, A, c, side=1, overwrite_b=1)),
    (ValueError, "`c` has shape", lambda c: blas.syrk(1, B, 1, c, overwrite_c=1)),
    (ValueError, "`b` has shape", lambda c: blas.syr2k(1, A, B)),
    (TypeError, "`side` must be", lambda c: blas.trsm(1, A, c, side="L", overwrite_b=1)),
    (TypeError, "`lower` must be", lambda c: blas.symm(1, A, B, 1, c, lower=2, overwrite_c=1)),
    (TypeError, "`diag` must be", lambda c: blas.trmm(1, A, c, diag=None, overwrite_b=1)),
    (TypeError, "`overwrite_b` must be", lambda c: blas.trmm(2, A, c, overwrite_b="yes")),
    (ValueError, "`trans_a` must be 0, 1", lambda c: blas.trmm(1, A, c, trans_a=3, overwrite_b=1)),
    (TypeError, "`trans_b` must be 0, 1", lambda c: blas.gemm(1, A, B, 1, c, trans_b="T", overwrite_c=1)),
    (ValueError, "`trans` must be 0 or 2", lambda c: blas.herk(1, A.astype("F"), trans=1)),
    (ValueError, "`trans` must be 0 or 1", lambda c: blas.syrk(1, A.astype("F"), trans=2)),
    (TypeError, "`alpha` must be a real", lambda c: blas.herk(1j, A.astype("F"))),
    (TypeError, "`beta` must be a real", lambda c: blas.her2k(1, *[A.astype("F")] * 2, 1j)),
    (ValueError, "'fp64r' cannot multiply float32", lambda c: blas.trsm(2, A, c, overwrite_b=1, algo="fp64r")),
]


@pytest.mark.parametrize(("kind", "message", "call"), WRONG, ids=[x[1] for x in WRONG])
def test_a_wrong_argument_is_named_and_nothing_is_written(kind, message, call):
    c = B.copy()
    with refused(kind, message):
        call(c)
    np.testing.assert_array_equal(c, B)


def test_a_limit_that_nothing_fits():
    ape.set_workspace_limit(16)
    with refused(MemoryError, "set_workspace_limit"):
        blas.symm(1, A, B, algo="fp32f")

"""Corners of the interface where a wrong answer would pass unnoticed."""

import multiprocessing
import tracemalloc

import numpy as np
import pytest

import ape
from tests.support import data, problems
from tests.support.contract import assert_contract
from tests.support.errors import refused
from tests.support.process import run_python
from tests.support.targets import CUBLAS, PLANNED, on, on_every_engine, under


def test_the_c_interface_refuses_a_byte_swapped_block():
    block, c = np.asfortranarray(np.arange(20).reshape(5, 4).astype(">f4"))[:3], np.zeros(4, "f4")
    with refused(ValueError, "`A` is byte-swapped"):
        ape.apeGemmFP32(ape.APEHandler(), "N", "N", 2, 2, 2, 1, block, 5, np.ones(4, "f4"), 2, 0, c, 2)


def test_the_c_interface_refuses_a_lazily_negated_result():
    torch = pytest.importorskip("torch")
    ones, c = torch.ones(4), torch._neg_view(torch.ones(6))
    with refused(ValueError, "`C` is byte-swapped or lazily negated"):
        ape.apeGemmFP32(ape.APEHandler(), "N", "N", 2, 2, 2, 1, ones, 2, ones, 2, 0, c, 3)
    assert c.tolist() == [-1] * 6


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_forward_mode_gradient_is_not_dropped():
    torch = pytest.importorskip("torch")
    with torch.autograd.forward_ad.dual_level(), refused(TypeError, "`a` requires a gradient"):
        ape.matmul(torch.autograd.forward_ad.make_dual(torch.ones(2, 2), torch.ones(2, 2)), torch.ones(2, 2))


@under("auto", "native")
def test_an_overflow_inside_the_hosts_own_product_is_repaired(algo):
    assert ape.gemm_fp32(np.float32([[1e30, np.inf]]), np.float32([[-1e30], [1]]), algo=algo) == np.inf
    assert ape.gemm_fp32(np.float32([[2**100]]), np.float32([[2**60]]), alpha=2**-60, algo=algo) == 2**100


def test_the_hosts_own_product_keeps_the_workspace_limit():
    (a, b), c = data.operands("normal", 1500, 1500, 8), data.normal(1500, 1500)
    out = c.copy()
    ape.set_workspace_limit(1 << 20)
    tracemalloc.start()
    ape.gemm_fp32(a, b, out, out=out, algo="native", engine="numpy")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak <= 1 << 20
    assert_contract(out, a, b, c, algo="native")


def test_a_long_dot_product_needs_little_workspace():
    x = np.ones((1, 1 << 20), np.float32)
    ape.set_workspace_limit(1 << 16)
    assert ape.gemm_fp32(x, x.T, alpha=2) == 1 << 21


@on(CUBLAS)
def test_auto_finds_a_way_when_no_packed_panel_fits(target):
    x = target.xp.ones((700, 200_000), np.float32)
    ape.set_workspace_limit(40 << 20)
    assert (target.get(ape.matmul(x, x.T)) == 200_000).all()


@on(CUBLAS)
def test_the_copies_of_host_arrays_keep_the_limit(target):
    a, b = data.operands("normal", 1500, 1400, 600)
    ape.set_workspace_limit(8 << 20)
    assert target.call(ape.explain, a, b).workspace <= 8 << 20
    assert_contract(target.call(ape.matmul, a, b), a, b)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="this system cannot fork")
def test_a_forked_child_multiplies_host_arrays():
    run_python(
        "import os, numpy, ape\n"
        "x = numpy.ones((2048, 2048), 'f4')\n"
        "ape.matmul(x, x)\n"
        "if os.fork() == 0:\n"
        "    os._exit(int(ape.matmul(x, x).min() != 2048))\n"
        "assert os.wait()[1] == 0\n"
    )


def test_slices_keep_the_workspace_bound():
    assert problems.schedule(640, 640, 1024).workspace <= 1.6 * 2 * 640 * 1024 * 4 + 640 * 640 / 8


def test_scalars_are_rounded_before_their_range_is_checked():
    one = np.ones((1, 1), np.float32)
    assert ape.gemm_fp32(one, one, alpha=3.4028235e38) == np.finfo(np.float32).max
    with refused(OverflowError, "`alpha`"):
        ape.gemm_fp32(one, one, alpha=np.finfo(np.longdouble).max)


def test_a_float_array_is_not_an_integer():
    with refused(TypeError, "`n_bytes`"):
        ape.set_workspace_limit(np.array(1e9))


def test_a_result_that_no_address_can_reach():
    column = np.broadcast_to(np.float32(1), (2**31, 1))
    with refused(MemoryError, "larger than any memory"):
        ape.matmul(column, column.T)


def test_an_operand_prepared_for_int16_does_not_wrap_unasked():
    x = np.full((4, 4), 32767, np.int16)
    prepared = ape.prepare(x, algo="int16")
    with refused(OverflowError, "int32"):
        ape.gemm_int16(x, prepared, out_dtype="i4")
    assert ape.gemm_int16(x, prepared, out_dtype="i4", algo="int16")[0, 0] == 4 * 32767**2 - 2**32


def test_the_result_broadcasts_to_an_out_with_more_batch_axes():
    x, out = data.normal(2, 2), np.zeros((3, 2, 2), np.float32)
    np.testing.assert_allclose(ape.matmul(x, x, out=out), np.broadcast_to(x @ x, out.shape), rtol=1e-5)


@on(PLANNED)
def test_which_entries_are_repaired_does_not_depend_on_the_batch(target):
    a, b = data.normal(300, 2048), data.normal(2048, 1024) * np.float32(1e-27)
    alone, together = (target.run(ape.matmul, rows, b, batch_invariant=True) for rows in (a[:1], a))
    np.testing.assert_array_equal(alone, together[:1])


@on_every_engine
@under("fp16x2", "tf32")
@pytest.mark.parametrize("exponent", [-60, -16, 16, 60])
def test_the_quick_schemes_undo_any_scale(target, algo, exponent):
    a, b = np.full((2, 2), 1.1 * 2.0**exponent, "f4"), np.full((2, 2), 1.3 * 2.0**-exponent, "f4")
    np.testing.assert_allclose(target.gemm(a, b, algo=algo), 2.86, rtol=1e-3)

"""Strides, alignment and shared memory change no bit of an emulated product."""

import numpy as np
import pytest

import ape
from tests.support import data
from tests.support.contract import assert_contract, assert_same_bits
from tests.support.layouts import LAYOUTS, Framed
from tests.support.targets import on_every_kernel, under

pytestmark = [on_every_kernel, under("auto", "fp32b", "fp32t", "native")]

ALIGNED, RAGGED = (128, 256, 96), (131, 77, 203)


def assert_as_if_contiguous(result, target, algo, *operands, **options):
    operands = [np.ascontiguousarray(x) for x in operands]
    assert_contract(result, *operands, algo=algo, **options)
    if algo != "native":
        assert_same_bits(result, target.gemm(*operands, algo=algo, **options))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_views_of_the_inputs(target, algo, layout):
    for m, n, k in (ALIGNED, RAGGED):
        operands = *data.operands("lognormal2", m, n, k), data.normal(m, n)
        views = [Framed(target, x, LAYOUTS[layout]).view for x in operands]
        result = target.call(ape.gemm_fp32, *views, beta=0.7, algo=algo)
        assert_as_if_contiguous(target.get(result), target, algo, *operands, beta=0.7)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_views_of_the_output(target, algo, layout):
    for m, n, k in (ALIGNED, RAGGED):
        (a, b), c = data.needles(m, n, k, rows=[0, m - 1], columns=[1, n - 1]), data.normal(m, n)
        inputs = target.put(a), target.put(b)
        out = Framed(target, c, LAYOUTS[layout])
        assert target.call(ape.gemm_fp32, *inputs, out.view, beta=-3, algo=algo, out=out.view) is out.view
        assert_as_if_contiguous(out.read(), target, algo, a, b, c, beta=-3)
        target.call(ape.matmul, *inputs, algo=algo, out=out.view)
        assert_as_if_contiguous(out.read(), target, algo, a, b)


@pytest.mark.parametrize("part", [np.s_[:1], np.s_[:, :1], np.s_[:1, :1]], ids=["row", "column", "scalar"])
def test_broadcast_inputs(target, algo, part):
    m, n, k = RAGGED
    operands = *data.operands("normal", m, n, k), data.normal(m, n)
    views = [target.xp.broadcast_to(target.put(x)[part], x.shape) for x in operands]
    result = target.get(target.call(ape.gemm_fp32, *views, algo=algo))
    assert_as_if_contiguous(result, target, algo, *(np.broadcast_to(x[part], x.shape) for x in operands))


OVERLAPS = {
    "a": lambda a, b, c: a[:-1],
    "b": lambda a, b, c: b[:-1],
    "a_shifted": lambda a, b, c: a[1:],
    "c_shifted": lambda a, b, c: c[1:],
    "c_transposed": lambda a, b, c: c[:-1].T,
}


@pytest.mark.parametrize("overlap", OVERLAPS)
def test_out_may_overlap_an_input(target, algo, overlap):
    n = 515 if target.on_gpu else 70
    operands = *data.needles(n, n, n, rows=[3], columns=[5]), data.normal(n, n)
    buffers = [target.put(np.vstack([x, x[:1]])) for x in operands]
    out = OVERLAPS[overlap](*buffers)
    target.call(ape.gemm_fp32, *(x[:-1] for x in buffers), beta=2, algo=algo, out=out)
    assert_as_if_contiguous(target.get(out), target, algo, *operands, beta=2)

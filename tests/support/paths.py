"""One product that takes a kernel through its main loop, its repairs and its epilogue."""

import numpy as np

import ape
from ape.arrays import round_up
from tests.support import data
from tests.support.contract import assert_contract
from tests.support.layouts import LAYOUTS, Framed


def with_failures(m, n, k):
    """Normal operands with a few entries to repair in the first block, and many in the last."""
    a, b = data.operands("normal", m, n, k)
    a[[0, -1]] = 0
    a[0, [0, -1]], a[-1, -1] = (1e35, 1e-30), np.inf
    b[0, :3] = 0
    a[-2], a[-2, 0], a[-2, -1], b[0, -20:] = 0, 1e35, 1e-30, 0
    return a, b


def check(target, algo, a, b, inputs="row_major", output="row_major"):
    """`inputs` names the layout of both operands, or of each."""
    c = data.normal(len(a), b.shape[1])
    layouts = (inputs, inputs) if isinstance(inputs, str) else inputs
    views = [Framed(target, x, LAYOUTS[layout]).view for x, layout in zip((a, b), layouts, strict=True)]
    out = Framed(target, c, LAYOUTS[output])
    options = {"alpha": 0.3, "beta": -2, "algo": algo}
    target.call(ape.gemm_fp32, *views, out.view, out=out.view, **options)
    assert_contract(out.read(), a, b, c, **options)


def unpooled(target, unit=1):
    """Each array is an allocation of its own, so that a memory checker sees any step outside it.

    The checker takes an asynchronous copy of a vector's first bytes for a read of all 16, so the kernels that make
    such copies need a `unit` of 16. Those are the streaming kernels, and the repair of many entries.
    """
    cuda = target.xp.cuda
    return cuda.using_allocator(lambda size: cuda.MemoryPointer(cuda.Memory(round_up(size, unit)), 0))


def check_unframed(target, algo, a, b):
    c = data.normal(len(a), b.shape[1])
    with unpooled(target, 16):
        assert_contract(target.gemm(a, b, c, algo=algo), a, b, c, algo=algo)

"""The workspace limit, and running out of memory."""

import numpy as np
import pytest

import ape
from tests.support import data
from tests.support.contract import assert_contract
from tests.support.errors import refused
from tests.support.kits import CUPY, NUMPY_KIT, TORCH_CPU, TORCH_CUDA, using
from tests.support.layouts import LAYOUTS, Framed
from tests.support.targets import on_every_engine, on_gpu_engines, under


def test_setting_the_limit_returns_the_previous_one():
    default = ape.set_workspace_limit(np.int64(1000))
    assert ape.set_workspace_limit(None) == 1000
    assert ape.set_workspace_limit(None) == default


@pytest.mark.parametrize(("limit", "error"), [(0, ValueError), (-1, ValueError), (1e9, TypeError), (True, TypeError)])
def test_a_wrong_limit_changes_nothing(limit, error):
    ape.set_workspace_limit(1000)
    with refused(error, "`n_bytes`"):
        ape.set_workspace_limit(limit)
    assert ape.set_workspace_limit(None) == 1000


@on_every_engine
@under("auto", "fp32b")
@pytest.mark.parametrize("layout", ["row_major", "padded_columns", "reversed"])
def test_past_the_limit_a_product_runs_in_panels(target, algo, layout):
    m, n, k = (1101, 903, 200) if target.on_gpu else (111, 93, 20)
    (a, b), c = data.needles(m, n, k, rows=[0, m - 1], columns=[0, n // 2, n - 1]), data.normal(m, n)
    ape.set_workspace_limit(100 << 20)  # under which cuBLAS gets little scratch
    limit = target.explain(a, b, algo=algo).workspace // 3
    ape.set_workspace_limit(limit)
    *inputs, out = (Framed(target, x, LAYOUTS[layout]) for x in (a, b, c))
    inputs = [x.view for x in inputs]
    explanation = target.call(ape.explain, *inputs, algo=algo)
    assert "panels" in explanation.reason
    assert explanation.workspace <= limit
    assert explanation.repaired == 6
    target.call(ape.gemm_fp32, *inputs, out.view, beta=2, algo=algo, out=out.view)
    assert_contract(out.read(), a, b, c, beta=2)


@on_every_engine
def test_a_limit_too_low_for_any_panel(target):
    a, b = data.operands("normal", 4, 4, 100)
    out = target.put(np.zeros((4, 4), np.float32))
    ape.set_workspace_limit(100)
    with refused(MemoryError, "set_workspace_limit"):
        target.call(ape.matmul, target.put(a), target.put(b), out=out)
    assert not target.get(out).any()
    ape.set_workspace_limit(None)
    assert_contract(target.gemm(a, b), a, b)


@using(NUMPY_KIT, TORCH_CPU, CUPY, TORCH_CUDA)
def test_a_result_too_large_for_any_machine_leaves_the_library_usable(kit):
    column, engine = kit.put(np.ones((1 << 23, 1), np.float32)), None if kit.on_gpu else "numpy"
    with refused(MemoryError, "Out of memory"):
        ape.matmul(column, column.T, algo="fp32f", engine=engine)  # 256 TiB, so nothing is really taken
    a, b = data.operands("normal", 20, 30, 40)
    assert_contract(kit.get(ape.matmul(kit.put(a), kit.put(b), algo="fp32f", engine=engine)), a, b)


@on_gpu_engines
def test_the_workspace_comes_from_the_pool_and_may_not_fit_there(target):
    cupy, (a, b) = target.xp, data.operands("normal", 512, 512, 512)
    inputs, out = (target.put(a), target.put(b)), target.put(np.zeros((512, 512), np.float32))
    pool = cupy.cuda.MemoryPool()
    with cupy.cuda.using_allocator(pool.malloc):
        pool.set_limit(size=1 << 16)
        with refused(MemoryError, "set_workspace_limit"):
            target.call(ape.matmul, *inputs, out=out)
        assert not target.get(out).any()
        pool.set_limit(size=1 << 30)
        target.call(ape.matmul, *inputs, out=out)
        assert_contract(target.get(out), a, b)
    assert pool.used_bytes() == 0 < pool.total_bytes()


@on_gpu_engines
@using(TORCH_CUDA)
def test_the_workspace_of_tensors_comes_from_pytorch(target, kit):
    a, out = (kit.put(data.normal(512, 512)) for _ in range(2))
    workspace, cuda = target.call(ape.explain, a, a).workspace, kit.torch.cuda
    cuda.reset_peak_memory_stats()
    target.call(ape.matmul, a, a, out=out)
    assert cuda.max_memory_allocated() - cuda.memory_allocated() >= workspace

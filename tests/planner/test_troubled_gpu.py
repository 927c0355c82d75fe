"""Host arrays get the CPU's result when the GPU cannot serve them, or may not."""

from dataclasses import replace

import numpy as np
import pytest

import ape
from ape.costs import host as costs
from ape.cuda.runtime import compiler, cublas, device
from ape.dispatch.cache import CACHE
from ape.errors import ApeMemoryError, DeviceError
from tests.support import data
from tests.support.contract import assert_contract
from tests.support.errors import refused
from tests.support.problems import H100
from tests.support.process import run_python

(A, B), C = data.operands("normal", 60, 50, 40), data.normal(60, 50)
TROUBLES = {
    "full": ApeMemoryError("The GPU is out of memory."),
    "taken": DeviceError("The CUDA driver reported CUDA_ERROR_DEVICE_UNAVAILABLE."),
}


@pytest.fixture(autouse=True)
def _fresh_plans():
    CACHE.forget()
    yield
    CACHE.forget()


@pytest.fixture
def troubled(monkeypatch):
    """A card on paper, to which every copy pays, and whose context cannot be had."""

    def install(trouble, card=H100, plans=False):
        def gpu(ordinal):
            raise trouble

        monkeypatch.setattr(device, "card", lambda ordinal: card)
        monkeypatch.setattr(device, "gpu", gpu)
        monkeypatch.setattr(compiler, "target", lambda card: card.architecture)
        monkeypatch.setattr(cublas, "refusal", lambda: None)
        monkeypatch.setattr(costs, "copies_pay", lambda problem, on_the_host: True)
        monkeypatch.setattr(device, "described", (lambda ordinal: card) if plans else gpu)

    return install


@pytest.mark.parametrize("trouble", TROUBLES.values(), ids=TROUBLES)
@pytest.mark.parametrize("plans", [False, True], ids=["while_planning", "while_running"])
@pytest.mark.parametrize("algo", ["auto", "fp32b"])
def test_the_cpu_takes_over(troubled, trouble, plans, algo):
    troubled(trouble, plans=plans)
    out = C.copy()
    assert_contract(ape.gemm_fp32(A, B, out, beta=2, algo=algo, out=out), A, B, C, beta=2)
    assert_contract(ape.syrk(A, algo=algo), A, A.T)
    explanation = ape.explain(A, B, algo=algo)
    assert explanation.engine == "numpy"
    assert str(trouble) in explanation.reason
    whole = np.rint(100 * A).astype(np.int16)
    np.testing.assert_array_equal(ape.gemm_int16(whole, whole.T), whole.astype(np.int64) @ whole.T)


@pytest.mark.parametrize("plans", [False, True], ids=["while_planning", "while_running"])
@pytest.mark.parametrize("options", [{"engine": "hopper"}, {"batch_invariant": True}], ids=str)
def test_unless_other_bits_would_break_a_promise(troubled, plans, options):
    troubled(TROUBLES["full"], plans=plans)
    with refused(MemoryError, "GPU is out of memory"):
        ape.matmul(A, B, **options)


def test_a_gpu_without_memory_pools_is_left_alone(troubled):
    troubled(AssertionError("the GPU was taken"), replace(H100, has_memory_pools=False))
    assert_contract(ape.matmul(A, B), A, B)
    with refused(RuntimeError, "no memory pools"):
        ape.matmul(A, B, engine="hopper")


def test_the_environment_can_say_no(troubled, monkeypatch):
    troubled(AssertionError("the GPU was taken"))
    monkeypatch.setenv("APE_OFFLOAD", "off")
    with refused(ValueError, "APE_OFFLOAD is 'off'"):
        ape.matmul(A, B)
    monkeypatch.setenv("APE_OFFLOAD", "0")
    assert_contract(ape.matmul(A, B), A, B)
    assert "APE_OFFLOAD" in ape.explain(A, B).reason


def test_then_no_gpu_library_is_loaded_and_a_fork_may_still_take_the_gpu():
    code = """
        import numpy as np
        import ape

        a = np.ones((2048, 2048), np.float32)
        print(ape.matmul(a, a)[0, 0], "cuda" in sys.modules)
    """
    assert run_python(code, APE_OFFLOAD="0") == "2048.0 False\n"


@pytest.mark.gpu
def test_a_real_gpu_that_fills_up_between_two_panels(monkeypatch):
    def allocate(gpu, n_bytes, stream):
        calls.append(n_bytes)
        return real(gpu, n_bytes if len(calls) < 8 else 1 << 45, stream)

    (a, b), c = data.operands("normal", 2048, 2048, 2048), data.normal(2048, 2048)
    assert ape.explain(a, b).engine != "numpy"
    calls, real, out = [], device.Gpu.allocate, c.copy()
    monkeypatch.setattr(device.Gpu, "allocate", allocate)
    ape.set_workspace_limit(48 << 20)
    assert_contract(ape.gemm_fp32(a, b, out, out=out), a, b, c)
    assert len(calls) > 8
    assert "out of memory" in ape.explain(a, b).reason
    monkeypatch.undo()
    assert ape.explain(a, b).engine != "numpy"


def test_kernels_that_cannot_load_are_not_tried_again(paper, monkeypatch):
    def load(kernels):
        tries.append(1)
        raise TROUBLES["taken"]

    tries, paper.load = [], load
    monkeypatch.setattr(costs, "copies_pay", lambda problem, on_the_host: True)
    for _ in range(3):
        assert_contract(ape.matmul(A, B, algo="fp32b"), A, B)
    assert len(tries) == 1

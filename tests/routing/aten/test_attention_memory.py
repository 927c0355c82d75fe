"""On a nearly full card, routing gives PyTorch's result or PyTorch's error."""

import contextlib
from functools import partial

import pytest

import ape
from ape.dispatch import fast_path
from ape.dispatch.composed import Composed
from ape.errors import ApeMemoryError
from ape.routing import verdict
from tests.support.process import run_python
from tests.support.pytorch import enabled, leaves, outcomes, torch
from tests.torch.test_attention_function import THEIRS


@contextlib.contextmanager
def spare(n_bytes):
    torch.cuda.empty_cache()
    total = torch.cuda.get_device_properties(0).total_memory
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + n_bytes) / total)
    try:
        yield
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


@pytest.mark.gpu
@pytest.mark.hopper
@pytest.mark.parametrize("p", [0, 0.1])
@pytest.mark.parametrize("mebibytes", [450, 290])
def test_fewer_heads_run_at_a_time(mebibytes, p):
    *inputs, grad = leaves("cuda", *[(8, 16, 2048, 64)] * 4)

    def both_passes():
        torch.manual_seed(1)
        out = THEIRS(*inputs, dropout_p=p)
        return [x.cpu() for x in (out.detach(), *torch.autograd.grad(out, inputs, grad))]

    with enabled("auto"):
        expected = both_passes()
        with spare(mebibytes << 20):
            assert all(map(torch.equal, both_passes(), expected))
    assert outcomes() == {"attention": None, "attention gradients": None}


def out_of_memory(*_):
    raise ApeMemoryError("The GPU is out of memory.")


def test_a_pass_that_pytorch_cannot_take_over_raises_pytorchs_error(monkeypatch):
    inputs = leaves("cpu", *[(1, 2, 8, 16)] * 3)
    with enabled("fp32f"):
        result = THEIRS(*inputs)
        monkeypatch.setattr(Composed, "run", out_of_memory)
        for call in result.sum().backward, partial(THEIRS, *inputs, dropout_p=0.5):
            with pytest.raises(torch.OutOfMemoryError):
                call()
        torch.testing.assert_close(THEIRS(*[x[:, :1].detach() for x in inputs]), result[:, :1])
    assert ("attention", verdict.NO_MEMORY) in [row[:2] for row in ape.report().rows]


def test_a_product_whose_kernels_cannot_load_does_not_try_again(monkeypatch):
    x, tries = torch.ones(13, 13), []
    monkeypatch.setattr(fast_path, "run_uncompiled", lambda *_: out_of_memory(tries.append(1)))
    with enabled("fp32t"):
        assert all((x @ x == 13).all() for _ in range(3))
    assert ([row[:4] for row in ape.report().rows], len(tries)) == ([("mm", verdict.NO_MEMORY, 3, 3 * 2 * 13**3)], 1)


@pytest.mark.gpu
@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_a_frameworks_cache_makes_way_for_the_kernels(library):
    """A card that is really full would starve other tests, so loading is refused for as long as the cache is full."""
    code = f"""
        import cupy, torch, ape
        from ape.errors import ApeMemoryError
        from ape.native import library

        def is_full():
            return torch.cuda.memory_reserved() + cupy.get_default_memory_pool().total_bytes() > 1 << 29

        def load(*arguments):
            if is_full():
                print("refused")
                raise ApeMemoryError("The GPU is out of memory.")
            return real(*arguments)

        x, native = torch.ones(1024, 1024, device="cuda"), library.loaded()
        {library}.empty(1 << 28, **({{"device": "cuda"}} if {library} is torch else {{}}))
        real, native.ape_load_kernels = native.ape_load_kernels, load
        ape.enable("fp32f")
        print((x @ x).unique().item(), ape.report().share, is_full())
    """
    assert run_python(code).split() == ["refused", "1024.0", "1.0", "False"]

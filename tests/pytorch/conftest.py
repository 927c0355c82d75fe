from types import SimpleNamespace

import pytest


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    torch = pytest.importorskip("torch")
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("this build of PyTorch has no CUDA")
    torch.manual_seed(0)
    return request.param


@pytest.fixture
def algos(monkeypatch):
    """The `algo` of each product and convolution that reaches ape."""
    import ape
    from ape.api import shortcut
    from tests.pytorch.support import ape_torch

    seen, matmul = [], ape.matmul

    def product(a, b, **options):
        seen.append(options["algo"])
        return matmul(a, b, **options)

    def convolution(planned, arrays, options):
        seen.append(options[1])
        return shortcut.run(planned, arrays, options)

    monkeypatch.setattr(ape, "matmul", product)
    monkeypatch.setattr(ape_torch.windows, "shortcut", SimpleNamespace(run=convolution))
    return seen

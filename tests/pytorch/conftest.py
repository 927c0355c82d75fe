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
    """The `algo` of each product that reaches `ape.matmul`."""
    import ape

    seen, matmul = [], ape.matmul

    def recording(a, b, **options):
        seen.append(options["algo"])
        return matmul(a, b, **options)

    monkeypatch.setattr(ape, "matmul", recording)
    return seen

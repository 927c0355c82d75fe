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
    """The `algo` of each call that reaches `ape.matmul` or `ape.conv2d`."""
    import ape

    seen = []

    def recording(function):
        def call(*arrays, **options):
            seen.append(options["algo"])
            return function(*arrays, **options)

        return call

    for name in ("matmul", "conv2d"):
        monkeypatch.setattr(ape, name, recording(getattr(ape, name)))
    return seen

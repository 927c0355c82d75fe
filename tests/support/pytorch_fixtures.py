"""The fixtures that the tests of `ape.torch` and of the adapter for PyTorch share."""

import pytest

import ape
from ape.dispatch import fast_path
from ape.dispatch.uncompiled import uncompiled


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    torch = pytest.importorskip("torch")
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("this build of PyTorch has no CUDA")
    torch.manual_seed(0)
    return request.param


@pytest.fixture(autouse=True)
def disabled_afterwards():
    yield
    ape.disable()


@pytest.fixture
def algos(monkeypatch):
    """The `algo` of each product and convolution that reaches ape."""
    seen, run = [], fast_path.run_uncompiled

    def recording(planned, arrays, options):
        result = run(planned, arrays, options)
        seen.extend([x for x in options if isinstance(x, str)][:1])
        return result

    monkeypatch.setattr(fast_path, "run_uncompiled", recording)
    monkeypatch.setattr(fast_path, "run", uncompiled(recording))
    return seen


@pytest.fixture
def flags():
    """Sets every flag that decides between FP32 and TF32 to "ieee" or "tf32". They start at "ieee"."""
    backends = pytest.importorskip("torch").backends
    owners = backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn, backends.mkldnn.matmul, backends.mkldnn.conv
    before = [x.fp32_precision for x in owners]

    def set_all(value):
        for x in owners:
            x.fp32_precision = value

    set_all("ieee")
    yield set_all
    for x, value in zip(owners, before, strict=True):
        x.fp32_precision = value

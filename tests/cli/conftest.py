import pytest

from ape.cuda.runtime import device


@pytest.fixture
def no_gpu(monkeypatch):
    monkeypatch.setattr(device, "refusal", lambda ordinal: "the GPU is hidden")

"""The extras that install the commands' GPU libraries must be able to stand beside PyTorch's own pins."""

import tomllib

import pytest
from packaging.requirements import Requirement

from tests.support.process import ROOT

EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]

# For each CUDA, a default Linux build of PyTorch, and versions that its own requirements accept.
BUILDS = {
    "cu12": {
        "torch": "2.10.0",
        "cuda-bindings": "12.9.4",
        "nvidia-cublas-cu12": "12.8.4.1",
        "nvidia-cuda-nvrtc-cu12": "12.8.93",
        "nvidia-cuda-runtime-cu12": "12.8.90",
    },
    "cu13": {"torch": "2.11.0", "cuda-bindings": "13.0.3", "cuda-toolkit": "13.0.2"},
}


@pytest.mark.parametrize("cuda", BUILDS)
def test_each_cuda_extra_admits_a_build_of_pytorch(cuda):
    allowed = {x.name: x.specifier for x in map(Requirement, EXTRAS[cuda] + EXTRAS["torch"])}
    assert {name: version for name, version in BUILDS[cuda].items() if version not in allowed[name]} == {}

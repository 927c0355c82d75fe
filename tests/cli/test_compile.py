"""`python -m ape compile`, with a counter in NVRTC's place."""

import pytest

from ape.algos import Algo
from ape.cli.main import main
from ape.cuda.runtime import compiler, device
from ape.planner import catalogue
from ape.planner.choice import CUBLAS, HOPPER


@pytest.fixture
def compiles(monkeypatch, tmp_path):
    calls = []
    monkeypatch.setenv("APE_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(compiler, "compile_kernel", lambda *call: (calls.append(call) or b"a kernel", ""))
    monkeypatch.setattr(compiler, "version", lambda: (13, 0))
    monkeypatch.setattr(compiler, "known_capabilities", lambda: frozenset({(8, 0), (9, 0)}))
    return calls


def test_it_fills_the_cache_once(compiles, capsys):
    command = ["compile", "--architecture", "sm_80", "sm_90"]
    assert main(command) == main(command) == 0
    expected = [(kernel, "sm_80") for kernel in catalogue.of_products(CUBLAS, Algo.AUTO)]
    expected += [(kernel, "sm_90a") for kernel in catalogue.of_products(HOPPER, Algo.AUTO) + catalogue.of_attention()]
    assert (len(compiles), set(compiles)) == (len(expected), set(expected))
    assert [line.endswith(" 0 of them new.") for line in capsys.readouterr().out.splitlines()] == [0, 0, 1, 1]


def test_an_algo_without_fused_attention(compiles):
    assert main(["compile", "--architecture", "sm_90a", "--algo", "fp32b"]) == 0
    assert {kernel for kernel, _ in compiles} == set(catalogue.of_products(HOPPER, Algo.FP32B))


def test_without_a_gpu_it_asks_for_an_architecture(compiles, monkeypatch, capsys):
    monkeypatch.setattr(device, "refusal", lambda ordinal: "no driver")
    assert (main(["compile"]), compiles) == (1, [])
    assert "--architecture sm_90a" in capsys.readouterr().err


def test_an_architecture_that_nvrtc_lacks(compiles, capsys):
    assert (main(["compile", "--architecture", "sm_80", "sm_999"]), compiles) == (1, [])
    assert "cannot compile for sm_999" in capsys.readouterr().err


def test_a_cache_that_cannot_be_written_is_an_error(compiles, tmp_path, capsys):
    (tmp_path / "kernels").touch()
    assert main(["compile", "--architecture", "sm_80"]) == 1
    assert "APE_CACHE_DIR" in capsys.readouterr().err

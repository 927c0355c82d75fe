"""The programs beside the package run, and print what they promise."""

import importlib
import os
import re
from dataclasses import replace

import pytest

import ape
from tests.support.launcher import APE_RUN, calls_taken, outcome
from tests.support.process import ROOT, python


def quick_start(output):
    errors = re.findall(r"relative error (\S+)", output)
    assert len(errors) == 5
    assert all(float(error) < 3e-6 for error in errors)
    assert "agrees with NumPy: True" in output


def c_interface(output):
    assert "Agrees with NumPy: True" in output


def explain_hard_data(output):
    ordinary, spiked, opposed = output.strip().split("\n\n")
    assert "Repaired entries: 0." in ordinary
    assert "fp32b redid" in spiked
    assert "fp32b on the numpy engine" in opposed
    assert [float(worst) < 16 for worst in re.findall(r"off by (\S+)", output)] == [True] * 3


def dask_blocks(output):
    assert "24 products of blocks on 2 workers" in output
    assert 0 < float(re.search(r"Relative error (\S+)", output)[1]) < 3e-6
    assert "Agrees with FP64: True" in output


def pretrained(output):
    errors = {name: float(error) for name, error in re.findall(r"(\w+) +relative error (\S+),", output)}
    assert 0 < errors["fp32f"] < 3e-6 < errors["tf32"]  # so the model's products did go through ape
    assert "predicts the same tokens: True" in output


CHECKS = {check.__name__: check for check in (quick_start, c_interface, explain_hard_data, dask_blocks, pretrained)}
NEEDS = {"dask_blocks": ("dask.array", "distributed"), "pretrained": ("torch", "transformers")}
APPLICATIONS = ("knn", "kmeans", "bert", "cnn", "lu")


def test_every_example_is_tested():
    names = {path.stem for path in (ROOT / "examples").glob("*.py")}
    assert names == {*CHECKS, *APPLICATIONS, "__init__", "comparison", "dask_workers"}


@pytest.mark.gpu
@pytest.mark.hopper
def test_dask_workers():
    pytest.importorskip("distributed", reason="Dask is not installed: it comes with the dev extra")
    status, output, errors = outcome(ROOT, *APE_RUN, "--report", "-m", "examples.dask_workers")
    assert (status, output, calls_taken(errors)) == (0, "Agrees with FP64: True\n", 8)


@pytest.mark.parametrize("name", CHECKS)
def test_example(name):
    for module in NEEDS.get(name, ()):
        pytest.importorskip(module, reason=f"{module} is not installed: it comes with the dev extra")
    if name == "pretrained" and os.environ.get("HF_HUB_OFFLINE"):
        pytest.skip("HF_HUB_OFFLINE is set, and the example downloads a model")
    CHECKS[name](python("-m", f"examples.{name}"))


@pytest.fixture
def torch():
    """PyTorch, with the flags that a comparison sets put back afterwards."""
    torch = pytest.importorskip("torch")
    matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
    before = matmul.fp32_precision, cudnn.conv.fp32_precision, cudnn.benchmark
    yield torch
    matmul.fp32_precision, cudnn.conv.fp32_precision, cudnn.benchmark = before


@pytest.mark.parametrize("name", [name for name in APPLICATIONS if name != "lu"])
def test_an_application_agrees_and_would_not_under_tf32(name, torch, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)  # a GPU draws other inputs, with other near-ties
    application, compare = (importlib.import_module(f"examples.{x}") for x in (name, "comparison"))
    assert compare.compare(application.APPLICATION, small=True).agrees
    precision = ape.torch.precision
    monkeypatch.setattr(ape.torch, "precision", lambda algo: precision("tf32"))
    assert not compare.compare(application.APPLICATION, small=True).agrees


def test_the_lu_agrees_and_would_not_without_refinement(torch):
    lu, compare = (importlib.import_module(f"examples.{x}") for x in ("lu", "comparison"))
    assert compare.compare(lu.APPLICATION, small=True).agrees
    rough = replace(lu.APPLICATION, with_ape=lambda a, b, algo: ape.linalg.solve(a.float(), b.float()).double())
    assert not compare.compare(rough, small=True).agrees


def test_an_application_as_a_program():
    pytest.importorskip("torch")
    output = python("-m", "examples.kmeans", CUDA_VISIBLE_DEVICES="")
    assert "the answers agree" in output
    assert "Speed was not measured" in output

"""The programs beside the package run, and print what they promise."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.targets import ALGOS

ROOT = Path(__file__).parents[1]


def python(*arguments, status=0):
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    done = subprocess.run(
        [sys.executable, *arguments], cwd=ROOT, env={**os.environ, "PYTHONPATH": path}, capture_output=True, text=True
    )
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done.stdout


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


CHECKS = {check.__name__: check for check in (quick_start, c_interface, explain_hard_data, dask_blocks)}
NEEDS = {"dask_blocks": ("dask.array", "distributed")}


@pytest.mark.parametrize("example", sorted((ROOT / "examples").glob("*.py")), ids=lambda path: path.stem)
def test_example(example):
    for module in NEEDS.get(example.stem, ()):
        pytest.importorskip(module, reason=f"{module} is not installed: it comes with the dev extra")
    CHECKS[example.stem](python(example))


def test_error_against_size():
    rows = [line.split() for line in python("paper_repro/error_against_size.py", "--size", "16", "65").splitlines()[1:]]
    assert [row[:2] for row in rows] == [[size, algo] for size in ("16", "65") for algo in ALGOS]
    assert all(0 < float(mean) <= float(maximum) < 87 * 2**-24 for _, _, maximum, mean, *_ in rows)


def test_benchmark_runs_every_row():
    output = python("-m", "benchmarks.fp32", "--tiny")
    assert output.count("kept;") == output.count("x of ") > 20
    assert all(row in output for row in ("workspace", "cold cache", "warm cache"))
    assert "nan s" not in output


def test_benchmark_selects_rows():
    output = python("-m", "benchmarks.fp32", "--tiny", "any+cublas+inf", "tn")
    assert output.splitlines()[-1].startswith("2 rows")
    python("-m", "benchmarks.fp32", "--tiny", "nonesuch", status=2)


def test_the_integer_benchmark_runs_its_rows():
    assert python("-m", "benchmarks.integers", "--tiny").count(" exact; ") == 6


def test_the_shapes_benchmark_runs_every_group():
    pytest.importorskip("torch")
    output = python("-m", "benchmarks.shapes", "--tiny", "--verbose")
    assert output.count("kept;") == 78 + 7 + 300 + 4
    assert output.splitlines()[-1].startswith("16 rows")


def test_the_programs_benchmark_runs_every_group():
    pytest.importorskip("torch")
    output = python("-m", "benchmarks.programs", "--tiny")
    assert output.splitlines()[-1].startswith(f"{3 + 23 + 9 + 1 + 2} rows")
    assert all(float(error) < 1e-5 for error in re.findall(r"error (\S+)/", output))

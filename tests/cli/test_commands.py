"""The commands of `python -m ape`."""

import subprocess
import sys

import numpy as np
import pytest

import ape
from ape.algos import FLOAT32_ALGOS
from ape.cli.main import main
from ape.measure import data
from tests.support.process import ROOT
from tests.support.targets import ALGOS

QUICK = ["--seconds", "0.001"]


def table(output):
    return [line.split() for line in output.splitlines() if line.lstrip()[:1].isdigit()]


@pytest.mark.parametrize(("arguments", "status"), [(["--version"], 0), (["bench", "--help"], 0), (["nonesuch"], 2)])
def test_runs_as_a_module(arguments, status):
    done = subprocess.run([sys.executable, "-m", "ape", *arguments], cwd=ROOT, capture_output=True)
    assert done.returncode == status
    assert bool(done.stderr) == bool(status)


def test_demo_without_a_gpu(no_gpu, capsys):
    assert main(["demo"]) == 0
    output = capsys.readouterr().out
    singles, doubles = ({x.split()[0]: x for x in part.splitlines() if x} for part in output.split("of float64"))
    assert all(singles[algo].count("e-0") == 4 for algo in ALGOS)
    assert doubles["fp64r"].count("e-1") == 4
    assert "Speeds were not measured: the GPU is hidden." in output


@pytest.mark.gpu
def test_demo_with_a_gpu(capsys):
    assert main(["demo"]) == 0
    assert "TFLOP/s" in capsys.readouterr().out


def test_info(no_gpu, capsys, monkeypatch, tmp_path):
    monkeypatch.setenv("APE_CACHE_DIR", str(tmp_path))
    assert main(["info"]) == 0
    fields = {line[:15].strip(): line[15:] for line in capsys.readouterr().out.splitlines()}
    assert (fields["ape"], fields["numpy"]) == (ape.__version__, np.__version__)
    assert fields["hopper engine"] == fields["cublas engine"] == "unavailable: the GPU is hidden"
    assert fields["numpy engine"] == "available"
    assert fields["kernel cache"] == str(tmp_path)


def test_bench_measures_and_validates_fp64(capsys):
    assert (
        main(["bench", "--size", "40", "--dtype", "fp64", "complex128", "--engine", "numpy", "--iterations", "1"]) == 0
    )
    assert capsys.readouterr().out.count("fp64r on numpy") == 2


def test_bench_measures_every_combination(capsys):
    flags = "--size 8 --size 3X5x7 --layout nt TN --data uniform --algo FP32B auto --engine numpy"
    assert main(["bench", *flags.split(), *QUICK]) == 0
    rows = table(capsys.readouterr().out)
    assert [row[:4] for row in rows] == [
        [size, layout, "uniform", algo]
        for size in ("8", "3x5x7")
        for layout in ("NT", "TN")
        for algo in ("NumPy", "fp32b", "auto")
    ]
    assert all(float(row[7]) < 1e-6 for row in rows)
    assert rows[1][9:] == ["fp32b", "on", "numpy"]


def test_bench_says_when_it_measures_no_gpu(no_gpu, capsys):
    assert main(["bench", "--size", "4", *QUICK]) == 0
    output = capsys.readouterr().out
    assert "No GPU is measured: the GPU is hidden." in output
    assert [row[3] for row in table(output)] == ["NumPy", *FLOAT32_ALGOS]


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ("", "demo,info,bench"),
        ("demo extra", "extra"),
        ("bench --siz 4", "--siz"),
        *((f"bench --size {size}", "--size") for size in ("", "0", "-4", "4x4", "4x0x4", "1.5", "big", "9" * 30)),
        *((f"bench --seconds {seconds}", "--seconds") for seconds in ("0", "nan", "inf", "soon")),
        *((f"bench --{flag} nonesuch", f"--{flag}") for flag in ("layout", "algo", "engine", "data")),
    ],
)
def test_a_bad_argument_is_one_line(arguments, named, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(arguments.split())
    output, error = capsys.readouterr()
    assert not output
    assert error.count("\n") == 1
    assert named in error


def test_a_missing_engine_is_one_line_before_any_timing(no_gpu, capsys):
    assert main(["bench", "--engine", "numpy", "hopper"]) == 1
    assert capsys.readouterr() == ("", "ape: --engine hopper cannot run here: the GPU is hidden.\n")


def test_running_out_of_memory_is_one_line(no_gpu, capsys, monkeypatch):
    def exhausted(*arguments):
        raise MemoryError("no room")

    monkeypatch.setattr(data, "operands", exhausted)
    assert main(["bench"]) == 1
    assert capsys.readouterr().err == "ape: Out of memory: no room\n"

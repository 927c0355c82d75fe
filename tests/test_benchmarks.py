"""Each benchmark runs at a tiny size, checks its results, and saves them."""

import gc
import json
import math
import re
import shutil
import weakref

import pytest

from benchmarks.command import parser_for
from benchmarks.report import Line, compared, report
from tests.support.process import ROOT, python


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
    assert python("-m", "benchmarks.integers", "--tiny").count(" exact; ") == 5


def test_the_shapes_benchmark_runs_every_group():
    pytest.importorskip("torch")
    output = python("-m", "benchmarks.shapes", "--tiny", "--verbose")
    assert output.count("kept;") == 60 + 11 + 300
    assert output.splitlines()[-1].startswith("16 rows")


def test_the_calls_benchmark_checks_every_shape_against_both_peers():
    pytest.importorskip("torch")
    output = python("-m", "benchmarks.calls", "--tiny", "--verbose")
    assert output.count("kept;") == 2 * (17 + 9 + 60)
    assert all(f"{peer}: geometric mean" in output for peer in ("torch.mm", "numpy.matmul"))
    assert all(f"{name}, against torch.mm" in output for name in ("float16", "float64", "complex64"))
    assert "the first call at a new shape" in output
    assert output.splitlines()[-1].startswith(f"{5 + 3 * 4} rows")


def test_the_programs_benchmark_runs_every_group():
    pytest.importorskip("torch")
    output = python("-m", "benchmarks.programs", "--tiny")
    assert output.splitlines()[-1].startswith(f"{2 + 1 + 2} rows")
    assert all(float(error) < 1e-5 for error in re.findall(r"error (\S+)/", output))


def test_the_benchmark_of_whole_programs():
    pytest.importorskip("torch")
    *_, unet, fno, mean, _ = python("-m", "benchmarks.switch", "--tiny", "unet3d", "fno").splitlines()
    assert (unet.split()[1:7:5], fno.split()[1:7:5], mean.split()[0]) == (["unet3d", "100%"], ["fno", "100%"], "mean")


def test_the_benchmark_of_solvers():
    pytest.importorskip("torch")
    output = python("-m", "benchmarks.solvers", "--tiny", "torch+32768")
    assert len(residuals := re.findall(r"(\S+); (\S+)$", output, re.M)) == 6
    assert all(float(ours) < 3 * float(theirs) for ours, theirs in residuals)


def test_the_benchmark_of_decompositions():
    pytest.importorskip("torch")
    output = python("-m", "benchmarks.decompositions", "--tiny")
    assert len(errors := re.findall(r"(\S+); \S+$", output, re.M)) == 10
    assert max(map(float, errors)) < 1e-5


def test_the_benchmark_of_scientific_programs():
    pytest.importorskip("torch"), pytest.importorskip("jax")
    output = python("-m", "benchmarks.science", "--tiny")
    assert len(errors := re.findall(r"(\S+); \S+$", output, re.M)) == 3
    assert max(map(float, errors)) < 2e-6


@pytest.mark.parametrize(
    ("library", "names"),
    [
        ("torch", ["soap", "tebd", "lstsq", "matrix_exp"]),
        ("sklearn", ["sklearn"]),
        ("gpytorch", ["gpytorch"]),
        ("jax", ["jax_ode"]),
    ],
)
def test_the_benchmark_of_jobs_from_libraries(library, names, tmp_path):
    pytest.importorskip("torch"), pytest.importorskip(library)
    python("-m", "benchmarks.jobs", "--tiny", *names, "--out", tmp_path)
    rows = json.loads((tmp_path / "jobs.json").read_bytes())["rows"]
    assert [row["name"] for row in rows] == names
    for row in rows:
        assert 0 < row["error"] < (1e-4 if row["dtype"] == "float32" else 1e-12)
        assert row["share"] > 0.9 or row["name"] == "lstsq"  # which ape takes only on a GPU
        assert ("tf32_error" in row) == (row["name"] == "matrix_exp")


def test_a_job_that_is_absent_broken_or_wrong_loses_no_other():
    torch = pytest.importorskip("torch")
    from ape.measure.machine import CPU
    from ape.routing import switch
    from benchmarks.jobs import Job, lines
    from benchmarks.setting import Setting

    def job(under_ape):
        return Job(lambda at, dtype: lambda: (torch.tensor([under_ape() if switch.algo else 1], dtype=dtype),))

    jobs = {"absent": lambda: __import__("nonesuch"), "broken": lambda: 1 / 0, "off": lambda: 1.001}
    jobs |= {"nan": lambda: math.nan, "right": lambda: 1}
    absent, broken, *others = lines({name: job(x) for name, x in jobs.items()}, Setting(CPU))
    assert "needs nonesuch" in absent.text
    assert "ZeroDivisionError" in broken.text
    assert [(line.met, line.row) for line in (absent, broken)] == [(False, None)] * 2
    assert [line.row["right"] for line in others] == [False, False, True]


def test_the_benchmark_of_verdicts():
    pytest.importorskip("torch")
    output = python("-m", "benchmarks.verdicts", "--tiny")
    assert (output.count("handed back"), output.count("3 of 3"), output.count("never repeat")) == (4, 2, 1)


def test_the_benchmark_of_attention():
    pytest.importorskip("torch")
    output = python("-m", "benchmarks.attention", "--tiny")
    assert output.splitlines()[-1].startswith(f"{18 + 1 + 7 + 1 + 1} rows")
    assert max(float(error) for pair in re.findall(r"(\S+); (\S+)", output) for error in pair) < 2e-6


def test_the_benchmark_of_convolutions():
    pytest.importorskip("torch")
    output = python("-m", "benchmarks.convolutions", "--tiny", "--channels-last", "forms", "VGG-16")
    assert output.splitlines()[-1].startswith(f"{27 + 9 + 2} rows")
    assert max(float(error) for error in re.findall(r"(\S+); ", output)) < 2e-6


def test_the_benchmark_of_fp64():
    output = python("-m", "benchmarks.fp64", "--tiny")
    assert (output.count("fp64r on numpy"), output.count("WRONG")) == (34, 0)


def test_the_benchmark_of_matrices_from_real_computations():
    pytest.importorskip("torch")
    output = python("-m", "benchmarks.science_data", "--tiny")
    assert (output.count(" on numpy"), output.count("WRONG")) == (16, 0)


def test_the_benchmark_of_narrow_types():
    pytest.importorskip("torch")
    output = python("-m", "benchmarks.narrow", "--tiny")
    assert output.count(" right; ") == 9
    assert output.splitlines()[-1].startswith("9 rows")


def test_the_benchmark_of_the_cpu():
    assert python("-m", "benchmarks.host", "--tiny").count(" ms\n") == 16


@pytest.mark.gpu
def test_no_finaliser_runs_while_a_replay_is_captured():
    torch = pytest.importorskip("torch")
    from benchmarks.replay import Replayer

    x, was_capturing = torch.ones(8, device="cuda"), []

    def leave_garbage():
        def cycle():
            return cycle

        weakref.finalize(cycle, lambda: was_capturing.append(torch.cuda.is_current_stream_capturing()))

    def step():
        leave_garbage()
        x.add_(len([[] for _ in range(10 * gc.get_threshold()[0])]))

    assert Replayer().seconds([step] * 3) > 0
    gc.collect()
    assert gc.isenabled()
    assert was_capturing == [False] * 4


def test_rows_are_saved_as_paper_repro_saves_them(tmp_path):
    python("-m", "benchmarks.fp32", "--tiny", "any+nan", "--out", tmp_path / "new")
    saved = json.loads((tmp_path / "new" / "fp32.json").read_bytes(), parse_constant=pytest.fail)
    assert saved.keys() == json.loads((ROOT / "tests" / "results_v1" / "int16.json").read_bytes()).keys()
    assert (saved["format"], saved["version"], saved["speeds_measured"]) == ("ape-result", 1, False)
    assert [(row["engine"], row["right"]) for row in saved["rows"]] == [("hopper", True), ("cublas", True)]


def test_a_wrong_result_fails_even_a_tiny_run(tmp_path, capsys):
    options = parser_for("some", None).parse_args(["--tiny", "--out", str(tmp_path)])
    assert report([Line(True, "fast", compared((1, 2), (math.nan,), False))], options, "CPU") == 1
    assert "1 WRONG" in capsys.readouterr().out
    (row,) = json.loads((tmp_path / "some.json").read_bytes())["rows"]
    assert row == {"seconds": 1, "native_seconds": 2, "error": None, "right": False}


def test_a_folder_that_cannot_be_made_is_refused_before_measuring(tmp_path):
    (tmp_path / "file").touch()
    output = python("-m", "benchmarks.integers", "--tiny", "--out", tmp_path / "file", status=1)
    assert "File exists" in output
    assert "exact" not in output


@pytest.mark.gpu
def test_the_benchmark_of_a_c_program():
    if not shutil.which("nvcc"):
        pytest.skip("nvcc is not installed")
    output = python("-m", "benchmarks.from_c", "--tiny")
    assert (output.count("gemm "), output.count("the host's time"), output.count("the first call")) == (5, 5, 1)


@pytest.mark.gpu
def test_the_benchmark_of_level_3():
    if not shutil.which("nvcc"):
        pytest.skip("nvcc is not installed")
    output = python("-m", "benchmarks.level3", "--tiny", "large", "torch")
    assert (output.count("with other bits") > 3, output.count(" bits"), output.count("residuals")) == (True, 7, 3)

"""The types, clocks, checks and outputs of `python -m ape bench`."""

import json
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import ape
from ape.cli.main import main
from ape.cuda.runtime import device
from ape.dispatch import settings
from ape.measure import data, kernels, machine, timing
from ape.measure.accuracy import IntegerReference, Reference
from ape.measure.dtypes import TYPES
from tests.support.errors import refused


@pytest.fixture
def bench(capsys):
    def rows(flags, status=0):
        assert main(["bench", "--json", "--iterations", "2", *flags.split()]) == status
        return json.loads(capsys.readouterr().out)["rows"]

    return rows


@pytest.mark.parametrize("dtype", TYPES)
def test_every_type_passes_on_plain_data(dtype, bench):
    rows = bench(f"--engine numpy --dtype {dtype} --size 33x20x70 --layout TN --data random zero ones pattern")
    assert {(row["dtype"], row["m"], row["n"], row["k"]) for row in rows} == {(dtype, 33, 20, 70)}
    assert {(row["algo"] == "NumPy", row["valid"]) for row in rows} == {(True, None), (False, True)}
    assert all(row["error"] < 4e-3 for row in rows)


def test_a_file_gives_layouts_unless_the_flag_does(bench, tmp_path):
    (tmp_path / "shapes.csv").write_text("m,n,k,op\n2,3,4,TN\n5,6,7,\n")
    flags = f"--device cpu --algo auto --size 8 --shapes {tmp_path / 'shapes.csv'}"
    assert [(row["m"], row["layout"]) for row in bench(flags)[::2]] == [(8, "NN"), (2, "TN"), (5, "NN")]
    assert {row["layout"] for row in bench(flags + " --layout TT")} == {"TT"}


def test_a_threshold_decides_the_status(bench):
    flags = "--device cpu --size 16 --algo fp32f"
    assert bench(flags + " --threshold 1e-12", status=1)[1]["valid"] is False
    assert bench(flags + " --threshold 1e-5")[1]["valid"] is True
    assert {(row["valid"], row["error"]) for row in bench(flags + " --no-validate")} == {(None, None)}


@pytest.mark.parametrize("kind", ["normal", "zero", "nan"])
def test_a_result_left_unwritten_fails_and_iterations_are_counted(kind, capsys, monkeypatch):
    calls = []
    monkeypatch.setattr(ape, "gemm_fp32", lambda *operands, **options: calls.append(1))
    assert main(f"bench --device cpu --size 4 --algo auto --data {kind} --iterations 7".split()) == 1
    output, error = capsys.readouterr()
    assert output.endswith("FAILED\n")
    assert (error, len(calls)) == ("ape: 1 of 1 results failed validation.\n", 1 + 7)


def test_references_wrap_and_overflow_as_the_result_does():
    a = np.full((2, 3), 127, np.int8)
    assert IntegerReference(a, a.T, np.int8).error(a @ a.T).frobenius == 0
    assert IntegerReference(a, a.T, np.int32).error(a @ a.T).frobenius == 1
    x = np.full((1, 1), 256, np.float16)
    assert Reference(x, x, np.float16).error(np.full_like(x, np.inf)).worst == 0


def test_the_pattern_is_fixed():
    a, b = data.operands("pattern", data.Size(2, 2, 3), np)
    assert (a.tolist(), b.tolist()) == ([[-3, -1, 1], [-2, 0, 2]], [[-3, 0], [-2, 1], [-1, 2]])


def test_an_algo_is_left_out_for_a_type_that_it_does_not_take(bench):
    rows = bench("--device cpu --size 4 --dtype fp32 int16 --algo fp32b int16")
    assert [row["algo"] for row in rows] == ["NumPy", "fp32b", "NumPy", "int16"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--algo naive", "for a GPU"),
        ("--timing queued", "for a GPU"),
        ("--engine hopper", "does not run on --device cpu"),
        ("--dtype int8 --algo fp32f", "cannot multiply"),
        ("--dtype int8 --data nan", "for floats"),
        ("--no-validate --threshold 1", "no use"),
        ("--shapes nonesuch.csv", "cannot be read"),
        ("--tile 128x64", "hopper engine"),
        ("--tile 100x64", "`tile` is (100, 64)"),
        ("--team 9", "from 1 to 8"),
        ("--slices 2 --width 16", "takes no `width`"),
        ("--kernel model --width 16", "`kernel` is 'model'"),
    ],
)
def test_what_cannot_be_measured_is_one_line_before_any_timing(flags, cause, capsys):
    assert main(["bench", "--device", "cpu", *flags.split()]) == 1
    output, error = capsys.readouterr()
    assert (output, error.count("\n")) == ("", 1)
    assert cause in error


@pytest.mark.parametrize("has_tqdm", [True, False])
def test_progress_stays_out_of_the_output(has_tqdm, capsys, monkeypatch):
    if has_tqdm:
        pytest.importorskip("tqdm")
    else:
        monkeypatch.setitem(sys.modules, "tqdm", None)
    assert main(["bench", "--device=cpu", "--size=4", "--algo=auto", "--iterations=1", "--progress"]) == 0
    output, error = capsys.readouterr()
    assert output.count("\n") == 4
    assert ("/2 " if has_tqdm else "needs tqdm") in error


def test_the_queued_clock_delays_until_the_host_is_ahead(monkeypatch):
    delays, enough = [], [0.01]
    stream = SimpleNamespace(get_current_stream=lambda: SimpleNamespace(ptr=0))
    place = machine.Place("paper card", SimpleNamespace(cuda=stream), "SGEMM", 0)
    monkeypatch.setattr(device, "gpu", lambda ordinal: None)
    monkeypatch.setattr(kernels, "delay", lambda gpu, seconds, stream: delays.append(seconds))
    monkeypatch.setattr(
        timing, "_between_events", lambda step, place, n: (2.0 * n, True) if delays[-1] > enough[0] else (1e9, False)
    )
    assert timing.seconds(list, place, calls=40, clock="queued") == 2
    enough[0] = 1e9
    with refused(ValueError, "waits for the GPU"):
        timing.seconds(list, place, calls=1, clock="queued")


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["fp32", "fp16", "bf16", "bf16xfp32", "int8:int32"])
def test_the_naive_kernel_and_the_peer(dtype, bench):
    peer, naive = bench(f"--dtype {dtype} --algo naive --size 33x20x70 --layout TN")
    assert naive["valid"]
    assert peer["error"] < 1e-2


@pytest.mark.gpu
@pytest.mark.parametrize("clock", timing.CLOCKS)
def test_every_clock(clock, bench):
    rows = bench(f"--device 0 --algo native --size 64 --data pattern --timing {clock}")
    assert [(row["timing"], row["error"]) for row in rows] == [(clock, 0)] * 2


@pytest.mark.gpu
@pytest.mark.hopper
@pytest.mark.parametrize(("flags", "ran"), [("--tile 128x64 --slices 2", "fp32f"), ("--width 16 --team 2", "fp32t")])
def test_an_override_picks_the_kernel(flags, ran, bench):
    assert bench(f"--algo auto --size 70x90x300 {flags}")[1]["ran"].startswith(f"{ran} on hopper")
    assert settings.override is None

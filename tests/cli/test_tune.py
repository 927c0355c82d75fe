"""`python -m ape tune`: its candidates, its verdicts, and what it saves."""

from dataclasses import replace

import numpy as np
import pytest

import ape
from ape.cli import candidates, tune
from ape.cli.main import main
from ape.cuda.runtime import device
from ape.dispatch import settings
from ape.measure import machine, timing
from ape.measure.data import Size
from ape.planner import tuning
from ape.planner.tuning import UNTUNED, Key
from ape.problem import Override
from tests.support.problems import H100, packed_program, problem

NATIVE, PACKED = Override("native"), Override("packed")


@pytest.mark.parametrize("size", [(1, 1, 1), (16, 4096, 4096), (129, 77, 500_000), (8192, 8192, 8192)], ids=str)
def test_every_candidate_can_be_saved_and_planned(size):
    field = candidates.for_size(Size(*size), H100)
    assert len(set(field)) == len(field) <= 40
    assert {override.kernel for override in field} == set(tuning.FIELDS)
    for override in field:
        assert tuning.override_of(tuning.fields_of(override)) == override
        if override.tile:
            plan = packed_program(replace(problem(*size), override=override))
            assert max(next(x for x in plan.steps if x.kernel.name == "packed").args.plane_count, 1) == override.slices


@pytest.mark.parametrize(
    ("native", "wrong", "winner"), [(5, (), NATIVE), (5, (NATIVE,), None), (9.7, (), None), (20, (), None)], ids=str
)
def test_a_winner_is_accurate_and_clearly_faster(native, wrong, winner):
    times = {UNTUNED: 10, NATIVE: native, PACKED: 9.8}
    verdict = tune.contest([NATIVE, PACKED], times.get, lambda override: override not in wrong)
    assert verdict == tune.Verdict(winner, 10, times[winner or UNTUNED], len(wrong))


def test_one_lucky_timing_does_not_win():
    luck = iter([1])
    assert tune.contest([NATIVE], lambda x: next(luck, 11) if x == NATIVE else 10, lambda x: True).winner is None


@pytest.fixture
def paper_card(monkeypatch):
    """The CPU multiplies, and the native product is said to take half the time of any other."""
    monkeypatch.setattr(tune, "_hopper", lambda wanted: machine.CPU)
    monkeypatch.setattr(device, "card", lambda ordinal: H100)
    monkeypatch.setattr(timing, "seconds", lambda *arguments, clock: 1 if settings.override == NATIVE else 2)


def test_the_winner_is_saved_unless_the_run_is_dry(paper_card, tuning_file, capsys):
    assert main(["tune", "--size", "8x9x10", "--dry-run"]) == 0
    assert not tuning_file.exists()
    assert main(["tune", "--size", "8x9x10", "--layout", "NN", "TN"]) == 0
    assert tuning.read(tuning_file) == {Key("H100", 132, 8, 9, 10): NATIVE}
    assert capsys.readouterr().out.count("--kernel native") == 2


def test_a_wrong_result_loses_its_entry(paper_card, tuning_file, monkeypatch):
    def skewed(a, b, *, out, **options):
        out[...] = a @ b * np.float32(1 + 2e-6 * (settings.override == NATIVE))

    tuning.save(tuning_file, {Key("H100", 132, 64, 64, 64): NATIVE})
    monkeypatch.setattr(ape, "gemm_fp32", skewed)
    assert main(["tune", "--size", "64"]) == 0
    assert tuning.read(tuning_file) == {}


def test_a_newer_file_stops_the_run_before_any_timing(paper_card, tuning_file, capsys):
    tuning_file.write_text(newer := '{"format": "ape-tuning", "version": 2}')
    assert main(["tune", "--size", "8"]) == 1
    output, error = capsys.readouterr()
    assert (output, tuning_file.read_text()) == ("", newer)
    assert "`version` is 2" in error


@pytest.mark.parametrize(("flags", "cause"), [("", "--size"), ("--size 8", "hidden"), ("--size 8 --device cpu", "CPU")])
def test_what_cannot_be_tuned(flags, cause, capsys, monkeypatch):
    monkeypatch.setattr(device, "refusal", lambda ordinal: "the GPU is hidden")
    assert main(["tune", *flags.split()]) == 1
    assert cause in capsys.readouterr().err


@pytest.mark.gpu
@pytest.mark.hopper
def test_on_a_gpu_every_candidate_runs_and_the_planner_follows_the_file(tuning_file, capsys):
    assert main(["tune", "--size", "70x130x520", "--seconds", "1e-5"]) == 0
    assert "70x130x520" in capsys.readouterr().out
    card, xp = device.card(0), machine.gpu().xp
    tuning.save(tuning_file, {Key(card.name, card.sms, 5, 3, 11): Override("packed", tile=(128, 64), slices=1)})
    tuning.loaded.cache_clear()
    explanation = ape.explain(xp.ones((5, 11), np.float32), xp.ones((11, 3), np.float32))
    assert (explanation.algo, explanation.engine) == ("fp32f", "hopper")

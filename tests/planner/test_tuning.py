"""The tuning file, and when the planner follows it."""

import json
import os
import stat
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from ape.arrays import HOST
from ape.cli import info
from ape.cuda.runtime import device
from ape.planner import tuning
from ape.planner.plan import plan
from ape.planner.tuning import Key
from ape.problem import Override
from tests.support.errors import refused
from tests.support.problems import H100, dense, problem

SAMPLE = Path(__file__).with_name("tuning_v1.json").read_bytes()
TABLE = {
    Key("H100", 132, 16, 4096, 4096): Override("streamed", width=16, cluster_size=4, planes=1),
    Key("H100", 132, 512, 512, 8192): Override("packed", tile=(128, 64), slices=4),
    Key("H100", 132, 2048, 2048, 2048): Override("native"),
}
TUNED = problem(2048, 2048, 2048)


@pytest.fixture(autouse=True)
def file(tuning_file, paper):
    tuning_file.write_bytes(SAMPLE)
    return tuning_file


def edited(entry=None, **fields):
    document = json.loads(SAMPLE)
    (document if entry is None else document["entries"][entry]).update(fields)
    return json.dumps(document).encode()


def test_version_1_opens(file):
    assert tuning.read(file) == TABLE


def test_the_planner_follows_the_file_unless_told_not_to():
    assert plan(TUNED, 1 << 30).engine == "cublas"
    assert plan(replace(TUNED, override=tuning.UNTUNED), 1 << 30).engine == "hopper"


@pytest.mark.parametrize(
    "other",
    [
        problem(2048, 2048, 2047),
        problem(2048, 2048, 2048, "auto_strict"),
        problem(2048, 2048, 2048, engine="cublas"),
        problem(2048, 2048, 2048, device=HOST),
        replace(TUNED, batch_invariant=True),
        replace(TUNED, amplifies=True),
        replace(TUNED, override=Override("packed")),
        replace(TUNED, a=TUNED.a._replace(dtype=np.dtype(np.float16))),
        replace(TUNED, **dict.fromkeys(("a", "b", "out"), dense(2, 2048, 2048))),
    ],
)
def test_other_products_are_left_alone(other):
    assert plan(other, 1 << 30).problem.override == other.override


@pytest.mark.parametrize("change", [{"name": "H200"}, {"sms": 114}, {"capability": (8, 0)}], ids=str)
def test_other_cards_are_left_alone(change):
    assert tuning.applied(TUNED, replace(H100, **change)) is TUNED


@pytest.mark.parametrize("name", [" NVIDIA H100 ", "NVIDIA\xa0H100", "NVIDIA\tH100\0", "Nvidia  h100\u200b"], ids=ascii)
def test_a_cards_name_may_be_spaced_in_any_way(name, file):
    file.write_bytes(edited(2, card=name))
    assert tuning.applied(TUNED, replace(H100, name="NVIDIA H100")).override == Override("native")
    tuning.save(file, {Key("NVIDIA H100", 132, 2048, 2048, 2048): None})
    assert list(tuning.read(file)) == list(TABLE)[:2]


def test_info_says_which_entries_are_for_no_card_here(file, monkeypatch):
    monkeypatch.setattr(device, "gpu_count", lambda: 1)
    file.write_bytes(edited(0, card="H1OO"))
    assert [text for _, text in info._files()][1:] == [
        f"{file} (entries: 3)",
        "unused entries: 1, as no Hopper GPU here is named 'H1OO' and has 132 SMs",
    ]


DAMAGED = {
    "empty": b"",
    "cut": SAMPLE[:200],
    "binary": bytes(range(128, 256)),
    "deep": b"[" * 100_000,
    "a list": b"[]",
    "foreign": edited(format="other"),
    "newer": edited(version=2),
    "version true": edited(version=True),
    "no entries": edited(entries=None),
    "not an entry": edited(entries=[1]),
    **{f"width {x}": edited(0, width=x) for x in (17, 16.0, "16", [16], None, {})},
    **{f"team {x}": edited(0, team=x) for x in (0, -1, 9, True)},
    **{f"tile {x}": edited(1, tile=x) for x in (128, [], [64, 64], [128.0, 64], [[128], 64])},
    **{f"kernel {x}": edited(2, kernel=x) for x in ("model", None, [], {})},
    "planes": edited(0, planes=2**40),
    "slices": edited(1, slices=0),
    "another kernel's field": edited(1, width=16),
    "unknown field": edited(2, stages=3),
    "side": edited(2, m=[1]),
    "card": edited(2, card=None),
}


@pytest.mark.parametrize("name", DAMAGED)
def test_a_bad_file_is_ignored_with_one_warning_and_never_replaced(name, file):
    file.write_bytes(DAMAGED[name])
    with pytest.warns(RuntimeWarning, match="tuning file .* ignored") as caught:
        assert tuning.applied(TUNED, H100) is tuning.applied(TUNED, H100) is TUNED
    assert len(caught) == 1
    with refused(ValueError, "cannot be used"):
        tuning.save(file, TABLE)
    assert file.read_bytes() == DAMAGED[name]


@pytest.mark.filterwarnings("error")
def test_a_missing_file_is_silent(file):
    file.unlink()
    assert tuning.applied(TUNED, H100) is TUNED


def test_saving_merges_and_keeps_a_link(file):
    link, (first, second, third), new = file.with_name("link"), TABLE, Key("H200", 132, 1, 2, 3)
    link.symlink_to(file)
    tuning.save(link, {first: None, second: Override("native"), new: TABLE[second]})
    assert tuning.read(file) == {second: Override("native"), third: TABLE[third], new: TABLE[second]}


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o400], ids=oct)
def test_saving_keeps_the_mode_but_not_the_time(file, mode):
    file.chmod(mode)
    os.utime(file, (0, 0))
    tuning.save(file, dict.fromkeys(TABLE))
    assert (tuning.read(file), stat.S_IMODE(file.stat().st_mode)) == ({}, mode)
    assert file.stat().st_mtime > 0


def test_a_new_file_has_the_usual_mode(tmp_path):
    (tmp_path / "usual").touch()
    tuning.save(tmp_path / "new.json", TABLE)
    assert (tmp_path / "new.json").stat().st_mode == (tmp_path / "usual").stat().st_mode


@pytest.mark.parametrize("is_permitted", [True, False])
def test_saving_keeps_the_group_and_if_permitted_the_owner(file, monkeypatch, is_permitted):
    def only_the_group(path, owner, group, chown=os.chown):
        if owner != -1:
            raise PermissionError
        chown(path, owner, group)

    file.chmod(0o660)
    try:
        os.chown(file, 1234, 5678)
    except OSError:
        pytest.skip("this user cannot give a file away")
    if not is_permitted:
        monkeypatch.setattr(os, "chown", only_the_group)
    tuning.save(file, {})
    now = file.stat()
    assert (now.st_uid, now.st_gid, stat.S_IMODE(now.st_mode)) == (1234 if is_permitted else os.getuid(), 5678, 0o660)


def test_writers_at_the_same_time_lose_nothing(tmp_path):
    path, keys = tmp_path / "new" / "tuning.json", [Key("H100", 132, m, 1, 1) for m in range(1, 9)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda key: tuning.save(path, {key: Override("native")}), keys))
    assert list(tuning.read(path)) == keys


def test_a_failed_write_leaves_the_old_file(file, monkeypatch):
    def full(descriptor):
        raise OSError("no space")

    monkeypatch.setattr(os, "fsync", full)
    with refused(ValueError, "cannot be written: no space"):
        tuning.save(file, dict.fromkeys(TABLE))
    assert file.read_bytes() == SAMPLE
    assert list(file.parent.iterdir()) == [file]


def test_the_default_location(monkeypatch, tmp_path):
    monkeypatch.delenv("APE_TUNING_FILE")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    assert tuning.location() == tmp_path / "ape" / "tuning.json"

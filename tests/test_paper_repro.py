import ast
import contextlib
import json
import os
import re
import shutil
import statistics

import pytest

import ape
from tests.support.process import ROOT, python

pytest.importorskip("torch")
pytest.importorskip("matplotlib", reason="matplotlib is not installed: it comes with the repro extra")

COMMITTED = ROOT / "paper_repro" / "results" / "h200"
SPEED_ONLY = {"speed_against_size", "deepbench"}


def documents(folder):
    return {path.stem: json.loads(path.read_bytes()) for path in folder.glob("*.json")}


def check_the_ranges(rows):
    """Every bare split fails somewhere, and nothing of ape's does."""
    worst = {row["method"]: 0 for row in rows}
    for row in rows:
        worst[row["method"]] = max(worst[row["method"]], row["error"])
    assert all(error < 1e-6 for method, error in worst.items() if method.startswith("ape"))
    assert [error > 3e-6 for method, error in worst.items() if method.startswith("bare")] == [True] * 3


def test_without_a_gpu_it_measures_accuracy_and_says_so(tmp_path):
    output = python("-m", "paper_repro", "--out", tmp_path, CUDA_VISIBLE_DEVICES="")
    saved = documents(tmp_path)
    assert "Speeds were not measured" in output
    assert "Speeds were not measured" in (tmp_path / "README.md").read_text()
    assert saved.keys() == documents(COMMITTED).keys() - SPEED_ONLY
    assert {row.get("seconds") for document in saved.values() for row in document["rows"]} == {None}
    assert {path.stem for path in tmp_path.glob("*.png")} == {"error_against_size", "error_against_range"}
    assert all(0 < row["mean"] < 1e-6 for row in saved["error_against_size"]["rows"] if row["data"] == "U(0,1)")
    assert {row["wrong"] for row in saved["int16"]["rows"]} == {0, None}
    check_the_ranges(saved["error_against_range"]["rows"])


def test_a_tiny_run_stays_on_the_cpu(tmp_path):
    assert "Speeds were not measured" in python("-m", "paper_repro.applications", "--tiny", "--out", tmp_path)
    saved = documents(tmp_path)["applications"]
    assert not saved["speeds_measured"]
    assert [(row["seconds"], row["right"]) for row in saved["rows"]] == [(None, True)] * 5


@pytest.mark.parametrize("wrong", ["a @ b * 1.001", "a @ b * float('nan')"])
def test_a_wrong_answer_is_saved_as_wrong_and_not_drawn(tmp_path, wrong):
    code = f"import ape, runpy; ape.gemm_fp32 = lambda a, b, **_: {wrong}; "
    code += "runpy.run_module('paper_repro.error_against_size', run_name='__main__')"
    assert "An answer was wrong" in python("-c", code, "--tiny", "--out", tmp_path, status=1)
    rows = [row for row in documents(tmp_path)["error_against_size"]["rows"] if row["data"] == "U(0,1)"]
    assert {row["method"] for row in rows if row["right"]} == {"native FP32"}
    assert not list(tmp_path.glob("*.png"))


def test_redrawing_needs_results_and_takes_no_other_folder(tmp_path):
    assert "holds no results" in python("-m", "paper_repro", "--redraw", tmp_path, status=1)
    assert "takes no --out" in python("-m", "paper_repro", "--redraw", tmp_path, "--out", tmp_path, status=2)
    assert not list(tmp_path.iterdir())


@pytest.mark.gpu
def test_on_a_gpu_it_draws_everything(tmp_path):
    python("-m", "paper_repro", "--small", "--out", tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {path.name for path in COMMITTED.iterdir()}


def test_the_committed_page_follows_from_the_committed_rows(tmp_path):
    for path in COMMITTED.glob("*.json"):
        shutil.copy(path, tmp_path)
    python("-m", "paper_repro", "--redraw", tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {path.name for path in COMMITTED.iterdir()}
    assert (tmp_path / "README.md").read_bytes() == (COMMITTED / "README.md").read_bytes()
    assert all(x["speeds_measured"] and x["card"] == "NVIDIA H200" for x in documents(COMMITTED).values())
    check_the_ranges(documents(COMMITTED)["error_against_range"]["rows"])


def test_the_results_of_the_first_release_still_open(tmp_path):
    shutil.copytree(ROOT / "tests" / "results_v1", tmp_path, dirs_exist_ok=True)
    python("-m", "paper_repro", "--redraw", tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {path.name for path in COMMITTED.iterdir()}
    assert "| DeepBench | not given | not given | 3.37x | 2.63x | 1.85x |" in (tmp_path / "README.md").read_text()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:200], "cannot be read"),
        (lambda text: text.replace('"version": 1', '"version": 2'), "not a result of format"),
        (lambda text: text.replace('"method"', '"way"'), "missing or wrong field"),
        (lambda text: text.replace('"wrong": 0', '"wrong": 1'), "An answer was wrong"),
        (lambda text: text.replace('"speeds_measured"', '"timed"'), "missing or wrong field"),
        (lambda text: re.sub(r'"seconds": [\d.e-]+', '"seconds": 0', text), "missing or wrong field"),
    ],
)
def test_a_bad_result_is_named(tmp_path, change, message):
    (tmp_path / "int16.json").write_text(change((COMMITTED / "int16.json").read_text()))
    assert message in python("-m", "paper_repro.int16", "--redraw", tmp_path, status=1)


@pytest.mark.parametrize("error", ["0.01", "null"])
def test_an_inaccurate_result_is_not_drawn(tmp_path, error):
    text = (COMMITTED / "convolution.json").read_text()
    (tmp_path / "convolution.json").write_text(re.sub(r'"error": [^,]+', f'"error": {error}', text, count=1))
    assert "An answer was wrong" in python("-m", "paper_repro", "--redraw", tmp_path, status=1)
    assert [path.name for path in tmp_path.iterdir()] == ["convolution.json"]


def test_files_that_are_not_results_are_kept(tmp_path):
    shutil.copy(COMMITTED / "int16.json", tmp_path)
    for name in ("README.md", "convolution.png"):
        (tmp_path / name).write_text("mine")
    assert "left as it is" in python("-m", "paper_repro", "--redraw", tmp_path, status=1)
    assert [(tmp_path / name).read_text() for name in ("README.md", "convolution.png")] == ["mine"] * 2


def test_replaced_files_keep_their_mode_owner_and_links(tmp_path):
    def access():
        return [(status.st_mode, status.st_uid, status.st_gid) for status in map(os.stat, files)]

    files = [shutil.copy(COMMITTED / f"error_against_range.{kind}", tmp_path) for kind in ("json", "png")]
    for path in files:
        os.chmod(path, 0o600)
        os.utime(path, (0, 0))
        with contextlib.suppress(OSError):
            os.chown(path, 1234, 5678)
    before, link = access(), tmp_path / "out" / "error_against_range.json"
    link.parent.mkdir()
    for path in files:
        (link.parent / os.path.basename(path)).symlink_to(path)
    python("-m", "paper_repro.error_against_range", "--out", link.parent, CUDA_VISIBLE_DEVICES="")
    assert access() == before
    assert all(os.stat(path).st_mtime > 0 for path in files)
    assert link.is_symlink()
    assert not documents(tmp_path)[link.stem]["speeds_measured"]


def test_the_table_counts_every_shape():
    ratios = [row["native_seconds"] / row["seconds"] for row in documents(COMMITTED)["deepbench"]["rows"]]
    assert len(ratios) == 78
    assert f"| {statistics.geometric_mean(ratios):.2f}x | {min(ratios):.2f}x |" in (COMMITTED / "README.md").read_text()


def test_it_and_the_examples_multiply_only_through_the_public_interface():
    allowed = {"ape", "ape.torch", "ape.files", *(f"ape.measure.{x}" for x in ("accuracy", "machine", "timing"))}
    harness = "command", "deepbench", "drawing", "layers", "replay", "report", "saved", "setting"
    helpers = [ROOT / "benchmarks" / f"{name}.py" for name in harness]
    for path in [*ROOT.glob("paper_repro/*.py"), *ROOT.glob("examples/*.py"), *helpers]:
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = [node.module] if isinstance(node, ast.ImportFrom) else [x.name for x in node.names]
                ours = {name for name in names if name.partition(".")[0] in ("ape", "benchmarks")}
                assert ours <= {*allowed, *(f"benchmarks.{helper.stem}" for helper in helpers)}, path
            elif isinstance(node, ast.Attribute) and getattr(node.value, "id", None) == "ape":
                assert node.attr in (*ape.__all__, "torch", "__version__"), path

"""The manual's figures follow from the saved results."""

import json
import re
import shutil
import statistics

import pytest

from benchmarks.publish import pages
from benchmarks.publish.figures import Run
from benchmarks.saved import ResultError
from tests.support.process import ROOT

PAGES = "README.md", "docs/performance.md", "docs/benchmarks.md"


@pytest.fixture
def root(tmp_path):
    for folder in "benchmarks/results", "paper_repro/results", "docs":
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("*.png"))
    shutil.copy(ROOT / "README.md", tmp_path)
    return tmp_path


@pytest.fixture
def publish():
    pytest.importorskip("matplotlib", reason="matplotlib is not installed: it comes with the repro extra")
    from benchmarks.publish.__main__ import publish

    return publish


def rows_of(name):
    return json.loads((ROOT / "benchmarks/results/h200" / f"{name}.json").read_bytes())["rows"]


def edit(root, name, change):
    path = root / "benchmarks/results/h200" / f"{name}.json"
    change(document := json.loads(path.read_bytes()))
    path.write_text(json.dumps(document))


def texts(root):
    return [(root / name).read_text("utf-8") for name in PAGES]


def test_the_pages_have_the_figures_of_the_saved_results():
    assert list(pages.rewritten(ROOT, Run(ROOT, "h200")).values()) == texts(ROOT), "run python -m benchmarks.publish"


def test_the_headlines_by_arithmetic_of_their_own():
    speedups, (readme, *_) = [row["native_seconds"] / row["seconds"] for row in rows_of("switch")], texts(ROOT)
    assert f"{statistics.geometric_mean(speedups):.2f}x; {min(speedups):.2f}x; {max(speedups):.2f}x" in readme
    square = rows_of("fp32")[0]
    assert "four times faster than cuBLAS SGEMM" in readme
    assert (square["n"], round(square["native_seconds"] / square["seconds"])) == (8192, 4)


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_no_speed_up_is_typed_by_hand(page):
    assert not re.findall(
        r"\b\d+(?:\.\d+)?x\b|\d\s+times\s+(?:as\s+fast|faster|slower|\S+\s+speed)",
        pages.BLOCK.sub("", page.read_text("utf-8")),
    )


def test_new_results_reach_the_pages_and_the_plots(root, publish):
    def all_at_one_speed(document):
        for row in document["rows"]:
            row["seconds"] = row["native_seconds"] / 7.77

    edit(root, "switch", all_at_one_speed)
    for package in "benchmarks", "paper_repro":
        (root / package / "results/h200").rename(root / package / "results/mine")
    publish(root, "mine")
    readme, *manual = texts(root)
    performance = "".join(manual)
    assert "7.77x; 7.77x; 7.77x" in readme
    assert "**7.77**" in performance
    assert "results/h200" not in readme + performance
    drawn = {path.stem for path in root.glob("benchmarks/results/mine/*.png")}
    assert drawn == set(re.findall(r"benchmarks/results/mine/(\w+)\.png", performance)) != set()


@pytest.mark.parametrize("again", ["solvers", "switch"])
def test_after_one_is_measured_again_each_result_has_its_own_date_and_software(root, again):
    edit(root, again, lambda x: x.update(date="2001-02-03", versions=x["versions"] | {"torch": "9.8.7"}))
    run = Run(root, "h200")
    page = pages.rewritten(root, run)[root / "docs/performance.md"]
    _, _, usual, *others = re.search(r"<!-- setting -->\n(.*?)\n<!-- end -->", page, re.S)[1].splitlines()
    for name, document in run.documents.items():
        (line,) = [x for x in others if f"`{name}`" in x] or [usual]
        assert f"| {document['card']} | {document['date']} |" in line
        assert f"PyTorch {document['versions']['torch']}" in line
        assert ("2001-02-03" in line) == (name == again)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: x["rows"][0].update(right=False), "An answer was wrong in .*fp64.json"),
        (lambda x: x.update(speeds_measured=False), "fp64.json is from a run that measured no speeds"),
        (lambda x: x.update(card="NVIDIA H100"), "different cards: the NVIDIA H100 and the NVIDIA H200"),
        (lambda x: x.update(version=2), "fp64.json is not a result"),
        (lambda x: x.update(rows=x["rows"][:1]), "no row with .*'size'"),
        (lambda x: x["rows"][0].pop("seconds"), "missing or wrong field.*seconds"),
    ],
)
def test_a_bad_result_changes_nothing(root, publish, change, message):
    edit(root, "switch", lambda document: document["rows"][0].update(seconds=1))
    edit(root, "fp64", change)
    with pytest.raises(ResultError, match=message):
        publish(root, "h200")
    assert texts(root) == texts(ROOT)
    assert not list(root.rglob("*.png"))


@pytest.mark.parametrize(
    ("name", "index", "message"),
    [("switch", 0, "gpt2"), ("solvers", 0, "cholesky"), ("attention", 0, "64, not causal"), ("science", -1, "JAX")],
)
def test_a_result_that_lacks_a_row_is_refused(root, name, index, message):
    edit(root, name, lambda document: document["rows"].pop(index))
    with pytest.raises(ResultError, match=message):
        pages.rewritten(root, Run(root, "h200"))


def test_a_missing_result_is_named(root):
    with pytest.raises(ResultError, match=r"h100.switch\.json is missing"):
        Run(root, "h100")


def test_a_page_that_lost_a_table_is_refused(root):
    (root / "README.md").write_text("<!-- summary -->\n<!-- end -->\n<!-- accuracy -->\n<!-- end -->\n")
    with pytest.raises(ResultError, match=r"README\.md lacks the place for a table.*: headlines"):
        pages.rewritten(root, Run(root, "h200"))

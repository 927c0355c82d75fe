"""The page that sets the paper's figures beside ours, written from the saved results alone."""

from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import geometric_mean

from benchmarks.saved import ResultError, Rows, grouped, load, reading, speedup
from paper_repro import (
    accuracy_against_speed,
    applications,
    convolution,
    deepbench,
    error_against_range,
    error_against_size,
    int16,
    speed_against_size,
)
from paper_repro.methods import NATIVE

_MODULES = (
    accuracy_against_speed,
    speed_against_size,
    error_against_size,
    error_against_range,
    int16,
    deepbench,
    convolution,
    applications,
)
EXPERIMENTS = [module.EXPERIMENT for module in _MODULES]

_HEADING = "# Results:"
_PAPER = """The paper's figures are those of its abstract (Ma et al., ICS 2022). **The cards differ**: it was
written before Hopper GPUs were sold, and how far tensor cores outrun the FP32 units depends on the card. The layers and
the applications are our own choice and our own code, too. So the table compares speed-ups over each card's native FP32,
not the two libraries on one card."""

Speedups = list[tuple[str, float]]


def _by_size(rows: Rows, ours: str, peer: str) -> Speedups:
    times = {n: {row["method"]: row["seconds"] for row in own} for n, own in grouped(rows, "n").items()}
    return [(f"n = {n}", seconds[peer] / seconds[ours]) for n, seconds in times.items()]


def _by_name(pattern: str) -> Callable[[Rows], Speedups]:
    return lambda rows: [(pattern.format(**row), speedup(row)) for row in rows]


# By result: its line's title, its speed-ups, and the paper's best and mean.
_LINES: dict[str, tuple[str, Callable[[Rows], Speedups], float | None, float | None]] = {
    "speed_against_size": ("FP32 GEMM, plain calls", lambda rows: _by_size(rows, "ape auto", NATIVE), 3.12, None),
    "deepbench": ("DeepBench", _by_name("{m} x {n} x {k} {op}"), None, None),
    "int16": ("INT16, against DGEMM", lambda rows: _by_size(rows, int16.EXACT, int16.PEER), None, None),
    "convolution": ("Convolution", _by_name("{layer}"), 1.86, None),
    "applications": ("Applications", _by_name("{name}"), 1.78, 1.65),
}


def _table(saved: dict[str, Rows]) -> Iterator[str]:
    yield "| | Paper: best | Paper: mean | Ours: best | Ours: geometric mean | Ours: worst | Where we fall short |"
    yield "|---|---|---|---|---|---|---|"
    for name, (title, find, best, mean) in _LINES.items():
        if name not in saved:
            continue
        ours = find(saved[name])
        ratios = [x for _, x in ours]
        figures = max(ratios), geometric_mean(ratios), min(ratios)
        cases = {
            "slower than native": [case for case, x in ours if x < 1],
            "under the paper's mean": [case for case, x in ours if 1 <= x < (mean or 0)],
        }
        short = [f"{how}: {', '.join(names)}" for how, names in cases.items() if names]
        if best and figures[0] < best:
            short.append("our best is under the paper's")
        cells = [f"{x:.2f}x" if x else "not given" for x in (best, mean, *figures)]
        yield f"| {title} | {' | '.join(cells)} | {'; '.join(short)} |"


def _agreements(rows: Rows) -> Iterator[str]:
    yield "| Application | Speed-up | Answers agree | Evidence |"
    yield "|---|---|---|---|"
    for row in rows:
        speed = f"{speedup(row):.2f}x" if row["seconds"] else "not measured"
        yield f"| {row['name']} | {speed} | {'yes' if row['agrees'] else '**no**'} | {row['evidence']} |"


def _page(folder: Path) -> Iterator[str]:
    documents = {x.name: document for x in EXPERIMENTS if (document := load(folder / f"{x.name}.json"))}
    cards = ", ".join(dict.fromkeys(document["card"] for document in documents.values()))
    seconds = sum(document["seconds"] for document in documents.values())
    yield f"{_HEADING} {cards}\n"
    yield f"Written by `python -m paper_repro`, which took {seconds:.0f} s to measure them."
    yield "Each JSON file has the rows, the versions and the command.\n"
    yield "## Beside the paper\n"
    timed = {name: document["rows"] for name, document in documents.items() if document["speeds_measured"]}
    yield from [*_table(timed), f"\n{_PAPER}\n"] if timed else ["Speeds were not measured: there was no GPU.\n"]
    for module in _MODULES:
        name, title = module.EXPERIMENT.name, module.EXPERIMENT.title
        if name not in documents:
            continue
        yield f"## {title}\n\n{module.__doc__.strip() if module.__doc__ else ''} [Rows]({name}.json).\n"
        if (folder / f"{name}.png").exists():
            yield f"![{title}]({name}.png)\n"
        if module is applications:
            yield from _agreements(documents[name]["rows"])


def write(folder: Path) -> None:
    path = folder / "README.md"
    if path.exists() and not path.read_bytes().startswith(_HEADING.encode()):
        raise ResultError(f"{path} is not a page of results, so it was left as it is. Use a folder of their own.")
    with reading(folder):
        page = "\n".join(_page(folder))
    path.write_text(page.strip() + "\n", encoding="utf-8")

"""One experiment of the paper, and how the benchmarks' harness measures, saves and draws it."""

import sys
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch

from benchmarks.command import exit_with, parser_for
from benchmarks.drawing import Plot, draw
from benchmarks.report import Line, report
from benchmarks.saved import ResultError, Row, finite, folder_name, load, reading
from benchmarks.setting import Setting, place_to_measure

_MOST_ERROR = 3e-6  # relative: what ape's contract allows on ordinary data, on any engine


def is_inaccurate(row: Row, field: str = "error") -> bool:
    """Whether a row that promises FP32's accuracy lacks it. An error that was not finite is saved as None."""
    promises = row.get("method", "ape auto") in ("ape auto", "ape fp32f", "ape fp32b", "ape fp32t")
    return promises and (row[field] is None or row[field] > _MOST_ERROR)


@dataclass(frozen=True)
class Experiment:
    name: str
    title: str
    measure: Callable[[Setting], Iterator[Row]]
    plot: Plot
    is_wrong: Callable[[Row], bool] = is_inaccurate  # also judges saved rows, which may have no field `right`
    measures_accuracy: bool = True  # so that it runs without a GPU
    plots_speed: bool = True  # so that it has no plot without one


def _lines(experiment: Experiment, at: Setting) -> Iterator[Line]:
    torch.manual_seed(0)
    if at.place.is_gpu:
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    for row in experiment.measure(at):
        words = (f"{key} {x:.3g}" if isinstance(x, float) else f"{key} {x}" for key, x in row.items() if x is not None)
        yield Line(None, ", ".join(words), row | {"right": not experiment.is_wrong(finite(row))})


def _measure(experiments: Sequence[Experiment], options: Namespace) -> Path:
    """Measure the experiments, and return the folder of their results."""
    tiny = options.tiny or not torch.cuda.is_available()
    at = Setting(place_to_measure(tiny), options.small)
    card = "cpu" if tiny else folder_name(at.place.name) + ("-small" if at.is_small else "")
    folder: Path = options.out or Path(__file__).parent / "results" / card
    for number, experiment in enumerate(experiments, 1):
        print(f"[{number}/{len(experiments)}] {experiment.title}", flush=True)
        if tiny and not experiment.measures_accuracy:
            print("Left out: it measures only speed.")
        else:
            report(_lines(experiment, at), Namespace(name=experiment.name, out=folder, tiny=tiny), at.place.name)
    if tiny:
        print(f"Speeds were not measured: {'--tiny runs on the CPU' if options.tiny else 'PyTorch sees no GPU'}.")
    return folder


def _draw(experiment: Experiment, path: Path) -> None:
    if document := load(path, experiment.is_wrong):
        with reading(path):
            if experiment.plots_speed and not document["speeds_measured"]:
                path.with_suffix(".png").unlink(missing_ok=True)  # it would be of the rows that these replaced
            else:
                draw(experiment.plot, experiment.title, document, path.with_suffix(".png"))


def _run(experiments: Sequence[Experiment], options: Namespace, summarise: Callable[[Path], None] | None) -> int:
    try:
        folder = options.redraw or _measure(experiments, options)
    except torch.OutOfMemoryError:
        sys.exit("The GPU is out of memory. The full sizes allocate up to 18 GB; --small needs little.")
    if options.redraw and not any((folder / f"{x.name}.json").exists() for x in experiments):
        raise ResultError(f"{folder} holds no results to draw.")
    for experiment in experiments:
        _draw(experiment, folder / f"{experiment.name}.json")
    if summarise:
        summarise(folder)
    print(f"The results are in {folder}.")
    return 0


def main(experiments: Sequence[Experiment], doc: str | None, summarise: Callable[[Path], None] | None = None) -> None:
    parser = parser_for("paper_repro" if summarise else f"paper_repro.{experiments[0].name}", doc)
    parser.epilog = "Without --out, the results go to paper_repro/results/<card>."
    parser.add_argument("--small", action="store_true", help="use small sizes, as it always does without a GPU")
    parser.add_argument("--redraw", type=Path, metavar="FOLDER", help="measure nothing, and draw the results there")
    options = parser.parse_args()
    if options.out and options.redraw:
        parser.error("--redraw draws in the folder that it reads, so it takes no --out.")
    exit_with(partial(_run, experiments, options, summarise))

"""One result: its rows as JSON, and a plot drawn from that file alone."""

import json
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from matplotlib.figure import Figure

from benchmarks.drawing import draw
from benchmarks.saved import ResultError, Row, Rows, load, reading, save
from paper_repro.machine import Machine

_MOST_ERROR = 3e-6  # relative: what ape's contract allows on ordinary data, on any engine


def is_inaccurate(row: Row, field: str = "error") -> bool:
    """Whether a row that promises FP32's accuracy lacks it. An error that was not finite is saved as None."""
    promises = row.get("method", "ape auto") in ("ape auto", "ape fp32f", "ape fp32b", "ape fp32t")
    return promises and (row[field] is None or row[field] > _MOST_ERROR)


def _in_words(row: Row) -> str:
    return ", ".join(f"{k} {x:.3g}" if isinstance(x, float) else f"{k} {x}" for k, x in row.items() if x is not None)


@dataclass(frozen=True)
class Result:
    name: str
    title: str
    measure: Callable[[Machine], Iterator[Row]]
    plot: Callable[[Rows, Figure], None]
    is_wrong: Callable[[Row], bool] = is_inaccurate
    measures_accuracy: bool = True  # so that it runs without a GPU
    plots_speed: bool = True  # so that it has no plot without one

    def run(self, machine: Machine, folder: Path) -> None:
        """Print each row as it comes, and replace the file only once all have."""
        began, rows = time.perf_counter(), []
        torch.manual_seed(0)
        if machine.on_gpu:
            torch.cuda.reset_peak_memory_stats()
        for row in self.measure(machine):
            print(f"  {_in_words(row)}", flush=True)
            rows.append(row)
        save(folder / f"{self.name}.json", rows, machine.name, time.perf_counter() - began, machine.on_gpu)

    def load(self, folder: Path) -> dict[str, Any] | None:
        return load(folder / f"{self.name}.json")

    def draw(self, folder: Path) -> None:
        """Refuse to, if an answer was wrong: its speed would mean nothing."""
        document, path = self.load(folder), folder / f"{self.name}.png"
        if document is None:
            return
        with reading(path.with_suffix(".json")):
            if wrong := next(filter(self.is_wrong, document["rows"]), None):
                raise ResultError(f"An answer was wrong in {path.with_suffix('.json')}: {json.dumps(wrong)}")
            if self.plots_speed and not document["speeds_measured"]:
                path.unlink(missing_ok=True)  # it would be of the rows that these replaced
                return
            draw(self.plot, document["rows"], f"{self.title} ({document['card']})", path)

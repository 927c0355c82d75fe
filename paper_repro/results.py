"""One result: its rows as JSON, and a plot drawn from that file alone."""

import contextlib
import datetime
import json
import math
import shlex
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from matplotlib.figure import Figure

from ape.files import replace_text
from paper_repro.machine import Machine

Row = dict[str, Any]
Rows = list[Row]

FORMAT, VERSION = "ape-result", 1

_MOST_ERROR = 3e-6  # relative: what ape's contract allows on ordinary data, on any engine


class ResultError(Exception):
    """A result's file cannot be used."""


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    """Blame the saved fields for what goes wrong in using them."""
    try:
        yield
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise ResultError(f"{path} has a missing or wrong field: {error!r}") from error


def is_inaccurate(row: Row, field: str = "error") -> bool:
    """Whether a row that promises FP32's accuracy lacks it. An error that was not finite is saved as None."""
    promises = row.get("method", "ape auto") in ("ape auto", "ape fp32f", "ape fp32b", "ape fp32t")
    return promises and (row[field] is None or row[field] > _MOST_ERROR)


def grouped(rows: Iterable[Row], key: str) -> dict[Any, Rows]:
    groups = defaultdict(list)
    for row in rows:
        groups[row[key]].append(row)
    return groups


def speedup(row: Row) -> float:
    return float(row["native_seconds"] / row["seconds"])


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
            rows.append({key: None if isinstance(x, float) and not math.isfinite(x) else x for key, x in row.items()})
        document = {
            "format": FORMAT,
            "version": VERSION,
            "card": machine.name,
            "versions": machine.versions(),
            "command": shlex.join(["python", *sys.orig_argv[1:]]),
            "date": datetime.date.today().isoformat(),
            "seconds": round(time.perf_counter() - began, 1),
            "peak_gpu_bytes": torch.cuda.max_memory_allocated() if machine.on_gpu else 0,
            "speeds_measured": machine.on_gpu,
        }
        lines = [f" {json.dumps(key)}: {json.dumps(value)}," for key, value in document.items()]
        table = ",\n".join(f"  {json.dumps(row, allow_nan=False)}" for row in rows)
        replace_text(folder / f"{self.name}.json", "\n".join(["{", *lines, ' "rows": [', table, " ]", "}", ""]))

    def load(self, folder: Path) -> dict[str, Any] | None:
        """The saved result, or None if there is none."""
        path = folder / f"{self.name}.json"
        try:
            document = json.loads(path.read_bytes())
        except FileNotFoundError:
            return None
        except (OSError, ValueError) as error:
            raise ResultError(f"{path} cannot be read: {error}") from error
        if not isinstance(document, dict) or (document.get("format"), document.get("version")) != (FORMAT, VERSION):
            raise ResultError(f"{path} is not a result of format '{FORMAT}', version {VERSION}.")
        return document

    def draw(self, folder: Path) -> None:
        """Refuse to, if an answer was wrong: its speed would mean nothing."""
        document, path = self.load(folder), folder / f"{self.name}.png"
        if document is None:
            return
        figure = Figure(figsize=(10, 4.6), dpi=110, layout="constrained")
        with reading(path.with_suffix(".json")):
            if wrong := next(filter(self.is_wrong, document["rows"]), None):
                raise ResultError(f"An answer was wrong in {path.with_suffix('.json')}: {json.dumps(wrong)}")
            if self.plots_speed and not document["speeds_measured"]:
                path.unlink(missing_ok=True)  # it would be of the rows that these replaced
                return
            self.plot(document["rows"], figure)
            figure.suptitle(f"{self.title} ({document['card']})", fontweight="bold")
        for axes in figure.axes:
            axes.grid(alpha=0.25)
            axes.set_axisbelow(True)
            axes.spines[["top", "right"]].set_visible(False)
        figure.savefig(path, metadata={"Software": None})

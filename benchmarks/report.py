"""Printing a benchmark's verdicts as they come, and saving its measurements."""

import argparse
import time
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from benchmarks.saved import Row, is_marked_wrong, save


class Line(NamedTuple):
    met: bool | None  # whether a target was met, or None on a line that has none
    text: str  # if it is empty, the line is only saved
    row: Row | None = None


def compared(seconds: Sequence[float], errors: Sequence[float], is_right: bool, **labels: object) -> Row:
    """A row to save. Each pair is ours, and then the peer's."""
    times = dict(zip(("seconds", "native_seconds"), seconds, strict=True))
    return labels | times | dict(zip(("error", "native_error"), errors, strict=False)) | {"right": bool(is_right)}


def report(lines: Iterable[Line], options: argparse.Namespace, card: str) -> int:
    """Print the lines and a count, and return the exit status. In a tiny run only a wrong result fails."""
    began, verdicts, rows = time.perf_counter(), [], []
    if options.out:
        options.out.mkdir(parents=True, exist_ok=True)
    for met, text, row in lines:
        if text:
            print(f"{'' if met is None else '-' if options.tiny else 'met' if met else 'MISS':<4} {text}", flush=True)
        if met is not None:
            verdicts.append(met)
        if row:
            rows.append(row)
    seconds, wrong = time.perf_counter() - began, sum(map(is_marked_wrong, rows))
    if options.out:
        save(options.out / f"{options.name}.json", rows, card, seconds, speeds_measured=not options.tiny)
    outcome = "no targets apply" if options.tiny or not verdicts else f"{sum(verdicts)} met"
    print(f"{len(verdicts or rows)} rows in {seconds:.0f} s: {outcome}{f', and {wrong} WRONG' if wrong else ''}")
    return 0 if not wrong and (options.tiny or all(verdicts)) else 1

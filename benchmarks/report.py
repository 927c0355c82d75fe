"""Printing a benchmark's verdicts as they come."""

import time
from collections.abc import Iterable

Line = tuple[bool | None, str]  # whether a target was met, or None on a line that has none


def report(lines: Iterable[Line], tiny: bool) -> int:
    """Print the lines and a count, and return the exit status. In a `tiny` run no targets apply."""
    began, verdicts = time.perf_counter(), []
    for met, line in lines:
        print(f"{'' if met is None else '-' if tiny else 'met' if met else 'MISS':<4} {line}", flush=True)
        if met is not None:
            verdicts.append(met)
    outcome = "no targets apply" if tiny else f"{sum(verdicts)} met"
    print(f"{len(verdicts)} rows in {time.perf_counter() - began:.0f} s: {outcome}")
    return 0 if tiny or all(verdicts) else 1

"""The count of the calls that Python's adapters have seen."""

import atexit
import contextlib
import json
import mmap
import os
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from ape.dispatch.gain import Gain

FOLDER_VARIABLE = "APE_REPORT"  # under `ape run --report`, each process keeps its counts in files of that folder too

_FOLDER = os.environ.get(FOLDER_VARIABLE)
_NUMBER_BYTES = 5 * 8  # at the start of a file, as doubles. The operation and the reason follow, in JSON.
_UNWEIGHED = Gain()


@dataclass(slots=True)
class Tally:
    """The count for one operation and reason. With no operation it is in no report."""

    operation: str = ""
    reason: str | None = None
    calls: int = 0
    flops: int = 0
    weighed_flops: int = 0  # of the calls that have an estimate of their own, which the next two add up
    seconds: float = 0
    seconds_without: float = 0

    def add(self, flops: int, gain: Gain = _UNWEIGHED, calls: int = 1) -> None:
        """Count some alike calls, each of these many FLOPs."""
        self.calls += calls
        self.flops += calls * flops
        is_weighed = flops and gain.theirs  # with no FLOPs, the work and its time are in other rows
        seconds = gain.theirs if self.reason else gain.ours
        if is_weighed:
            self.weighed_flops += calls * flops
            self.seconds += calls * seconds
            self.seconds_without += calls * gain.theirs
        if _FOLDER and self.operation:
            saved = _file_of(self.operation, self.reason)
            for at, each in enumerate((1, flops, flops, seconds, gain.theirs) if is_weighed else (1, flops)):
                saved[at] += calls * each


_TALLIES: dict[tuple[str, str | None], Tally] = {}
_FILES: dict[tuple[str, str | None], "memoryview[float]"] = {}

FOLDS: list[Callable[[], None]] = []  # each moves the counts that C keeps for an adapter into their tallies


def tally_of(operation: str, reason: str | None) -> Tally:
    return _TALLIES.get((operation, reason)) or _TALLIES.setdefault((operation, reason), Tally(operation, reason))


def count(operation: str, reason: str | None, flops: int) -> None:
    tally_of(operation, reason).add(flops)


def counted() -> list[Tally]:
    """Return the tallies that are not empty."""
    for fold in FOLDS:
        fold()
    return [tally for tally in list(_TALLIES.values()) if tally.calls]


def reset() -> None:
    for tally in counted():
        tally.calls = tally.flops = tally.weighed_flops = 0
        tally.seconds = tally.seconds_without = 0


def _file_of(operation: str, reason: str | None) -> "memoryview[float]":
    """Return this process's numbers for an operation and reason. Being mapped, they outlast any end of the process."""
    if (key := (operation, reason)) not in _FILES:
        memory: bytearray | mmap.mmap = bytearray(_NUMBER_BYTES)
        with (
            contextlib.suppress(OSError),
            tempfile.NamedTemporaryFile(suffix=".tally", dir=_FOLDER, delete=False, buffering=0) as file,
        ):
            file.write(bytes(memory) + json.dumps(key).encode())
            memory = mmap.mmap(file.fileno(), _NUMBER_BYTES)
        _FILES[key] = memoryview(memory).cast("d")
    return _FILES[key]


def saved_in(folder: Path) -> Iterator[Tally]:
    for data in filter(None, map(Path.read_bytes, folder.glob("*.tally"))):
        calls, flops, weighed, *seconds = memoryview(data[:_NUMBER_BYTES]).cast("d")
        operation, reason = json.loads(data[_NUMBER_BYTES:])
        yield Tally(operation, reason, round(calls), round(flops), round(weighed), *seconds)


if _FOLDER:
    atexit.register(counted)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=counted, after_in_child=_FILES.clear)

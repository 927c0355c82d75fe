"""The count of the calls that Python's adapters have seen."""

from collections.abc import Callable
from dataclasses import dataclass

from ape.dispatch.gain import Gain


@dataclass(slots=True)
class Tally:
    """The count for one operation and reason. An adapter adds to it directly where `add` would cost too much."""

    calls: int = 0
    flops: int = 0
    weighed_flops: int = 0  # of the calls that have an estimate of their own, which the next two add up
    seconds: float = 0
    seconds_without: float = 0

    def add(self, flops: int, gain: Gain, is_taken: bool, calls: int = 1) -> None:
        """Count some alike calls, each of these many FLOPs."""
        self.calls += calls
        self.flops += calls * flops
        if gain.theirs:
            self.weighed_flops += calls * flops
            self.seconds += calls * (gain.ours if is_taken else gain.theirs)
            self.seconds_without += calls * gain.theirs


_TALLIES: dict[tuple[str, str | None], Tally] = {}

FOLDS: list[Callable[[], None]] = []  # each moves the counts that C keeps for an adapter into their tallies


def tally_of(operation: str, reason: str | None) -> Tally:
    return _TALLIES.get((operation, reason)) or _TALLIES.setdefault((operation, reason), Tally())


def count(operation: str, reason: str | None, flops: int) -> None:
    tally = tally_of(operation, reason)
    tally.calls += 1
    tally.flops += flops


def counted() -> dict[tuple[str, str | None], Tally]:
    """Return the tallies that are not empty, by operation and reason."""
    for fold in FOLDS:
        fold()
    return {key: tally for key, tally in list(_TALLIES.items()) if tally.calls}


def reset() -> None:
    for tally in counted().values():
        tally.calls = tally.flops = tally.weighed_flops = 0
        tally.seconds = tally.seconds_without = 0

"""The count of the calls that routing has seen."""

from dataclasses import dataclass
from typing import NamedTuple

_PREFIXES = ("", "k", "M", "G", "T", "P", "E")


@dataclass(slots=True)
class Tally:
    """The count for one operation and reason. An adapter adds to it directly where `count` would cost too much."""

    calls: int = 0
    flops: int = 0


_TALLIES: dict[tuple[str, str | None], Tally] = {}


def tally_of(operation: str, reason: str | None) -> Tally:
    return _TALLIES.get((operation, reason)) or _TALLIES.setdefault((operation, reason), Tally())


def count(operation: str, reason: str | None, flops: int) -> None:
    tally = tally_of(operation, reason)
    tally.calls += 1
    tally.flops += flops


def reset() -> None:
    for tally in list(_TALLIES.values()):
        tally.calls = tally.flops = 0


class Row(NamedTuple):
    operation: str
    reason: str | None  # why the calls were left to their framework, or None if ape took them
    calls: int
    flops: int


@dataclass(frozen=True, repr=False)
class Report:
    """What ran through ape and what did not, with the most FLOPs first. `print` it for a table."""

    rows: tuple[Row, ...]

    @property
    def share(self) -> float:
        """The FLOPs that ape took, over those that it saw. It is 0 if it saw none."""
        return sum(row.flops for row in self.rows if row.reason is None) / (self._seen or 1)

    @property
    def _seen(self) -> int:
        return sum(row.flops for row in self.rows)

    def __repr__(self) -> str:
        if not self.rows:
            return "ape has seen no matrix product or convolution."
        width = max(len("Operation"), *(len(row.operation) for row in self.rows))
        lines = [
            f"ape took {self.share:.1%} of the {_with_prefix(self._seen)}FLOPs that it saw.",
            f"{'Share':>6} {'FLOPs':>8} {'Calls':>8}  {'Operation':<{width}}  Outcome",
        ]
        for operation, reason, calls, flops in self.rows:
            share, outcome = flops / (self._seen or 1), f"left: {reason}" if reason else "ran through ape"
            lines.append(f"{share:6.1%} {_with_prefix(flops):>8} {calls:8}  {operation:<{width}}  {outcome}")
        return "\n".join(lines)


def _with_prefix(number: int) -> str:
    power = min((len(str(number)) - 1) // 3, len(_PREFIXES) - 1)
    return f"{number / 1000**power:.4g} {_PREFIXES[power]}"


def report() -> Report:
    """Return what has run through ape since `enable`, what has not, and why.

    It counts the calls under `ape.torch.precision` too, and keeps its counts after `disable`.
    """
    rows = (Row(*key, tally.calls, tally.flops) for key, tally in list(_TALLIES.items()) if tally.calls)
    return Report(tuple(sorted(rows, key=lambda row: -row.flops)))

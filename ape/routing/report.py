"""The report: what ape saw, what became of it, and how long that took the GPU by our estimates."""

import contextlib
import itertools
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ape.costs import vendor
from ape.costs.cards import H200, Rates
from ape.cuda.runtime import device
from ape.errors import DeviceError, UnavailableError
from ape.routing import interposer, tally, verdict

_PREFIXES = ("", "k", "M", "G", "T", "P", "E")
_SOLVERS = ("eigh", "eig", "svd")
_NARROW = (verdict.NARROW_TYPE, verdict.no_route("float16"), verdict.no_route("bfloat16"))
_REDOING = 2  # ape's kernels redo entries in this many times cuBLAS's time in FP64, if they lie together

_began = time.perf_counter()  # when counting did


class Row(NamedTuple):
    operation: str
    reason: str | None  # why the calls were left to their framework, or None if ape took them
    calls: int
    flops: int
    seconds: float = 0  # that they took the GPU, by estimate
    seconds_without: float = 0  # that they would have taken it without ape
    redone_flops: int = 0  # the share of the FLOPs whose entries were computed again in FP64


@dataclass(frozen=True, repr=False)
class Report:
    """What ran through ape and what did not, with the most time first. `print` it for a table."""

    rows: tuple[Row, ...]
    seconds: float = 0  # the program's own, by the wall clock

    @property
    def share(self) -> float:
        """The FLOPs that ape took, over those that it saw. It is 0 if it saw none."""
        return sum(row.flops for row in self.rows if row.reason is None) / (sum(row.flops for row in self.rows) or 1)

    def __repr__(self) -> str:
        if not self.rows:
            return "ape has seen no matrix product or convolution on a GPU."
        seen, without = sum(row.seconds for row in self.rows), sum(row.seconds_without for row in self.rows)
        width = max(len("Operation"), *(len(row.operation) for row in self.rows))
        lines = [
            f"The program ran for {self.seconds:.3f} s. By estimate, the calls that ape saw took the GPU {seen:.3f} s, "
            f"against {without:.3f} s without ape.",
            f"{'GPU s':>9} {'Without':>9} {'FLOPs':>8} {'Calls':>8}  {'Operation':<{width}}  Outcome",
        ]
        for row in self.rows:
            numbers = f"{row.seconds:9.3f} {row.seconds_without:9.3f} {_with_prefix(row.flops):>8} {row.calls:8}"
            lines.append(f"{numbers}  {row.operation:<{width}}  {_outcome(row)}")
        return "\n".join(lines)


def _outcome(row: Row) -> str:
    if row.reason:
        return f"left: {row.reason}"
    if not row.redone_flops:
        return "ran through ape"
    percent = 100 * row.redone_flops / row.flops
    return f"ran through ape, and {f'{percent:.3g}' if percent >= 0.01 else 'under 0.01'}% was redone in FP64"


def _with_prefix(number: int) -> str:
    power = min((len(str(number)) - 1) // 3, len(_PREFIXES) - 1)
    return f"{number / 1000**power:.4g} {_PREFIXES[power]}"


def _rates() -> Rates:
    """Return those of the first GPU, or an H200's if the driver describes none."""
    with contextlib.suppress(UnavailableError, DeviceError):
        return device.card(0).rates
    return H200.rates


def _arithmetic(operation: str, reason: str | None, is_double: bool) -> str:
    """Return how the vendor computes such calls."""
    if operation in _SOLVERS:
        return operation
    if reason in _NARROW:
        return "narrow"
    return "tf32" if reason == verdict.TF32_ALLOWED else "fp64" if is_double else "fp32"


def _of_an_adapter(x: tally.Tally) -> Row:
    """Calls that were never weighed get a rough estimate."""
    row = Row(x.operation, x.reason, x.calls, x.flops, x.seconds, x.seconds_without)
    if x.reason == verdict.ON_THE_CPU or x.weighed_flops >= x.flops or device.refusal(0):
        return row
    others = round(x.calls * (1 - x.weighed_flops / x.flops)), x.flops - x.weighed_flops
    theirs = vendor.roughly(
        _rates(), _arithmetic(x.operation, x.reason, x.reason == verdict.no_route("float64")), *others
    )
    ours = theirs if x.reason else vendor.roughly(_rates(), "emulated", *others)
    return row._replace(seconds=x.seconds + ours, seconds_without=x.seconds_without + theirs)


def _of_the_interposer(x: interposer.Counts) -> Row:
    rates, redone = _rates(), x.flops * min(x.redone / (x.entries or 1), 1)
    rough = vendor.roughly(rates, _arithmetic(x.operation, x.reason, x.letter in ("d", "z")), x.calls, x.flops)
    seconds = (1e-9 * x.nanoseconds or rough) + _REDOING * vendor.roughly(rates, "fp64", 0, redone)
    name = x.operation if x.operation in _SOLVERS else x.letter + x.operation
    return Row(name, x.reason, x.calls, round(x.flops), seconds, 1e-9 * x.vendors_nanoseconds or rough, round(redone))


def _merged(rows: Iterable[Row], seconds: float) -> Report:
    totals: dict[tuple[str, str | None], Row] = {}
    for row in rows:
        before = totals.get(key := (row.operation, row.reason), Row(*key, 0, 0))
        totals[key] = Row(*key, *map(sum, zip(before[len(key) :], row[len(key) :], strict=True)))  # type: ignore[arg-type]
    return Report(tuple(sorted(totals.values(), key=lambda row: (-row.seconds, -row.flops))), seconds)


def report() -> Report:
    """Return what has run through ape in this process since `enable`, what has not, and why.

    It counts the calls under `ape.torch.precision` too, and keeps its counts after `disable`.
    """
    rows = itertools.chain(map(_of_an_adapter, tally.counted()), map(_of_the_interposer, interposer.own_counts()))
    return _merged(rows, time.perf_counter() - _began)


def reset() -> None:
    """Start counting anew."""
    global _began
    tally.reset()
    interposer.reset()
    _began = time.perf_counter()


def gathered(folder: Path, seconds: float) -> Report:
    """Return the report of all the processes that kept their counts in this folder."""
    counts = (x for path in folder.glob("*.counts") for x in interposer.counts_in(path.read_bytes()))
    saved = map(_of_an_adapter, tally.saved_in(folder))
    return _merged(itertools.chain(map(_of_the_interposer, counts), saved), seconds)

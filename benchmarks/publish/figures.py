"""The results of one run, and the ways in which the manual writes their numbers."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from statistics import geometric_mean

from benchmarks import NAMES
from benchmarks.saved import Document, ResultError, Row, Rows, load, reading, speedup

_FROM_PAPER_REPRO = ("deepbench", "convolution")

Table = Iterator[Sequence[str]]  # its heading first


class Run:
    """The saved results of one card. Indexing by a result's name gives its rows."""

    def __init__(self, root: Path, card: str) -> None:
        self.folder = root / "benchmarks" / "results" / card
        paths = [self.folder / f"{name}.json" for name in NAMES]
        paths += [root / "paper_repro" / "results" / card / f"{name}.json" for name in _FROM_PAPER_REPRO]
        self.documents = {path.stem: _checked(path) for path in paths}
        with reading(self.folder):
            cards = {x["card"] for name, x in self.documents.items() if name != "host"}
        if len(cards) > 1:
            raise ResultError(f"The results are from different cards: the {' and the '.join(sorted(cards))}.")

    def __getitem__(self, name: str) -> Rows:
        return self.documents[name]["rows"]  # type: ignore[no-any-return]

    def passes(self, group: str) -> Rows:
        """The convolutions' rows. The networks' forward pass is paper_repro's, so that it has one figure everywhere."""
        rows = where(self["convolutions"], group=group)
        if group != "networks":
            return rows
        return [row | {"makes": "output"} for row in self["convolution"]] + [x for x in rows if x["makes"] != "output"]


def _checked(path: Path) -> Document:
    if (document := load(path)) is None:
        raise ResultError(f"{path} is missing. `python -m benchmarks` measures all the results.")
    with reading(path):
        if not document["speeds_measured"]:
            raise ResultError(f"{path} is from a run that measured no speeds.")
    return document


def where(rows: Rows, **fields: object) -> Rows:
    """The rows with these fields, where a tuple stands for any of its values. It is an error if there are none."""
    allowed = {key: x if isinstance(x, tuple) else (x,) for key, x in fields.items()}
    if not (found := [row for row in rows if all(row.get(key, ...) in x for key, x in allowed.items())]):
        raise LookupError(f"no row with {fields}")
    return found


def one(rows: Rows, **fields: object) -> Row:
    (row,) = where(rows, **fields)
    return row


def ratio(row: Row, *clocks: str) -> str:
    return f"{speedup(row, *clocks):.2f}"


def mean(rows: Iterable[Row], *clocks: str) -> str:
    return f"{geometric_mean(speedup(row, *clocks) for row in rows):.2f}"


def extremes(rows: Iterable[Row], *clocks: str) -> tuple[str, str]:
    ratios = [speedup(row, *clocks) for row in rows]
    return f"{min(ratios):.2f}", f"{max(ratios):.2f}"


def error(*rows: Row, field: str = "error") -> str:
    """The rows' largest error, such as 3.2e-7."""
    largest = max(row[field] for row in rows)
    return f"{largest:.1e}".replace("e-0", "e-") if largest else "0"


def errors(*rows: Row) -> tuple[str, str]:
    """Our largest error, and the peer's."""
    return error(*rows), error(*rows, field="native_error")


def repaired(row: Row, entries: int) -> str:
    """The share of entries that were repaired, or their count where the share would round to none."""
    return f"{row['repaired'] / entries:.0%}" if row["repaired"] >= entries / 100 else str(row["repaired"])


def markdown(table: Table | str) -> str:
    if isinstance(table, str):
        return table
    heading, *rows = table
    if ragged := [cells[0] for cells in rows if len(cells) != len(heading)]:
        raise LookupError(f"a measurement is missing from the row '{ragged[0]}'")
    lines = [f"| {' | '.join(cells)} |" for cells in (heading, *rows)]
    return "\n".join([lines[0], "|---" * len(heading) + "|", *lines[1:]])

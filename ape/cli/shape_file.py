"""Shapes from a CSV file, as a person or a spreadsheet saves one."""

import csv
import io
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from ape.errors import ApeValueError
from ape.measure.data import LAYOUTS, Size

_DELIMITERS = ",;\t|"
_SIDES = ("m", "n", "k")
_UNSUPPORTED = re.compile(r"trans.*|[ab]_t|batch.*")  # ignoring these would measure another product
_SUMMARY = re.compile(  # a whole cell, so that layers such as total_loss_head and mean_pool are shapes
    r"""[\s*=-]*
    (?: (?:\S+\s+)? (?:sub-?|grand)?totals? (?:\s+\S+)?  # with a group's name, as a spreadsheet's subtotals have
      | sums? | averages? | avg | (?:geo)?mean | median | min(?:imum)? | max(?:imum)? )
    (?: \s+(?:of|for)\s.* | \s+\(.*\) )? [\s*=:.-]*""",
    re.IGNORECASE | re.VERBOSE,
)

_Rows = Iterator[tuple[int, list[str]]]


class Shape(NamedTuple):
    size: Size
    layout: str | None = None


def read(path: Path) -> list[Shape]:
    try:
        # All that is read is ASCII, so a title or a note may be in any encoding that extends it.
        text = path.read_text(encoding="utf-8-sig", errors="replace")
        if "\0" in text:
            raise ValueError("it is UTF-16 or a workbook. Save it as CSV in UTF-8")
        return _shapes(*_table(text), warn=lambda message: print(f"ape: {path}: {message}.", file=sys.stderr))
    except OSError as error:
        raise ApeValueError(f"{path} cannot be read: {error.strerror}.") from None
    except (ValueError, csv.Error) as error:
        raise ApeValueError(f"{path}: {error}.") from None


def _rows(text: str, delimiter: str) -> _Rows:
    """The rows that hold something, each with its line number."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    for row in reader:
        cells = [cell.strip() for cell in row]
        if any(cells) and not cells[0].startswith("# "):  # a comment, where #REF! is a damaged value
            yield reader.line_num, cells


def _names(cells: list[str]) -> list[str]:
    return ["layout" if name == "op" else name for name in map(str.lower, cells)]


def _table(text: str) -> tuple[list[str], _Rows]:
    """Return the header and the rows below it. The header is the first row that names m, n and k, by any delimiter."""
    for delimiter in _DELIMITERS:
        rows = _rows(text, delimiter)
        for _, cells in rows:
            if set(_SIDES) <= set(names := _names(cells)):
                return names, rows
    raise ValueError("no row names the columns m, n and k. Put a header such as `m,n,k,layout` above the shapes")


def _shapes(names: list[str], rows: _Rows, warn: Callable[[str], None]) -> list[Shape]:
    for name in names:
        if name in (*_SIDES, "layout") and names.count(name) > 1:
            raise ValueError(f"two columns give `{name}`")
        if _UNSUPPORTED.fullmatch(name):
            raise ValueError(f"the column `{name}` is not supported: a shape is m, n, k and a layout such as NT")
    shapes = {}
    for line, cells in rows:
        if _names(cells) == names:  # files that were joined repeat their header
            continue
        if label := next(filter(_SUMMARY.fullmatch, cells), None):
            warn(f"line {line} is skipped, because {label!r} marks a summary. If it is a shape, change that cell")
            continue
        try:
            shapes[line] = _shape(names, cells)
        except ValueError as error:
            raise ValueError(f"on line {line}, {error}") from None
    if not shapes:
        raise ValueError("there are no shapes below the header")
    if _ends_in_sums([shape.size for shape in shapes.values()]):
        warn(f"line {max(shapes)} is read as a shape, but holds the sums of the rows above. Delete it if it is a total")
    return list(shapes.values())


def _ends_in_sums(sizes: list[Size]) -> bool:
    """Whether the last row totals the others, with any label. Square sweeps such as 1000, 2000, 3000 do not count."""
    *above, last = sizes
    return len(above) > 1 and len(set(last)) > 1 and last == tuple(map(sum, zip(*above, strict=True)))


def _shape(names: list[str], cells: list[str]) -> Shape:
    if any(cells[len(names) :]):
        raise ValueError("there are more values than columns. Write numbers without thousands separators")
    row = dict(zip(names, cells, strict=False))
    size, layout = Size(*(_side(name, row.get(name, "")) for name in _SIDES)), row.get("layout", "")
    if reason := size.refusal():
        raise ValueError(f"the shape {reason}")
    if layout and layout.upper() not in LAYOUTS:
        raise ValueError(f"the layout is {layout!r}, and must be one of {', '.join(LAYOUTS)}")
    return Shape(size, layout.upper() or None)


def _side(name: str, cell: str) -> int:
    if not cell:
        raise ValueError(f"{name} is missing")
    if whole := re.fullmatch(r"\+?([0-9]+)([.,]00?)?", cell):  # but 4.000 may be four or four thousand
        return int(whole[1])
    if re.fullmatch(r"[0-9.,]+[eE][+-]?[0-9]+", cell):
        raise ValueError(f"{name} is {cell!r}, which a spreadsheet may have rounded. Write it in plain digits")
    raise ValueError(f"{name} is {cell!r}. Write a whole number in plain digits, without thousands separators")

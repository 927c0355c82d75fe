"""The JSON file of one result, as the benchmarks and paper_repro both write it."""

import contextlib
import datetime
import importlib.metadata
import json
import math
import platform
import re
import shlex
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import ape
from ape.files import replace_text

Row = dict[str, Any]
Rows = list[Row]
Document = dict[str, Any]  # a whole file, with the fields that paper_repro/README.md lists

FORMAT, VERSION = "ape-result", 1

_PACKAGES = (
    *("torch", "numpy", "jax", "triton", "transformers", "cupy-cuda12x", "cupy-cuda13x", "nvmath-python"),
    *("nvidia-cublas", "nvidia-cusolver", "nvidia-cuda-nvrtc"),
)


class ResultError(Exception):
    """A result's file cannot be used."""


def folder_name(card: str) -> str:
    return "-".join(re.findall(r"[a-z0-9]+", card.lower().removeprefix("nvidia")))


def _versions(torch: ModuleType | None) -> dict[str, str]:
    installed = {x.name.lower().replace("_", "-"): x.version for x in importlib.metadata.distributions()}
    found = {"ape": ape.__version__, "python": platform.python_version()}
    if torch:
        found |= {"cuda": torch.version.cuda, "cudnn": str(torch.backends.cudnn.version())}
    return found | {name: installed[name] for name in _PACKAGES if name in installed}


def finite(row: Row) -> Row:
    """The row as it is saved: JSON has no infinity and no NaN, so those become None."""
    return {key: None if isinstance(x, float) and not math.isfinite(x) else x for key, x in row.items()}


def is_marked_wrong(row: Row) -> bool:
    return not row.get("right", True)


def save(path: Path, rows: Rows, card: str, seconds: float, speeds_measured: bool) -> None:
    """Replace the file whole, with one row on each line."""
    torch = module if (module := sys.modules.get("torch")) and module.cuda.is_initialized() else None
    document = {
        "format": FORMAT,
        "version": VERSION,
        "card": card,
        "versions": _versions(torch),
        "command": shlex.join(["python", *sys.orig_argv[1:]]),
        "date": datetime.date.today().isoformat(),
        "seconds": round(seconds, 1),
        "peak_gpu_bytes": torch.cuda.max_memory_allocated() if torch else 0,
        "speeds_measured": speeds_measured,
    }
    lines = [f" {json.dumps(key)}: {json.dumps(value)}," for key, value in document.items()]
    table = ",\n".join(f"  {json.dumps(finite(row))}" for row in rows)
    replace_text(path, "\n".join(["{", *lines, ' "rows": [', table, " ]", "}", ""]))


def load(path: Path, is_wrong: Callable[[Row], bool] = is_marked_wrong) -> Document | None:
    """The saved result, or None if there is none. One with a wrong answer is refused: its speeds mean nothing."""
    try:
        document = json.loads(path.read_bytes())
    except FileNotFoundError:
        return None
    except (OSError, ValueError) as error:
        raise ResultError(f"{path} cannot be read: {error}") from error
    if not isinstance(document, dict) or (document.get("format"), document.get("version")) != (FORMAT, VERSION):
        raise ResultError(f"{path} is not a result of format '{FORMAT}', version {VERSION}.")
    with reading(path):
        if wrong := next(filter(is_wrong, document["rows"]), None):
            raise ResultError(f"An answer was wrong in {path}: {json.dumps(wrong)}")
    return document


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    """Blame the saved fields for what goes wrong in using them."""
    try:
        yield
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise ResultError(f"{path} has a missing or wrong field: {error!r}") from error


def grouped(rows: Iterable[Row], key: str) -> dict[Any, Rows]:
    groups = defaultdict(list)
    for row in rows:
        groups[row[key]].append(row)
    return groups


def speedup(row: Row, ours: str = "seconds", theirs: str = "native_seconds") -> float:
    return float(row[theirs] / row[ours])

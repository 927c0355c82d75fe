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
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import ape
from ape.files import replace_text

Row = dict[str, Any]
Rows = list[Row]

FORMAT, VERSION = "ape-result", 1

_PACKAGES = (
    *("torch", "numpy", "jax", "triton", "transformers", "cupy-cuda12x", "cupy-cuda13x", "nvmath-python"),
    *("nvidia-cublas", "nvidia-cusolver", "nvidia-cuda-nvrtc"),
)


class ResultError(Exception):
    """A result's file cannot be used."""


def folder_name(card: str) -> str:
    return "-".join(re.findall(r"[a-z0-9]+", card.lower().removeprefix("nvidia")))


def _versions(torch: Any) -> dict[str, str]:
    installed = {x.name.lower().replace("_", "-"): x.version for x in importlib.metadata.distributions()}
    found = {"ape": ape.__version__, "python": platform.python_version()}
    if torch:
        found |= {"cuda": torch.version.cuda, "cudnn": str(torch.backends.cudnn.version())}
    return found | {name: installed[name] for name in _PACKAGES if name in installed}


def _as_json(row: Row) -> str:
    """JSON has no infinity and no NaN, so those become null."""
    return json.dumps({key: None if isinstance(x, float) and not math.isfinite(x) else x for key, x in row.items()})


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
    table = ",\n".join(f"  {_as_json(row)}" for row in rows)
    replace_text(path, "\n".join(["{", *lines, ' "rows": [', table, " ]", "}", ""]))


def load(path: Path) -> dict[str, Any] | None:
    """The saved result, or None if there is none."""
    try:
        document = json.loads(path.read_bytes())
    except FileNotFoundError:
        return None
    except (OSError, ValueError) as error:
        raise ResultError(f"{path} cannot be read: {error}") from error
    if not isinstance(document, dict) or (document.get("format"), document.get("version")) != (FORMAT, VERSION):
        raise ResultError(f"{path} is not a result of format '{FORMAT}', version {VERSION}.")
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

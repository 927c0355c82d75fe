"""A progress bar on standard error, where tqdm is installed."""

import contextlib
import sys
from collections.abc import Iterable
from typing import TypeVar

T = TypeVar("T")


def counted(items: Iterable[T], total: int, unit: str, wanted: bool | None) -> Iterable[T]:
    """Wrap the items in a bar that goes when their loop ends. With `wanted` None, only a terminal gets one."""
    if wanted or (wanted is None and sys.stderr.isatty()):
        try:
            from tqdm import tqdm

            items = tqdm(items, total=total, unit=unit, leave=False)
        except ImportError:
            if wanted:
                print("ape: The progress bar needs tqdm: pip install tqdm", file=sys.stderr)
    return items


def show(line: str) -> None:
    """Write to standard output without tearing a bar."""
    loaded = sys.modules.get("tqdm")
    with loaded.tqdm.external_write_mode() if loaded else contextlib.nullcontext():
        print(line, flush=True)

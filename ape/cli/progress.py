"""A progress bar on standard error, where tqdm is installed."""

import contextlib
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Progress:
    bar: Any = None

    def advance(self) -> None:
        if self.bar is not None:
            self.bar.update()

    def print(self, line: str) -> None:
        """Write to standard output without tearing the bar."""
        with contextlib.nullcontext() if self.bar is None else self.bar.external_write_mode():
            print(line, flush=True)


@contextlib.contextmanager
def shown(total: int, unit: str, wanted: bool | None) -> Iterator[Progress]:
    """With `wanted` None, the bar is for a terminal only."""
    bar = None
    if wanted or (wanted is None and sys.stderr.isatty()):
        try:
            from tqdm import tqdm

            bar = tqdm(total=total, unit=unit, leave=False)
        except ImportError:
            if wanted:
                print("ape: The progress bar needs tqdm: pip install tqdm", file=sys.stderr)
    with contextlib.nullcontext() if bar is None else bar:
        yield Progress(bar)

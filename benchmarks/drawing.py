"""The frame and the colours of a result's plot."""

from collections.abc import Callable
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.saved import Rows

OURS, THEIRS = "#d55e00", "#333333"


def draw(plot: Callable[[Rows, Figure], None], rows: Rows, title: str, path: Path) -> None:
    figure = Figure(figsize=(10, 4.6), dpi=110, layout="constrained")
    plot(rows, figure)
    figure.suptitle(title, fontweight="bold")
    for axes in figure.axes:
        axes.grid(alpha=0.25)
        axes.set_axisbelow(True)
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, metadata={"Software": None})

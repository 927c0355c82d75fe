"""The frame and the colours of a result's plot."""

from collections.abc import Callable, Sequence
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.saved import Document, Rows

OURS, THEIRS = "#d55e00", "#333333"

Plot = Callable[[Rows, Figure], None]


def size_axis(axes: Axes, sizes: Sequence[int], name: str) -> None:
    axes.set_xscale("log")
    axes.set_xticks(sizes, list(map(str, sizes)), fontsize=8)
    axes.set_xticks([], minor=True)
    axes.set_xlabel(name)


def draw(plot: Plot, title: str, document: Document, path: Path) -> None:
    figure = Figure(figsize=(10, 4.6), dpi=110, layout="constrained")
    plot(document["rows"], figure)
    figure.suptitle(f"{title} ({document['card']})", fontweight="bold")
    for axes in figure.axes:
        axes.grid(alpha=0.25)
        axes.set_axisbelow(True)
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, metadata={"Software": None})

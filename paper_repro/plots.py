"""What the plots have in common."""

from collections.abc import Callable

from matplotlib.axes import Axes

from benchmarks.drawing import OURS, THEIRS, size_axis
from benchmarks.saved import Row, Rows, grouped, speedup
from paper_repro.methods import NATIVE

_COLOURS = {"ape auto": OURS, "ape fp32f": "#e69f00", "ape fp32b": "#0072b2", "ape fp32t": "#009e73", NATIVE: THEIRS}


def lines(axes: Axes, rows: Rows, x: str, y: Callable[[Row], float], marker: str = "o") -> None:
    """Draw one line for each method, with `auto` on top."""
    for method, own in grouped(rows, "method").items():
        colour, is_auto = _COLOURS.get(method), method == "ape auto"
        style = {"marker": marker, "markersize": 3, "linewidth": 1.3 + is_auto, "zorder": 3 + is_auto}
        axes.plot([row[x] for row in own], [y(row) for row in own], label=method, color=colour, **style)


def by_size(axes: Axes, rows: Rows, y: Callable[[Row], float]) -> None:
    lines(axes, rows, "n", y)
    size_axis(axes, list(grouped(rows, "n")), "n")


def speedups(axes: Axes, rows: Rows, label: Callable[[Row], str], rotation: int = 90) -> None:
    bars = axes.bar(range(len(rows)), list(map(speedup, rows)), color=OURS)
    crowded = len(rows) > 40
    if not crowded:
        axes.bar_label(bars, fmt="%.1f", fontsize=8)
    axes.axhline(1, color=THEIRS, linewidth=1)
    axes.set_xticks(range(len(rows)), list(map(label, rows)), rotation=rotation, fontsize=6 if crowded else 8)
    axes.set_xlim(-0.7, len(rows) - 0.3)
    axes.set_ylabel("Speed-up over native FP32")


def teraflops(row: Row, seconds: str = "seconds") -> float:
    return float(2e-12 * row["n"] ** 3 / row[seconds])

"""The plots of whole programs, attention, FP64 and the solvers."""

from collections.abc import Sequence
from statistics import geometric_mean

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.drawing import OURS, THEIRS, size_axis
from benchmarks.publish.figures import where
from benchmarks.publish.programs import BOTH_PASSES, SOLVERS
from benchmarks.saved import Rows, grouped, speedup

_OTHER = "#56b4e9"


def _bars(axes: Axes, labels: Sequence[str], series: dict[str, tuple[str, list[float]]]) -> None:
    """Draw one bar of each series for each label. A series is a colour and its values."""
    width = 0.84 / len(series)
    for index, (name, (colour, values)) in enumerate(series.items()):
        places = [at + width * (index + 0.5) - 0.42 for at in range(len(labels))]
        bars = axes.bar(places, values, width, color=colour, label=name)
        if colour != THEIRS:
            axes.bar_label(bars, fmt="%.2f", fontsize=7, rotation=90, padding=2)
    axes.set_xticks(range(len(labels)), labels, fontsize=8)
    axes.set_xlim(-0.6, len(labels) - 0.4)
    axes.axhline(1, color=THEIRS, linewidth=0.8, zorder=0)
    axes.margins(y=0.12)
    axes.legend(loc="upper right")


def _by_size(axes: Axes, sizes: Sequence[int], name: str) -> None:
    size_axis(axes, sizes, name)
    axes.axhline(1, color=THEIRS, linewidth=1)


def programs(rows: Rows, figure: Figure) -> None:
    ranked, axes, series = sorted(rows, key=speedup, reverse=True), figure.subplots(), {}
    for name, colour, clock in (
        ("PyTorch in FP32", THEIRS, "native_seconds"),
        ("ape.enable(), as accurate as FP32", OURS, "seconds"),
        ("PyTorch with TF32, less accurate", _OTHER, "tf32_seconds"),
    ):
        values = [speedup(row, clock) for row in ranked]
        series[name] = colour, [*values, geometric_mean(values)]
    _bars(axes, [*(row["name"] for row in ranked), "geometric mean"], series)
    for label in axes.get_xticklabels():
        label.set(rotation=40, ha="right", rotation_mode="anchor")
    axes.get_xticklabels()[-1].set_fontweight("bold")
    axes.set_ylabel("Speed-up over FP32")


def attention(rows: Rows, figure: Figure) -> None:
    sweep, passes = where(rows, group="sweep"), {"Forward": (), "Forward and backward": BOTH_PASSES}
    for axes, (title, clocks) in zip(figure.subplots(1, 2, sharey=True), passes.items(), strict=True):
        for index, (width, own) in enumerate(grouped(sweep, "width").items()):
            for feature, line in grouped(own, "feature").items():
                points = [row["length"] for row in line], [speedup(row, *clocks) for row in line]
                style, suffix = ("--", ", causal") if feature == "causal" else ("-", "")
                axes.plot(*points, f"C{index}o{style}", label=f"width {width}{suffix}")
        _by_size(axes, list(grouped(sweep, "length")), "Length")
        axes.set_title(title)
    figure.axes[0].set(ylabel="Speed-up over PyTorch in FP32", ylim=(0, None))
    figure.axes[1].legend(ncols=3, fontsize=8, loc="upper center")


def fp64(rows: Rows, figure: Figure) -> None:
    large, axes = where(rows, group="large", kind="normal"), figure.subplots()
    clocks = {
        "cuBLAS, native": (THEIRS, "native_seconds"),
        "ape": (OURS, "seconds"),
        "cuBLAS, emulating": (_OTHER, "emulated_seconds"),
    }
    series = {name: (colour, [speedup(row, clock) for row in large]) for name, (colour, clock) in clocks.items()}
    _bars(axes, [f"{row['types'].replace('fp', 'float')}, n = {row['size'][0]}" for row in large], series)
    axes.legend(loc="upper left")
    axes.set_ylabel("Speed-up over native FP64")


def solvers(rows: Rows, figure: Figure) -> None:
    for axes, framework in zip(figure.subplots(1, 2, sharey=True), ("PyTorch", "CuPy"), strict=True):
        for problem in (x for x in SOLVERS if x != "kernel"):
            line = where(rows, framework=framework.lower().replace("pytorch", "torch"), problem=problem)
            axes.plot([row["n"] for row in line], [*map(speedup, line)], "o-", label=SOLVERS[problem].replace("`", ""))
        _by_size(axes, list(grouped(rows, "n")), "n")
        axes.set_title(f"Against {framework}'s own")
    figure.axes[0].set(ylabel="Speed-up", ylim=(0, None))
    figure.axes[0].legend(fontsize=8)


PLOTS = {  # by the name of the result
    "switch": ("Whole PyTorch programs", programs),
    "attention": ("Attention", attention),
    "fp64": ("FP64 products on N(0,1)", fp64),
    "solvers": ("Solvers", solvers),
}

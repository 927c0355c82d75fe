"""The plots of the manual. Each draws one result."""

from collections.abc import Sequence
from statistics import geometric_mean

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.drawing import OURS, THEIRS, size_axis
from benchmarks.publish.compiled import CALLERS, ROUTINES
from benchmarks.publish.figures import where
from benchmarks.publish.products import DATA
from benchmarks.publish.programs import BOTH_PASSES, SOLVERS
from benchmarks.saved import Row, Rows, grouped, speedup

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


def _rows_of_bars(axes: Axes, rows: dict[str, Row], peer: str) -> None:
    """Draw each row's speed-up beside its label, from the top down."""
    bars = axes.barh(list(rows), [*map(speedup, rows.values())], color=OURS)
    axes.bar_label(bars, fmt="%.2f", fontsize=8, padding=2)
    _across(axes, peer)


def _across(axes: Axes, peer: str) -> None:
    axes.invert_yaxis()
    axes.axvline(1, color=THEIRS, linewidth=0.8)
    axes.tick_params("y", labelsize=9)
    axes.set_xlabel(f"Speed-up over {peer}")


def _by_size(axes: Axes, sizes: Sequence[int], name: str) -> None:
    size_axis(axes, sizes, name)
    axes.axhline(1, color=THEIRS, linewidth=1)


def programs(rows: Rows, figure: Figure) -> None:
    ranked, axes, series = sorted(rows, key=speedup, reverse=True), figure.subplots(), {}
    for name, colour, clock in (
        ("PyTorch in FP32", THEIRS, "native_seconds"),
        ("ape run, as accurate as FP32", OURS, "seconds"),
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


def jobs(rows: Rows, figure: Figure) -> None:
    ranked = sorted(rows, key=speedup, reverse=True)
    _rows_of_bars(figure.subplots(), {f"{x['name']}, {x['dtype']}": x for x in ranked}, "the same job without ape")


def unchanged(rows: Rows, figure: Figure) -> None:
    titles = (f"{ROUTINES[x['problem']].strip('`')}, n = {x['n']}, from {CALLERS[x['caller']]}" for x in rows)
    _rows_of_bars(figure.subplots(), dict(zip(titles, rows, strict=True)), "the same program without ape")


def level3(rows: Rows, figure: Figure) -> None:
    large, survey = figure.subplots(1, 2)
    _rows_of_bars(large, {f"{x['routine']}, n = {x['n']}": x for x in where(rows, group="large")}, "cuBLAS")
    for label, colour, is_taken in ("taken by ape", OURS, True), ("left to cuBLAS", THEIRS, False):
        calls = [x for x in where(rows, group="survey") if bool(x["difference"]) == is_taken]
        times = [1e3 * x["native_seconds"] for x in calls]
        survey.loglog(times, [*map(speedup, calls)], "o", color=colour, markersize=4, label=label)
    survey.set(title="All routines, types and shapes", xlabel="cuBLAS's time, in ms", ylabel="Speed-up")
    survey.set_yticks([1, 2, 4, 8, 16], ["1", "2", "4", "8", "16"])
    survey.legend()
    large.set_title("Large squares")


def hard_data(rows: Rows, figure: Figure) -> None:
    axes, kinds = figure.subplots(), grouped(where(rows, group=("real", "any")), "data")
    titles, speedups = [DATA[kind] for kind in kinds], [[*map(speedup, own)] for own in kinds.values()]
    axes.barh(titles, [*map(geometric_mean, speedups)], color=OURS, label="geometric mean")
    points = [(x, title) for title, own in zip(titles, speedups, strict=True) for x in own]
    axes.plot(*zip(*points, strict=True), "o", color=THEIRS, markersize=3, label="one shape")
    _across(axes, "PyTorch in FP32")
    figure.legend(loc="outside lower right", ncols=2)


def decompositions(rows: Rows, figure: Figure) -> None:
    kinds = {True: "Gaussian", False: "ill-conditioned"}
    large = {f"{x['call']}, {x['m']} x {x['n']}, {kinds[x['condition'] == 1]}": x for x in where(rows, group="large")}
    _rows_of_bars(figure.subplots(), large, "PyTorch")


PLOTS = {  # by the name of the result
    "switch": ("Whole PyTorch programs", programs),
    "jobs": ("Jobs from scientific libraries", jobs),
    "unchanged": ("Unchanged calls of cuBLAS and cuSOLVER, in float32", unchanged),
    "level3": ("Level-3 BLAS from a C program", level3),
    "real_data": ("Hard data in float32", hard_data),
    "attention": ("Attention", attention),
    "fp64": ("FP64 products on N(0,1)", fp64),
    "solvers": ("Solvers", solvers),
    "decompositions": ("SVD and QR in float32", decompositions),
}

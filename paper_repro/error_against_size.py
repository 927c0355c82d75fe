"""Maximum and mean of each entry's error relative to its FP64 value, by size, as the tests of the original APE take it.

On N(0,1) a few entries cancel almost to zero, and for every method those decide the maximum and sway the mean.
"""

from collections.abc import Iterator
from operator import itemgetter

from matplotlib.figure import Figure

from benchmarks.saved import Row, Rows, grouped
from benchmarks.setting import Setting
from paper_repro import methods, plots
from paper_repro.experiment import Experiment, is_inaccurate, main


def measure(at: Setting) -> Iterator[Row]:
    compared = methods.of_ape(at, "auto", "fp32f", "fp32b", "fp32t") | methods.of_pytorch(at)
    for data, random in ("U(0,1)", at.uniform), ("N(0,1)", at.normal):
        for n in methods.sizes(at):
            a, b = random(2, n, n)
            exact = a.double() @ b.double()
            for name, method in compared.items():
                errors = (method(a, b)() - exact).div_(exact).abs_()
                yield {
                    "data": data,
                    "n": n,
                    "method": name,
                    "maximum": float(errors.max()),
                    "mean": float(errors.mean()),
                }


def plot(rows: Rows, figure: Figure) -> None:
    figure.set_figheight(7)
    for column, (data, own) in zip(figure.subplots(2, 2).T, grouped(rows, "data").items(), strict=True):
        for axes, statistic in zip(column, ("maximum", "mean"), strict=True):
            plots.by_size(axes, own, itemgetter(statistic))
            axes.set(yscale="log", title=f"{data}: {statistic} relative error")
    figure.axes[0].legend()


def is_wrong(row: Row) -> bool:
    return row["maximum"] is None or (row["data"] == "U(0,1)" and is_inaccurate(row, "mean"))


EXPERIMENT = Experiment("error_against_size", "Error against size", measure, plot, is_wrong, plots_speed=False)

if __name__ == "__main__":
    main([EXPERIMENT], __doc__)

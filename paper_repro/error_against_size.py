"""Maximum and mean of each entry's error relative to its FP64 value, by size, as the tests of the original APE take it.

On N(0,1) a few entries cancel almost to zero, and for every method those decide the maximum and sway the mean.
"""

from collections.abc import Iterator
from operator import itemgetter

from matplotlib.figure import Figure

from benchmarks.saved import Row, Rows, grouped
from paper_repro import command, methods, plots
from paper_repro.machine import Machine
from paper_repro.results import Result, is_inaccurate


def measure(machine: Machine) -> Iterator[Row]:
    compared = methods.of_ape(machine, "auto", "fp32f", "fp32b", "fp32t") | methods.of_pytorch(machine)
    for data in ("U(0,1)", "N(0,1)"):
        for n in machine.sizes(128, 16384):
            a, b = machine.random(data, 2, n, n)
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


RESULT = Result("error_against_size", "Error against size", measure, plot, is_wrong, plots_speed=False)

if __name__ == "__main__":
    command.main([RESULT], __doc__)

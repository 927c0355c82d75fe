"""Speed against size, on square N(0,1) matrices from 128 to 16384."""

from collections.abc import Iterator
from functools import partial

from matplotlib.figure import Figure

from ape.measure.accuracy import relative_error
from benchmarks.replay import Replayer
from benchmarks.saved import Row, Rows
from benchmarks.setting import Setting
from paper_repro import methods, plots
from paper_repro.experiment import Experiment, main

_CHECKED_ROWS = 128


def measure(at: Setting) -> Iterator[Row]:
    replayer = Replayer()
    for n in methods.sizes(at):
        a, b = at.normal(2, n, n)
        exact = a[-_CHECKED_ROWS:].double() @ b.double()
        for name, method in (methods.of_ape(at, "auto", "fp32b", "fp32t") | methods.of_pytorch(at)).items():
            step = method(a, b)
            called = methods.seconds(at, step)
            replayed = replayer.seconds([step] * (10 if n <= 2048 else 1), budget=0.1)
            error = relative_error(step()[-_CHECKED_ROWS:], exact)
            yield {"n": n, "method": name, "error": error, "seconds": called, "replayed_seconds": replayed}


def plot(rows: Rows, figure: Figure) -> None:
    titles = {"seconds": "Plain calls from Python", "replayed_seconds": "Replays of a CUDA graph"}
    for axes, (clock, title) in zip(figure.subplots(1, 2, sharey=True), titles.items(), strict=True):
        plots.by_size(axes, rows, partial(plots.teraflops, seconds=clock))
        axes.set_title(title)
    figure.axes[0].set_ylabel("TFLOP/s")
    figure.axes[0].legend()


EXPERIMENT = Experiment("speed_against_size", "Speed against size", measure, plot, measures_accuracy=False)

if __name__ == "__main__":
    main([EXPERIMENT], __doc__)

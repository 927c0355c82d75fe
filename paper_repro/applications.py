"""The five applications in examples/, each as a whole program against itself without ape.

Their data is synthetic, and BERT's weights are random. They are sized so that products take most of the time: the
network has 128 to 512 channels, and the LU solves 32768 general equations in float64, against cuSOLVER.
"""

from collections.abc import Iterator
from dataclasses import asdict

from matplotlib.figure import Figure

from benchmarks.saved import Row, Rows
from benchmarks.setting import Setting
from examples import bert, cnn, kmeans, knn, lu
from examples.comparison import compare
from paper_repro import plots
from paper_repro.experiment import Experiment, main


def measure(at: Setting) -> Iterator[Row]:
    for module in (knn, kmeans, bert, cnn, lu):
        yield asdict(compare(module.APPLICATION, at.is_small, on_cpu=not at.place.is_gpu))


def plot(rows: Rows, figure: Figure) -> None:
    figure.set_size_inches(7, 3.6)
    plots.speedups(figure.subplots(), rows, lambda row: row["name"], rotation=0)


EXPERIMENT = Experiment("applications", "Applications", measure, plot, lambda row: not row["agrees"])

if __name__ == "__main__":
    main([EXPERIMENT], __doc__)

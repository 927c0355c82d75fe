"""Exact INT16 products over the type's whole range, against a cast to float64 and DGEMM, which is exact here too."""

from collections.abc import Callable, Iterator
from functools import partial

from matplotlib.figure import Figure
from torch import Tensor

import ape
from benchmarks.saved import Row, Rows
from benchmarks.setting import Setting
from paper_repro import methods, plots
from paper_repro.experiment import Experiment, main

PEER, EXACT = "cast and DGEMM", "ape, to int64"


def _in_doubles(a: Tensor, b: Tensor) -> Tensor:
    return (a.double() @ b.double()).long()


def measure(at: Setting) -> Iterator[Row]:
    ours = partial(ape.gemm_int16, engine=at.engine)
    compared: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
        EXACT: ours,
        "ape, wrapping to int32": partial(ours, algo="int16", out_dtype="int32"),
        PEER: _in_doubles,
    }
    for n in methods.sizes(at):
        a, b = (at.uniform(2, n, n) * 2**16 - 2**15).floor().short()
        exact = _in_doubles(a, b)
        for name, function in compared.items():
            result = function(a, b)
            wrong = None if name == PEER else int((result != exact.to(result.dtype)).sum())
            yield {"n": n, "method": name, "wrong": wrong, "seconds": methods.seconds(at, partial(function, a, b))}


def plot(rows: Rows, figure: Figure) -> None:
    axes = figure.subplots()
    plots.by_size(axes, rows, plots.teraflops)
    axes.set_ylabel("TOP/s of plain calls")
    axes.legend()


EXPERIMENT = Experiment("int16", "INT16", measure, plot, lambda row: bool(row["wrong"]))

if __name__ == "__main__":
    main([EXPERIMENT], __doc__)

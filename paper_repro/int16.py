"""Exact INT16 products over the type's whole range, against a cast to float64 and DGEMM, which is exact here too."""

from collections.abc import Callable, Iterator
from functools import partial

from matplotlib.figure import Figure
from torch import Tensor

import ape
from benchmarks.saved import Row, Rows
from paper_repro import command, plots
from paper_repro.machine import Machine
from paper_repro.results import Result

PEER, EXACT = "cast and DGEMM", "ape, to int64"


def _in_doubles(a: Tensor, b: Tensor) -> Tensor:
    return (a.double() @ b.double()).long()


def measure(machine: Machine) -> Iterator[Row]:
    ours = partial(ape.gemm_int16, engine=machine.engine)
    compared: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
        EXACT: ours,
        "ape, wrapping to int32": partial(ours, algo="int16", out_dtype="int32"),
        PEER: _in_doubles,
    }
    for n in machine.sizes(128, 16384):
        a, b = (machine.random("U(0,1)", 2, n, n) * 2**16 - 2**15).floor().short()
        exact = _in_doubles(a, b)
        for name, function in compared.items():
            result = function(a, b)
            wrong = None if name == PEER else int((result != exact.to(result.dtype)).sum())
            yield {"n": n, "method": name, "wrong": wrong, "seconds": machine.seconds(partial(function, a, b))}


def plot(rows: Rows, figure: Figure) -> None:
    axes = figure.subplots()
    plots.by_size(axes, rows, plots.teraflops)
    axes.set_ylabel("TOP/s of plain calls")
    axes.legend()


RESULT = Result("int16", "INT16", measure, plot, lambda row: bool(row["wrong"]))

if __name__ == "__main__":
    command.main([RESULT], __doc__)

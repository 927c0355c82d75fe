"""The 78 shapes of Baidu's DeepBench, by graph replay, with the calls taking turns among more inputs than L2 holds."""

from collections.abc import Iterator
from functools import partial

import torch
from matplotlib.figure import Figure
from torch import Tensor

import ape
from ape.measure.accuracy import relative_error
from benchmarks.deepbench import deepbench_shapes
from benchmarks.replay import Replayer
from benchmarks.saved import Row, Rows
from benchmarks.setting import Setting
from paper_repro import plots
from paper_repro.experiment import Experiment, main


def _matrices(at: Setting, count: int, rows: int, columns: int, op: str) -> Tensor:
    if op == "T":
        return at.normal(count, columns, rows).mT
    return at.normal(count, rows, columns)


def measure(at: Setting) -> Iterator[Row]:
    replayer = Replayer()
    for shape in deepbench_shapes()[: 3 if at.is_small else None]:
        m, n, k, op, turns = shape.m, shape.n, shape.k, shape.op, shape.cold_turns(itemsize=4)
        pairs = list(zip(_matrices(at, turns, m, k, op[0]), _matrices(at, turns, k, n, op[1]), strict=True))
        exact, row = pairs[-1][0].double() @ pairs[-1][1].double(), {"m": m, "n": n, "k": k, "op": op}
        for prefix, function in (("", ape.matmul), ("native_", torch.mm)):
            out = torch.full_like(exact, torch.nan, dtype=torch.float32)
            row[f"{prefix}seconds"] = replayer.seconds([partial(function, *pair, out=out) for pair in pairs])
            row[f"{prefix}error"] = relative_error(out, exact)
        yield row


def plot(rows: Rows, figure: Figure) -> None:
    by_work = sorted(rows, key=lambda row: row["m"] * row["n"] * row["k"])
    plots.speedups(figure.subplots(), by_work, lambda row: "{m}x{n}x{k} {op}".format(**row))


EXPERIMENT = Experiment(
    "deepbench", "DeepBench, from the least work to the most", measure, plot, measures_accuracy=False
)

if __name__ == "__main__":
    main([EXPERIMENT], __doc__)

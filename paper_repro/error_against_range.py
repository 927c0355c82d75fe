"""Error against the exponents of the values: where each scheme fails by itself, and that ape's do not.

A bare split is a scheme with no scaling and no repair, as in the original APE. Its products are summed in FP64 here,
so its error is that of the pieces alone. In ape a scheme that fails costs time instead: the share of entries repaired.
"""

from collections.abc import Callable, Iterator
from operator import itemgetter

import torch
from matplotlib.figure import Figure
from torch import Tensor

import ape
from ape.measure.accuracy import Reference
from benchmarks.saved import Row, Rows, grouped
from benchmarks.setting import Setting
from paper_repro import methods, plots
from paper_repro.experiment import Experiment, main

MAGNITUDE, SPREAD = "A times 2^e", "Opposite scales along k, up to 2^e either way"


def _tf32(x: Tensor) -> Tensor:
    return ((x.view(torch.int32) + 0x1000) & ~0x1FFF).view(torch.float32)


# How a piece is rounded, how many there are, and what each later one is magnified by to keep it in range.
BARE: dict[str, tuple[Callable[[Tensor], Tensor], int, int]] = {
    "bare 2 x fp16": (lambda x: x.half().float(), 2, 2048),
    "bare 3 x bf16": (lambda x: x.bfloat16().float(), 3, 1),
    "bare 2 x tf32": (_tf32, 2, 1),
}


def bare_product(a: Tensor, b: Tensor, rounded: Callable[[Tensor], Tensor], count: int, lift: int) -> Tensor:
    def pieces(x: Tensor) -> Iterator[Tensor]:
        for index in range(count):
            piece = rounded(x)
            yield piece.double() / lift**index
            x = (x - piece) * lift

    right = list(pieces(b))
    return sum(piece @ sum(right[: count - index]) for index, piece in enumerate(pieces(a)))


def _operands(at: Setting) -> Iterator[tuple[str, int, Tensor, Tensor]]:
    n, step = (128, 20) if at.is_small else (4096, 4)
    a, b = at.normal(2, n, n)
    for e in range(-128, 117, step):
        yield MAGNITUDE, e, a * 2.0**e, b
    for e in range(0, 101, step):
        scales = torch.linspace(-e, e, n, device=a.device).round().exp2()[torch.randperm(n, device=a.device)]
        yield SPREAD, e, a * scales, b / scales[:, None]


def measure(at: Setting) -> Iterator[Row]:
    compared = methods.of_ape(at, "auto", "fp32f", "fp32b", "fp32t") | methods.of_pytorch(at)
    for sweep, e, a, b in _operands(at):
        reference = Reference(a, b, allows_underflow=False)
        for name in (*BARE, *compared):
            result = bare_product(a, b, *BARE[name]) if name in BARE else compared[name](a, b)()
            worst = min(reference.error(result).worst * 2.0**-24, 1.0)  # 1: nothing is left
            row = {"sweep": sweep, "e": e, "method": name, "error": worst}
            if name.startswith("ape"):
                ran = ape.explain(a, b, algo=name.split()[1], engine=at.engine)
                row |= {"ran": str(ran.algo), "repaired": ran.repaired / result.numel()}
            yield row


def plot(rows: Rows, figure: Figure) -> None:
    figure.set_figheight(7)
    columns = figure.subplots(2, 2, sharex="col", sharey="row", height_ratios=(3, 1)).T
    for (errors, repairs), (sweep, own) in zip(columns, grouped(rows, "sweep").items(), strict=True):
        plots.lines(errors, [row for row in own if row["method"] not in BARE], "e", itemgetter("error"), marker="")
        for name, colour in zip(BARE, ("#e69f00", "#0072b2", "#009e73"), strict=True):
            bare = grouped(own, "method")[name]
            errors.plot([row["e"] for row in bare], [row["error"] for row in bare], "--", color=colour, label=name)
        plots.lines(repairs, [row for row in own if "repaired" in row], "e", lambda row: 100 * row["repaired"], "")
        errors.set(yscale="log", title=sweep)
        repairs.set_xlabel("e")
    columns[0][0].set_ylabel("Worst entry's error, relative to |A||B|")
    columns[0][1].set_ylabel("Repaired, %")
    columns[1][0].legend(loc="center right", bbox_to_anchor=(1, 0.66))


EXPERIMENT = Experiment("error_against_range", "Error against exponent range", measure, plot, plots_speed=False)

if __name__ == "__main__":
    main([EXPERIMENT], __doc__)

"""float64 and complex128 under `auto` against cuBLAS, on a Hopper GPU: `python -m benchmarks.fp64 [WORD ...]`.

The peer is CuPy's matmul, and the two take turns. The errors are relative, in the Frobenius norm: ours; the peer's.
The large products also run in cuBLAS's own emulation. The exit status is 1 if a target is missed.
"""

from collections.abc import Iterator
from contextlib import nullcontext
from typing import NamedTuple

from ape.measure import machine, validation
from ape.measure.data import Size
from ape.measure.dtypes import TYPES
from ape.measure.machine import Place
from ape.measure.trial import Trial, summary
from benchmarks import vendors
from benchmarks.command import SHRINK, exit_with, parse_with_words, parser_for
from benchmarks.report import Line, compared, report

_SECONDS, _ROUNDS = 0.1, range(2)


class Row(NamedTuple):
    group: str
    types: str
    size: Size
    kind: str
    target: float
    layout: str = "NN"
    engine: str | None = None

    @property
    def words(self) -> tuple[str, ...]:
        return self.group, self.types, str(self.size), self.kind


def _cube(n: int) -> Size:
    return Size(n, n, n)


_SHAPES = (
    (512, 1024, 2048, 3000, 3600),
    ((8192, 8192, 512), (8192, 8192, 2048), (1024, 1024, 65536), (20000, 1500, 5000)),
)
_HARD = ("lognormal2", "lognormal4", "opposed", "softmax", "rbf", "rbf_pair", "triangular", "sparse", "banded", "inf")
_GAINING, _ANY = ("softmax", "rbf", "triangular"), 0.93

ROWS = [
    *(Row("large", "fp64", _cube(4096), kind, 1.35) for kind in ("normal", "uniform")),
    *(Row("large", "fp64", _cube(n), kind, 1.5) for n in (8192, 16384) for kind in ("normal", "uniform")),
    *(Row("layouts", "fp64", _cube(8192), "normal", 1.5, layout) for layout in ("NT", "TN")),
    Row("large", "complex128", _cube(8192), "normal", 2.3),
    *(Row("sizes", "fp64", x, "normal", 0.9) for x in (*map(_cube, _SHAPES[0]), *map(Size._make, _SHAPES[1]))),
    *(Row("sizes", "complex128", _cube(n), "normal", 0.9) for n in (512, 1024, 2048)),
    *(Row("hard", "fp64", _cube(8192), kind, 1.25 if kind in _GAINING else _ANY) for kind in _HARD),
    *(Row("hard", types, _cube(n), "opposed", _ANY) for types, n in (("fp64", 4096), ("complex128", 4096))),
    Row("cublas", "fp64", _cube(8192), "normal", 0.9, engine="cublas"),
]


def lines(rows: list[Row], place: Place, is_tiny: bool) -> Iterator[Line]:
    for row in rows:
        size, types = Size(*(max(x // SHRINK, 1) for x in row.size)) if is_tiny else row.size, TYPES[row.types]
        algo, engine, budget = ("fp64r", None, 0.0) if is_tiny else ("auto", row.engine, _SECONDS)
        trial = Trial(place, size, row.kind, row.layout, types)
        with vendors.emulating_cublas() if row.group == "large" and not is_tiny else nullcontext() as emulation:
            others = [None, emulation] if emulation else [None]
            turns = [[trial.measure(algo, engine, budget), *(trial.peer(budget, x) for x in others)] for _ in _ROUNDS]
        ours, peer, *emulated = (min(each, key=lambda x: x.seconds) for each in zip(*turns, strict=True))
        speedup, explanation = peer.seconds / ours.seconds, trial.explain(algo, engine)
        is_right = validation.passes(ours.error, validation.limits(types, algo, size, row.kind))
        is_as_good = row.kind not in ("normal", "uniform") or ours.error.frobenius <= max(
            1.01 * peer.error.frobenius, 4e-16
        )
        labels = row._asdict() | {"ran": explanation.algo, "repaired": explanation.repaired}
        for x in emulated:
            labels |= {"emulated_seconds": x.seconds, "emulated_error": x.error.frobenius}
            text = f"cuBLAS's emulation of the next: {peer.seconds / x.seconds:.2f}x  {x.error.frobenius:.1e}"
            yield Line(None, text)
        errors = ours.error.frobenius, peer.error.frobenius
        yield Line(
            speedup >= row.target and is_right and is_as_good,
            f"{row.types:<10} {row.size!s:>16} {row.layout} {row.kind:<10} {speedup:5.2f}x of {peer.tflops:4.1f} "
            f"TFLOP/s, target {row.target:<4}  {ours.error.frobenius:.1e}; {peer.error.frobenius:.1e}"
            f"{'' if is_right else ' WRONG'}  {summary(explanation)}",
            compared((ours.seconds, peer.seconds), errors, is_right, **labels),
        )
        del trial


def main() -> int:
    options, chosen = parse_with_words(parser_for("benchmarks.fp64", __doc__), [row.words for row in ROWS])
    place = machine.CPU if options.tiny else machine.gpu(0)
    print(f"On the {place.name}")
    with place.current():
        return report(lines([row for row in ROWS if row.words in chosen], place, options.tiny), options, place.name)


if __name__ == "__main__":
    exit_with(main)

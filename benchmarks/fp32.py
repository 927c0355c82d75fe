"""FP32 GEMM against its targets on a Hopper GPU: `python -m benchmarks.fp32 [WORD ...]`.

Each row times the whole public call against SGEMM on N(0,1) data of the same size and layout, and checks the
result against FP64. The exit status is 1 if a target is missed or the contract is broken.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

import ape
from ape.measure import data, machine, timing
from ape.measure.data import Size
from ape.measure.machine import Place
from ape.measure.trial import Measurement, Trial, summary
from ape.measure.validation import FROBENIUS_LIMITS
from benchmarks.command import SHRINK, Words, exit_with, parse_with_words, parser_for
from benchmarks.report import Line, compared, report

_FIRST_CALL_SECONDS = {"cold": 10.0, "warm": 0.5}
_WORKSPACE_SIZES = (8192, 4097)
_PADDING = 256  # the largest tile's side


@dataclass(frozen=True)
class Row:
    group: str
    target: float  # times SGEMM's speed
    algo: str = "auto"
    engine: str | None = None
    n: int = 8192
    layout: str = "NN"
    kind: str = "normal"

    @property
    def words(self) -> Words:
        return self.group, self.algo, self.engine or "default", str(self.n), self.layout, self.kind


ROWS = (
    *(Row("square", 4.2, layout=layout) for layout in data.LAYOUTS),
    Row("square", 3.4, n=4096),
    Row("square", 2.8, n=4097),
    Row("scheme", 1.9, algo="fp32b"),
    Row("scheme", 1.9, algo="fp32t"),
    Row("engine", 1.9, engine="cublas"),
    *(Row("network", 3.4, kind=kind) for kind in ("relu", "outliers")),
    *(Row("hard", 3.6, kind=kind) for kind in ("lognormal2", "softmax", "triangular")),
    Row("hard", 1.2, kind="lognormal4"),
    *(
        Row("any", 0.5 if engine == "cublas" else 0.85, engine=engine, kind=kind)
        for kind in ("nan", "inf", "lognormal4", "opposed", "extreme", "blocks")
        for engine in ("hopper", "cublas")
    ),
)


class Benchmark:
    def __init__(self, place: Place) -> None:
        self._place = place
        self._budget = timing.BUDGET if place.is_gpu else 1e-3
        self._peers: dict[tuple[int, str], Measurement] = {}
        self._latest: dict[tuple[int, str, str], Trial] = {}

    def speed(self, row: Row) -> Line:
        if (row.n, row.layout) not in self._peers:
            self._peers[row.n, row.layout] = self._trial(row.n, "normal", row.layout).peer(self._budget)
        peer, trial = self._peers[row.n, row.layout], self._trial(row.n, row.kind, row.layout)
        ours = trial.measure(row.algo, self._engine(row.engine), self._budget)
        ran = trial.explain(row.algo, self._engine(row.engine))
        ratio = peer.seconds / ours.seconds
        kept = ours.error.worst <= trial.size.k + 22
        if row.kind == "normal" and ran.engine in FROBENIUS_LIMITS:
            kept = kept and ours.error.frobenius <= max(peer.error.frobenius, FROBENIUS_LIMITS[ran.engine])
        text = (
            "{:<7} {:<5} {:<7} {} {} {:<10}".format(*row.words)
            + f" {ratio:5.2f}x of {row.target}x {ours.tflops:5.1f}/{peer.tflops:4.1f} TFLOP/s"
            + f" {ours.error.frobenius:.1e} {ours.error.worst:5.1f}u {'kept' if kept else 'BROKEN'}; {summary(ran)}"
        )
        errors = [ours.error.frobenius, peer.error.frobenius] if row.kind == "normal" else [ours.error.frobenius]
        saved = compared((ours.seconds, peer.seconds), errors, kept, **asdict(row), ran=ran.algo, repaired=ran.repaired)
        return Line(ratio >= row.target and kept, text, saved)

    def workspace(self, n: int) -> Line:
        size = self._size(n)
        a = self._place.xp.zeros((size.m, size.k), "float32")
        used = ape.explain(a, a.copy(), engine=self._engine("hopper")).workspace
        padded = -(-size.n // _PADDING) * _PADDING
        limit = 1.6 * 2 * padded**2 * a.itemsize + size.m * size.n / 8
        text = f"workspace {n}: {used / 2**20:.1f} MiB of {limit / 2**20:.1f} MiB"
        return Line(used <= limit, text, {"group": "workspace", "n": n, "bytes": used})

    def first_calls(self) -> Iterator[Line]:
        command = [sys.executable, "-m", "benchmarks.first_call", self._place.xp.__name__, str(self._size(4096).n)]
        with tempfile.TemporaryDirectory() as folder:
            # NVRTC has a cache of its own, in the driver, which would make a cold start look warm.
            environment = {**os.environ, "APE_CACHE_DIR": folder, "CUDA_CACHE_DISABLE": "1"}
            for cache, limit in _FIRST_CALL_SECONDS.items():
                child = subprocess.run(command, env=environment, cwd=Path(__file__).parents[1], stdout=subprocess.PIPE)
                seconds = float("nan") if child.returncode else float(child.stdout)
                saved = {"group": "first", "cache": cache, "seconds": seconds, "cores": os.cpu_count()}
                yield Line(seconds <= limit, f"first call, {cache} cache: {seconds:.2f} s of {limit} s", saved)

    def _trial(self, n: int, kind: str, layout: str) -> Trial:
        if (n, kind, layout) not in self._latest:
            self._latest.clear()
            self._latest[n, kind, layout] = Trial(self._place, self._size(n), kind, layout)
        return self._latest[n, kind, layout]

    def _size(self, n: int) -> Size:
        side = n if self._place.is_gpu else n // SHRINK + n % SHRINK
        return Size(side, side, side)

    def _engine(self, engine: str | None) -> str | None:
        return engine if self._place.is_gpu else "numpy"


def _lines(benchmark: Benchmark, chosen: list[Words]) -> Iterator[Line]:
    yield from (benchmark.speed(row) for row in ROWS if row.words in chosen)
    if ("workspace",) in chosen:
        yield from map(benchmark.workspace, _WORKSPACE_SIZES)
    if ("first",) in chosen:
        yield from benchmark.first_calls()


def main() -> int:
    known = [*(row.words for row in ROWS), ("workspace",), ("first",)]
    options, chosen = parse_with_words(parser_for("benchmarks.fp32", __doc__), known)
    place, reason = (machine.CPU, None) if options.tiny else machine.best_place()
    if reason:
        sys.exit(f"This benchmark needs a GPU: {reason}.")
    print(f"ape {ape.__version__} on the {place.name}, against {place.peer}")
    print("Columns: row, speed-up, our rate/theirs, Frobenius error, worst entry in u|A||B|, contract; what ran")
    return report(_lines(Benchmark(place), chosen), options, place.name)


if __name__ == "__main__":
    exit_with(main)

"""Integer GEMM against its targets on a Hopper GPU: `python -m benchmarks.integers`.

Each row times the whole public call against its peer, and checks that the two agree. The exit status is 1 if a
target is missed or a result differs.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

import ape
from ape.measure import machine, timing
from ape.measure.machine import Place
from benchmarks.command import exit_with, parser_for
from benchmarks.report import Line, compared, report


def _through_doubles(a: Any, b: Any) -> Any:
    return a.astype("float64") @ b.astype("float64")


def _own_matmul(a: Any, b: Any) -> Any:
    return a @ b


@dataclass(frozen=True)
class Row:
    title: str
    target: float  # times the peer's speed
    options: dict[str, str] = field(default_factory=dict)
    dtype: str = "int16"
    bits: int = 16  # that the values fill
    function: Callable[..., Any] = ape.gemm_int16
    peer: Callable[[Any, Any], Any] = _through_doubles


_WRAPS = {"algo": "int16", "out_dtype": "int32"}
ROWS = (
    Row("int16 to int32 by `int16`, against a cast and DGEMM", 4, _WRAPS),
    Row("int16 to int64, against a cast and DGEMM", 3),
    Row("int16 to int32 by `int16` on `cublas`, against a cast and DGEMM", 2, {**_WRAPS, "engine": "cublas"}),
    Row("int16 values that fit in int8, to int32, against a cast and DGEMM", 7, {"out_dtype": "int32"}, bits=8),
    Row("int32, against CuPy's `matmul`", 4, dtype="int32", bits=32, function=ape.matmul, peer=_own_matmul),
    Row("int64 modulo 2^64, against CuPy's `matmul`", 4, dtype="int64", bits=64, function=ape.matmul, peer=_own_matmul),
)


def measure(row: Row, place: Place, n: int, budget: float) -> Line:
    rng, reach = np.random.default_rng(0), 2 ** (row.bits - 1)
    a, b = (place.xp.asarray(rng.integers(-reach, reach, (n, n), row.dtype)) for _ in range(2))
    ours, peer = partial(row.function, a, b, **row.options), partial(row.peer, a, b)
    result = ours()
    right = bool((result == peer().astype("int64").astype(result.dtype)).all())
    our_seconds, peer_seconds = (timing.seconds(step, place, budget) for step in (ours, peer))
    ratio, work, ran = peer_seconds / our_seconds, 2 * n**3 / 1e12, ape.explain(a, b, **row.options)
    return Line(
        ratio >= row.target and right,
        f"{row.title:<66} {ratio:6.2f}x of {row.target}x {work / our_seconds:.3g}/{work / peer_seconds:.3g} TOP/s "
        f"{'exact' if right else 'WRONG'}; {ran.products} products on {ran.engine}",
        compared((our_seconds, peer_seconds), (), right, title=row.title, n=n),
    )


def main() -> int:
    options = parser_for("benchmarks.integers", __doc__).parse_args()
    place, n, budget = (machine.CPU, 48, 1e-3) if options.tiny else (machine.gpu(), 8192, timing.BUDGET)
    print(f"ape {ape.__version__} on the {place.name}, n = {n}")
    rows = (row for row in ROWS if place.is_gpu or "engine" not in row.options)
    return report((measure(row, place, n, budget) for row in rows), options, place.name)


if __name__ == "__main__":
    exit_with(main)

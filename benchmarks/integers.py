"""Integer GEMM against its targets: `python -m benchmarks.integers`.

Each row times the whole public call against its peer, and checks that the two agree. Without a GPU, only the CPU's
row runs. The exit status is 1 if a target is missed or a result differs.
"""

import os
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

import ape
from ape.measure import machine, timing
from ape.measure.machine import Place
from benchmarks.command import exit_with, parser_for


def _through_doubles(a: Any, b: Any) -> Any:
    return a.astype("float64") @ b.astype("float64")


def _own_matmul(a: Any, b: Any) -> Any:
    return a @ b


def _in_int64(a: Any, b: Any) -> Any:
    return a.astype("int64") @ b.astype("int64")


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
GPU_ROWS = (
    Row("int16 to int32, algo int16, against DGEMM", 4, _WRAPS),
    Row("int16 to int64, against DGEMM", 3),
    Row("int16 to int32, algo int16, cublas, against DGEMM", 2, {**_WRAPS, "engine": "cublas"}),
    Row("int8 values to int32, auto, against DGEMM", 7, {"out_dtype": "int32"}, bits=8),
    Row("int32, against CuPy", 4, dtype="int32", bits=32, function=ape.matmul, peer=_own_matmul),
    Row("int64 modulo 2^64, against CuPy", 4, dtype="int64", bits=64, function=ape.matmul, peer=_own_matmul),
)
CPU_ROW = Row("int16 to int64 on the CPU, against NumPy's int64", 10, peer=_in_int64)


def measure(row: Row, place: Place, n: int, budget: float) -> tuple[bool, bool]:
    """Print the row. Return whether it met its target, and whether its result was right."""
    rng, reach = np.random.default_rng(0), 2 ** (row.bits - 1)
    a, b = (place.xp.asarray(rng.integers(-reach, reach, (n, n), row.dtype)) for _ in range(2))
    ours, peer = partial(row.function, a, b, **row.options), partial(row.peer, a, b)
    result = ours()
    right = bool((result == peer().astype("int64").astype(result.dtype)).all())
    our_seconds, peer_seconds = (timing.seconds(step, place, budget) for step in (ours, peer))
    ratio, work, ran = peer_seconds / our_seconds, 2 * n**3 / 1e12, ape.explain(a, b, **row.options)
    print(
        f"{'met ' if ratio >= row.target else 'MISS'} {row.title:<50} {ratio:6.2f}x of {row.target}x "
        f"{work / our_seconds:.3g}/{work / peer_seconds:.3g} TOP/s {'exact' if right else 'WRONG'}; "
        f"{ran.products} products on {ran.engine}",
        flush=True,
    )
    return ratio >= row.target, right


def main() -> int:
    parser = parser_for("integers", __doc__)
    if parser.parse_args().tiny:
        rows = [row for row in (*GPU_ROWS, CPU_ROW) if "engine" not in row.options]
        return 0 if all(measure(row, machine.CPU, 48, 1e-3)[1] for row in rows) else 1
    place, reason = machine.best_place()
    if reason:
        print(f"On the {place.name}, n = 1024")
        return 0 if all(measure(CPU_ROW, place, 1024, timing.BUDGET)) else 1
    print(f"ape {ape.__version__} on the {place.name}, n = 8192")
    results = [measure(row, place, 8192, timing.BUDGET) for row in GPU_ROWS]
    # Host arrays of that size would go to the GPU, so the CPU's row runs where none can be seen.
    hidden = subprocess.run(
        [sys.executable, "-m", "benchmarks.integers"], env={**os.environ, "CUDA_VISIBLE_DEVICES": "-1"}
    )
    return 0 if all(map(all, results)) and not hidden.returncode else 1


if __name__ == "__main__":
    exit_with(main)

"""cuBLAS's and cuSOLVER's own calls, with and without the interposer: `python -m benchmarks.unchanged [WORD ...]`.

A C program runs as it is and under `ape run`, which takes nvcc. The frameworks' LU and QR run as they are and under
`enable`. Each keeps its best turn. Results are compared by the mean logarithm of their diagonals, which for a
factorisation follows from the determinant. The exit status is 1 if a target is missed or the results differ.
"""

import importlib
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ape.measure.timing import wall_seconds
from benchmarks.c_programs import compiled, printed
from benchmarks.command import Words, exit_with, parse_with_words, parser_for
from benchmarks.report import Line, compared, report
from benchmarks.setting import enabled, place_to_measure

_SIDES, _SMALL_SIDE = {"gemm": 8192, "lu": 16384, "qr": 16384}, 6144
_TARGETS = {"gemm": 4, "lu": 1.45, "qr": 1.45}
_TURNS, _AGREEMENT = 3, 1e-4

ROWS: list[Words] = [("c", "gemm"), *((x, y) for x in ("c", "torch", "cupy", "jax") for y in ("lu", "qr"))]

# By framework: from a host array to its own, and the two factorisations, each to the matrix that holds U or R.
_CALLS: dict[str, tuple[Callable[[Any, Any], Any], ...]] = {
    "torch": (
        lambda xp, a: xp.from_numpy(a).cuda(),
        lambda xp, a: xp.linalg.lu_factor(a)[0],
        lambda xp, a: xp.geqrf(a)[0],
    ),
    "cupy": (
        lambda xp, a: xp.asarray(a),
        lambda xp, a: importlib.import_module("cupyx.scipy.linalg").lu_factor(a, check_finite=False)[0],
        lambda xp, a: xp.linalg.qr(a, mode="raw")[0],
    ),
    "jax": (
        lambda xp, a: xp.device_put(a),
        lambda xp, a: xp.lax.linalg.lu(a)[0],
        lambda xp, a: xp.numpy.linalg.qr(a, mode="raw")[0],
    ),
}


def _in_python(framework: str, problem: str, n: int) -> list[list[float]]:
    """Return the time and the summary under `enable`, and then without."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    xp, (put, lu, qr) = importlib.import_module(framework), _CALLS[framework]
    a = put(xp, np.random.default_rng(0).random((n, n), np.float32) * 2 - 1)

    def summary() -> float:
        return float(np.log(np.abs((lu if problem == "lu" else qr)(xp, a).diagonal().tolist())).mean())

    def measured() -> list[float]:
        value = summary()
        return [min(wall_seconds(summary) for _ in range(_TURNS)), value]

    plain = measured()
    with enabled("auto"):
        return [measured(), plain]


def _lines(rows: list[Words], is_tiny: bool) -> Iterator[Line]:
    with tempfile.TemporaryDirectory() as folder:
        if any(caller == "c" for caller, _ in rows):
            program = compiled(Path(__file__).with_suffix(".c"), folder, ("cublas", "cusolver"), with_ape=False)
        for caller, problem in rows:
            n = _SMALL_SIDE if is_tiny else _SIDES[problem]
            if caller == "c":
                found = [
                    printed(*first, program, problem, n)[0] for first in ((sys.executable, "-m", "ape", "run"), ())
                ]
            else:
                found = _in_python(caller, problem, n)
            (ours, value), (theirs, expected) = found
            is_right, bits = abs(value - expected) <= _AGREEMENT, "the same" if value == expected else "other"
            text = f"{caller:<5} {problem:<4} n = {n}: {theirs / ours:.2f}x of {1e3 * theirs:.1f} ms, with {bits} bits"
            row = compared((ours, theirs), (), is_right, caller=caller, problem=problem, n=n)
            yield Line(is_right and theirs / ours >= _TARGETS[problem], text, row)


def main() -> int:
    options, rows = parse_with_words(parser_for("benchmarks.unchanged", __doc__), ROWS)
    place = place_to_measure(tiny=False)  # even a tiny run needs a GPU
    return report(_lines(rows, options.tiny), options, place.name)


if __name__ == "__main__":
    exit_with(main)

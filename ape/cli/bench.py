"""Time whole calls of gemm_fp32 against cuBLAS SGEMM, or against NumPy on a CPU."""

import argparse
import itertools
import math
import re
from collections.abc import Iterable

from ape.algos import FLOAT32_ALGOS
from ape.cli import data, machine, timing
from ape.cli.data import Size
from ape.cli.machine import Place
from ape.cli.trial import Measurement, Trial, summary
from ape.errors import UnavailableError
from ape.planner import ENGINES

_GPU_SIZE, _CPU_SIZE = Size(4096, 4096, 4096), Size(512, 512, 512)
_MOST_ENTRIES = 2**48  # past any memory, and short of where array libraries report something other than that
_ROW = "{:>16}  {:<6}  {:<10}  {:<11}  {:>9}  {:>8}  {:>8}  {:>7}  {:>7}  {}"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    def several(flag: str, choices: Iterable[str], what: str, default: str) -> None:
        names = {str(choice).lower(): str(choice) for choice in choices}
        parser.add_argument(
            flag,
            nargs="+",
            action="extend",
            type=lambda text: names.get(text.lower(), text),
            choices=list(names.values()),
            metavar=flag[2:].upper(),
            help=f"{what}: {', '.join(names.values())} (default: {default})",
        )

    parser.add_argument(
        "--size",
        nargs="+",
        action="extend",
        type=_size,
        help=f"N, or MxNxK where op(A) is M by K (default: {_GPU_SIZE} on a GPU, {_CPU_SIZE} on a CPU)",
    )
    several("--layout", data.LAYOUTS, "whether row-major A and B are transposed", "NN")
    several("--algo", FLOAT32_ALGOS, "algorithms", "all")
    several("--engine", ENGINES, "engines", "the best one present")
    several("--data", data.KINDS, "kinds of data", "normal")
    parser.add_argument(
        "--seconds", type=_seconds, default=timing.BUDGET, help="time spent on each row (default: %(default)s)"
    )
    parser.epilog = (
        "Every combination is measured. Errors are against FP64: `error` is the relative Frobenius error, and "
        "`worst` the largest of any entry, in units of 2^-24 |A||B|."
    )


def run(options: argparse.Namespace) -> None:
    for index, (place, engines) in enumerate(_places(options.engine).items()):
        clock = "events" if place.is_gpu else "the wall clock"
        print("\n" * bool(index) + f"{place.name}: whole calls against {place.peer}, timed by {clock}")
        print(_ROW.format("size", "layout", "data", "algo", "ms", "TFLOP/s", "speed-up", "error", "worst", "ran"))
        sizes = options.size or [_GPU_SIZE if place.is_gpu else _CPU_SIZE]
        for size, layout, kind in itertools.product(sizes, options.layout or ["NN"], options.data or ["normal"]):
            trial, case = Trial(place, size, kind, layout), (str(size), layout, kind)
            peer = trial.peer(options.seconds)
            _print_row(case, place.peer, peer, peer, "")
            for engine, algo in itertools.product(engines, options.algo or FLOAT32_ALGOS):
                ours = trial.measure(algo, engine, options.seconds)
                _print_row(case, algo, ours, peer, summary(trial.explain(algo, engine)))
            del trial  # before the next one takes as much memory again


def _places(engines: list[str] | None) -> dict[Place, list[str | None]]:
    """Group the engines by where their arrays live. One that cannot run is an error before anything is timed."""
    if not engines:
        place, reason = machine.best_place()
        if reason:
            print(f"No GPU is measured: {reason}.")
        return {place: [None]}
    places: dict[Place, list[str | None]] = {}
    for engine in dict.fromkeys(engines):
        if reason := machine.engine_refusal(engine):
            raise UnavailableError(f"--engine {engine} cannot run here: {reason}.")
        places.setdefault(machine.CPU if engine == "numpy" else machine.gpu(), []).append(engine)
    return places


def _print_row(case: tuple[str, str, str], name: str, ours: Measurement, peer: Measurement, ran: str) -> None:
    speed = f"{ours.seconds * 1e3:.3f}", f"{ours.tflops:.3f}", f"{peer.seconds / ours.seconds:.2f}x"
    errors = f"{ours.error.frobenius:.1e}", f"{ours.error.worst:.1f}"
    print(_ROW.format(*case, name, *speed, *errors, ran).rstrip(), flush=True)


def _size(text: str) -> Size:
    if not re.fullmatch(r"[0-9]+(x[0-9]+x[0-9]+)?", text.lower()):
        raise argparse.ArgumentTypeError(f"{text!r} is not a size: write N or MxNxK, as in 4096 or 128x4096x1024")
    sides = [int(side) for side in text.lower().split("x")]
    m, n, k = sides if len(sides) == 3 else sides * 3
    if 0 in sides:
        raise argparse.ArgumentTypeError(f"{text!r} is empty: every side must be at least 1")
    if max(m * n, m * k, k * n) > _MOST_ENTRIES:
        raise argparse.ArgumentTypeError(f"{text!r} is too large for any memory")
    return Size(m, n, k)


def _seconds(text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not 0 < value < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive number of seconds")
    return value

"""Time whole calls against cuBLAS SGEMM and CuPy, or against NumPy on a CPU, and check their results."""

import argparse
import itertools
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

import ape
from ape.algos import FLOAT32_ALGOS, Algo
from ape.cli import arguments, overrides, progress, report
from ape.errors import ApeError, ApeValueError, UnavailableError
from ape.measure import data, machine, timing, validation
from ape.measure.data import Size
from ape.measure.dtypes import FP32, TYPES, Types
from ape.measure.machine import Place
from ape.measure.trial import NAIVE, Trial, summary
from ape.planner import tuning
from ape.planner.choice import ENGINES

_GPU_SIZE, _CPU_SIZE = Size(4096, 4096, 4096), Size(512, 512, 512)


@dataclass(frozen=True)
class _Table:
    place: Place
    types: Types
    clock: str
    cases: list[tuple[Size, str, str]]  # a size, a layout and a kind of data
    ways: list[tuple[str, str | None]]  # an algo and an engine


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_shared(parser)
    several = partial(arguments.add_several, parser)
    several("--dtype", TYPES, "types, as OPERANDS, OPERANDS:RESULT or AxB", "fp32")
    usual = f"all but {NAIVE} for fp32, auto and fp64r for fp64 and complex128, else auto"
    several("--algo", [*Algo, NAIVE], f"algorithms, where {NAIVE} has one GPU thread for each entry", usual)
    several("--engine", ENGINES, "engines", "the best one present")
    several("--data", data.KINDS, "kinds of data", "normal")
    length = parser.add_mutually_exclusive_group()
    length.add_argument(
        "--seconds", type=arguments.seconds, default=timing.BUDGET, help="time spent on each row (default: %(default)s)"
    )
    length.add_argument("--iterations", type=arguments.count, help="timed calls for each row, after an untimed one")
    parser.add_argument(
        "--timing",
        type=str.lower,
        choices=timing.CLOCKS,
        help="`queued` leaves out the host's time (default: events on a GPU, wall on a CPU)",
    )
    parser.add_argument(
        "--validate", action=argparse.BooleanOptionalAction, default=True, help="check every result (default: yes)"
    )
    parser.add_argument(
        "--threshold", type=arguments.threshold, help="the largest `error` that passes (default: by algo, type and k)"
    )
    parser.add_argument("--json", action="store_true", help="print JSON in place of the table")
    overrides.add_arguments(parser)
    parser.epilog = (
        f"Every combination is measured, by default at size {_GPU_SIZE} on a GPU and {_CPU_SIZE} on a CPU. Errors are "
        "against FP64: `error` is the relative Frobenius error, and `worst` the largest of any entry, in units of "
        "2^-24 |A||B|. In FP64 both are against a better product, and the unit is 2^-53 |A||B|. "
        "For integers, `error` is the share of wrong entries. Each algo runs for the types that it takes. `random` "
        "data is `normal`. Random integers span their type. `pattern` is fixed, from -3 to 3, and the kinds after it "
        "are hard floats."
    )


def run(options: argparse.Namespace) -> None:
    if options.threshold is not None and not options.validate:
        raise ApeValueError("--threshold has no use with --no-validate.")
    override = overrides.from_options(options)
    tables = list(_tables(options))
    if override and override != tuning.UNTUNED:
        _require_hopper(tables)
    total = sum(len(table.cases) * (1 + len(table.ways)) for table in tables)
    with overrides.in_force(override):
        rows = list(progress.counted(_shown_rows(tables, options), total, "row", options.progress))
    if options.json:
        print(report.as_json(rows, tuning.fields_of(override) if override else None))
    if failed := sum(row.valid is False for row in rows):
        raise ApeError(f"{failed} of {sum(row.valid is not None for row in rows)} results failed validation.")


def _shown_rows(tables: list[_Table], options: argparse.Namespace) -> Iterator[report.Row]:
    show = (lambda line: None) if options.json else progress.show
    for index, table in enumerate(tables):
        place, peer = table.place, table.place.peer_for(table.types)
        title = f"whole {table.types.name} calls against {peer}, timed by {timing.CLOCKS[table.clock]}"
        if index:
            show("")
        show(f"{place.name}: {title}\n{report.heading(table.types.is_integer)}")
        with place.current():
            for row in itertools.chain.from_iterable(_rows(table, *case, options) for case in table.cases):
                show(report.line(row))
                yield row


def _rows(table: _Table, size: Size, layout: str, kind: str, options: argparse.Namespace) -> Iterator[report.Row]:
    place, types = table.place, table.types
    timer = partial(timing.seconds, calls=options.iterations, clock=table.clock)
    trial = Trial(place, size, kind, layout, types, checks=options.validate, timer=timer)
    row = partial(report.Row, place.name, types.name, size, layout, kind, table.clock)
    peer = trial.peer(options.seconds)
    yield row(place.peer_for(types), peer, 1.0, ran="cast first" if trial.peer_casts else "")
    for algo, engine in table.ways:
        ours, ran = trial.measure(algo, engine, options.seconds), "one thread for each entry"
        if algo != NAIVE:
            explanation = trial.explain(algo, engine)
            engine, ran = explanation.engine, summary(explanation)
        limits = validation.limits(types, algo, size, kind, options.threshold)
        valid = validation.passes(ours.error, limits) if options.validate else None
        yield row(algo, ours, peer.seconds / ours.seconds, engine, ran, valid)


def _tables(options: argparse.Namespace) -> Iterator[_Table]:
    """Yield a table for each place and dtype. What cannot be measured is an error here, before anything is timed."""
    kinds = options.data or ["normal"]
    for place, engines in _places(options).items():
        clock = options.timing or ("events" if place.is_gpu else "wall")
        if not place.is_gpu and (clock != "wall" or NAIVE in (options.algo or ())):
            flag = f"--algo {NAIVE}" if clock == "wall" else f"--timing {clock}"
            raise ApeValueError(f"{flag} is for a GPU, and this would run on the CPU.")
        shapes = arguments.shapes(options, _GPU_SIZE if place.is_gpu else _CPU_SIZE)
        cases = [(size, layout, kind) for size, layout in shapes for kind in kinds]
        for types in (TYPES[name] for name in options.dtype or [FP32.name]):
            if types.is_integer and (others := [kind for kind in kinds if kind not in data.INTEGER_KINDS]):
                raise ApeValueError(f"--data {others[0]} is for floats. Integers take {', '.join(data.INTEGER_KINDS)}.")
            algos = _algos(types, options)
            if types.is_double and NAIVE in algos:
                raise ApeValueError(f"--algo {NAIVE} has no kernel for {types.name}.")
            ways = [(algo, engine) for engine in engines for algo in algos if algo != NAIVE]
            yield _Table(place, types, clock, cases, [*ways, (NAIVE, None)] if NAIVE in algos else ways)


def _algos(types: Types, options: argparse.Namespace) -> list[str]:
    """Return the requested algos that take these types. A tiny product finds out which do."""
    algos, refusals = [], {}
    usual = FLOAT32_ALGOS if types == FP32 else (Algo.AUTO, Algo.FP64R) if types.is_double else (Algo.AUTO,)
    for algo in options.algo or usual:
        try:
            if algo != NAIVE:
                a, b = np.ones((1, 1), types.a), np.ones((1, 1), types.b)
                ape.matmul(a, b, algo=algo, engine="numpy", out_dtype=types.out)
            algos.append(str(algo))
        except ApeError as error:
            refusals[algo] = str(error)
    if not algos:
        raise ApeValueError(f"--dtype {types.name} cannot be measured: {next(iter(refusals.values()))}")
    if refusals:
        _note(f"Left out for {types.name}, which they do not multiply: {', '.join(refusals)}.", options)
    return algos


def _places(options: argparse.Namespace) -> dict[Place, list[str | None]]:
    """Group the engines by where their arrays live."""
    if not options.engine:
        if options.device is not None:
            return {machine.CPU if options.device == "cpu" else machine.gpu(options.device): [None]}
        place, reason = machine.best_place()
        if reason:
            _note(f"No GPU is measured: {reason}.", options)
        return {place: [None]}
    places: dict[Place, list[str | None]] = {}
    for engine in dict.fromkeys(options.engine):
        if options.device is not None and (options.device == "cpu") != (engine == "numpy"):
            raise ApeValueError(f"--engine {engine} does not run on --device {options.device}.")
        ordinal = 0 if engine == "numpy" else options.device or 0
        if reason := machine.engine_refusal(engine, ordinal):
            raise UnavailableError(f"--engine {engine} cannot run here: {reason}.")
        places.setdefault(machine.CPU if engine == "numpy" else machine.gpu(ordinal), []).append(engine)
    return places


def _require_hopper(tables: list[_Table]) -> None:
    for table in tables:
        may_use = table.place.is_gpu and any(engine in (None, "hopper") for _, engine in table.ways)
        if may_use and not machine.engine_refusal("hopper", table.place.ordinal):
            return
    raise UnavailableError("Tile overrides are for the hopper engine, which would run none of these rows.")


def _note(text: str, options: argparse.Namespace) -> None:
    print(text, file=sys.stderr if options.json else sys.stdout)

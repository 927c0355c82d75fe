"""Show each algorithm's error and, where there is a GPU, its speed against cuBLAS."""

import argparse

import ape
from ape.algos import FLOAT32_ALGOS, Algo
from ape.measure import machine
from ape.measure.data import Size
from ape.measure.dtypes import FP32, FP64, Types
from ape.measure.machine import Place
from ape.measure.trial import Trial, summary

_DATA = {"uniform": "U(0,1)", "normal": "N(0,1)", "lognormal4": "log-normal", "opposed": "scales 2^+-60"}
_GPU_ERRORS, _CPU_ERRORS, _SPEEDS = Size(2048, 2048, 2048), Size(256, 256, 1024), Size(4096, 4096, 4096)
_ALGOS = {FP32: FLOAT32_ALGOS, FP64: (Algo.FP64R, Algo.NATIVE)}


def run(options: argparse.Namespace) -> None:
    place, reason = machine.best_place()
    print(f"ape {ape.__version__} on the {place.name}\n")
    for types in _ALGOS:
        _print_errors(place, types)
    if place.is_gpu:
        for types in _ALGOS:
            _print_speeds(place, types)
    else:
        print(f"Speeds were not measured: {reason}.")


def _print_errors(place: Place, types: Types) -> None:
    # Left to itself on a CPU, `auto` is the native product, and there would be nothing to show.
    size, engine = (_GPU_ERRORS, None) if place.is_gpu else (_CPU_ERRORS, "numpy")
    trials = [Trial(place, size, kind, types=types) for kind in _DATA]
    row = "{:<12}" + "{:>18}" * len(trials)
    print(f"Errors of {types.out} products, size {size}" + (f", on the {engine} engine" if engine else ""))
    print(row.format("algo", *_DATA.values()), flush=True)
    for algo in _ALGOS[types]:
        errors = (trial.error(algo, engine) for trial in trials)
        print(row.format(algo, *(f"{error.frobenius:.1e} ({error.worst:4.1f})" for error in errors)), flush=True)
    unit, native = ("2^-53", "DGEMM") if types.is_double else ("2^-24", place.peer)
    print(f"Relative Frobenius error, and (the worst entry's, in units of {unit} |A||B|). native is {native}.\n")


def _print_speeds(place: Place, types: Types) -> None:
    trial, row = Trial(place, _SPEEDS, types=types), "{:<12}{:>10}{:>10}  {}"
    peer = trial.peer()
    print(f"Speed of the whole {types.out} call, size {_SPEEDS}, on N(0,1)")
    print(row.format("algo", "TFLOP/s", "speed-up", "ran"))
    print(row.format(place.peer_for(types), f"{peer.tflops:.1f}", "1.00x", "CuPy's matmul"), flush=True)
    for algo in _ALGOS[types]:
        ours, ran = trial.measure(algo), summary(trial.explain(algo))
        print(row.format(algo, f"{ours.tflops:.1f}", f"{peer.seconds / ours.seconds:.2f}x", ran), flush=True)

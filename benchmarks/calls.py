"""Small products called from Python, against PyTorch's and CuPy's on a GPU: `python -m benchmarks.calls`.

Each shape times plain calls of `ape.matmul(a, b)` on N(0,1) float32 operands: against `torch.mm` on tensors, and
against `cupy.matmul` on CuPy arrays. The clock is the wall's, so the host's time counts. Every result is checked
against FP64. A few squares are timed in other types too, and so is the first call at a new shape. The exit status is 1
if a target is missed or the contract is broken.
"""

import random
import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

import ape
from ape.measure import data
from ape.measure.accuracy import Reference, relative_error
from ape.measure.machine import Place
from ape.measure.timing import Step, wall_seconds
from benchmarks.command import SHRINK, exit_with, parser_for
from benchmarks.deepbench import Shape
from benchmarks.products import COLUMNS, Result, judged, mean_speedup, survey
from benchmarks.report import Line, compared, report
from benchmarks.setting import Setting, place_to_measure

_LONGEST_SIDE = 1024
_SQUARES = (1, 2, 4, 8, 16, 32, 48, 64, 100, 128, 192, 256, 384, 512, 768, 1000, 1024)
_VECTOR_LENGTHS = (16, 256, 1024)
_OTHER_TYPES, _THEIR_SQUARES = ("float16", "float64", "complex64"), (4, 16, 64, 256)
_OTHER_TARGET = 0.85
_RANDOM_SHAPES = 60
_NEW_SHAPES, _LONGEST_NEW_SIDE, _FIRST_CALL = 400, 4096, 0.7e-3
_ROUNDS = 5
_CALLS = 100  # in a round: enough that its one wait counts for little


@dataclass(frozen=True)
class Peer:
    name: str
    target: float  # times its speed, on the slowest shape
    matmul: Callable[[Any, Any], Any]
    asarray: Callable[[Any], Any]  # from NumPy's array to its own, in the same layout


def shapes() -> list[Shape]:
    found = [Shape(n, n, n) for n in _SQUARES]
    for n in _VECTOR_LENGTHS:
        found += [Shape(n, 1, n), Shape(1, n, n), Shape(1, 1, n)]
    rng = random.Random(0)
    for _ in range(_RANDOM_SHAPES):
        m, n, k = (round(_LONGEST_SIDE ** rng.random()) for _ in range(3))
        found.append(Shape(m, n, k, rng.choice(data.LAYOUTS)))
    return found


def _race(steps: Sequence[Step], place: Place) -> list[float]:
    """The seconds of each step's best round. They take turns, so that drift hits all alike."""
    wait, calls = (torch.cuda.synchronize, _CALLS) if place.is_gpu else (place.wait, 1)
    rounds = [[wall_seconds(step, wait, calls) for step in steps] for _ in range(_ROUNDS)]
    return [*map(min, zip(*rounds, strict=True))]


def measure(shape: Shape, peer: Peer, place: Place) -> Result:
    left, right = data.operands("normal", data.Size(shape.m, shape.n, shape.k), np)
    a, b = map(peer.asarray, data.laid_out(left, right, shape.op))
    steps = partial(ape.matmul, a, b), partial(peer.matmul, a, b)
    # These first calls compile and allocate. PyTorch checks them all, since CuPy would compile kernels to do so.
    reference = Reference(torch.from_dlpack(a), torch.from_dlpack(b))
    error, peer_error = (reference.error(torch.from_dlpack(step())) for step in steps)
    ours, theirs = _race(steps, place)
    return judged(shape, ours, theirs, error, peer_error, ape.explain(a, b))


def _in_another_type(name: str, n: int, place: Place) -> Line:
    """Time a square in a type other than float32."""
    a, b = Setting(place).normal(2, n, n, dtype=getattr(torch, name))
    steps, exact = (partial(ape.matmul, a, b), partial(torch.mm, a, b)), a.cdouble() @ b.cdouble()
    error, peer_error = (relative_error(step().cdouble(), exact) for step in steps)
    ours, theirs = _race(steps, place)
    row = compared((ours, theirs), (error, peer_error), error <= 4 * torch.finfo(a.dtype).eps * n**0.5, group=name, n=n)
    return Line(theirs / ours >= _OTHER_TARGET, f"{name}, against torch.mm, n = {n}: {theirs / ours:.2f}x", row)


def _at_new_shapes(place: Place) -> Line:
    """Time the host in the first call at each of many shapes. The median leaves out the few that compile a kernel."""
    rng, longest, seconds = random.Random(1), _LONGEST_NEW_SIDE // (1 if place.is_gpu else SHRINK), []
    values = Setting(place).normal(longest**2)
    for _ in range(_NEW_SHAPES):
        m, n, k = (round(longest / 64 ** rng.random()) or 1 for _ in range(3))
        seconds.append(wall_seconds(partial(ape.matmul, values[: m * k].view(m, k), values[: k * n].view(k, n))))
        place.wait()
    median = statistics.median(seconds)
    return Line(median <= _FIRST_CALL, f"the first call at a new shape, on the host: {1e3 * median:.2f} ms")


def _lines(place: Place, verbose: bool) -> Iterator[Line]:
    device, xp = Setting(place).device, place.xp
    peers = (
        Peer("torch.mm", 0.75, torch.mm, lambda x: torch.from_numpy(x).to(device)),
        Peer(f"{xp.__name__}.matmul", 1.0, xp.matmul, xp.asarray),
    )
    for peer in peers:
        results = [measure(shape if place.is_gpu else shape.shrunk(SHRINK), peer, place) for shape in shapes()]
        yield Line(None, f"{peer.name}: geometric mean {mean_speedup(results):.2f}x")
        yield from survey(peer.name, results, peer.target, lambda result: result.ran, verbose)
    yield from (_in_another_type(name, n, place) for name in _OTHER_TYPES for n in _THEIR_SQUARES)
    yield _at_new_shapes(place)


def main() -> int:
    parser = parser_for("benchmarks.calls", __doc__)
    parser.add_argument("--verbose", action="store_true", help="print every shape, not only the slowest")
    options = parser.parse_args()
    place = place_to_measure(options.tiny)
    print(f"Columns: {COLUMNS}")
    return report(_lines(place, options.verbose), options, place.name)


if __name__ == "__main__":
    exit_with(main)

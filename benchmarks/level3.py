"""cuBLAS's level 3, with and without the interposer: `python -m benchmarks.level3 [WORD ...]`.

A C program runs as it is and under `ape run`, which takes nvcc. It has large calls, the updates that solvers make, and
a survey of shapes. PyTorch's inverses run as they are and under `enable`. The two sides take turns, and each
keeps its best. The exit status is 1 if a target is missed or the results differ.
"""

import itertools
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ape.measure.accuracy import relative_error
from ape.measure.timing import wall_seconds
from benchmarks.c_programs import answer, compiled, running
from benchmarks.command import Words, exit_with, parse_with_words, parser_for
from benchmarks.report import Line, compared, report
from benchmarks.setting import enabled, place_to_measure

_LEAST, _TURNS, _ROUNDS, _SHRINK = 0.95, 3, 2, 4
_AGREEMENT = {"s": 2e-5, "c": 2e-5, "d": 1e-13, "z": 1e-13}


class Call(NamedTuple):
    """A call of the C program, whose comment describes the fields."""

    group: str
    routine: str
    n: int
    other: int
    target: float = _LEAST
    flags: tuple[int, int, int] = 0, 0, 0
    beta: int = 0

    @property
    def words(self) -> Words:
        return self.group, self.routine, str(self.n), str(self.other)

    def __str__(self) -> str:
        return ",".join(map(str, (self.routine, *self.flags, self.n, self.other, self.beta)))


def _survey() -> Iterator[Call]:
    """The flags change from one call to the next."""
    shapes = (256, 256), (1024, 1024), (2048, 2048), (4096, 4096), (8192, 64), (8192, 512), (512, 16384)
    flags = itertools.cycle(itertools.product((0, 1), repeat=3))
    for letter, name, shape in itertools.product("sdcz", ("symm", "syrk", "syr2k", "trmm", "trsm"), shapes):
        (side, uplo, trans), is_complex = next(flags), letter in "cz"
        routine = letter + (name.replace("sy", "he") if is_complex else name)
        yield Call("survey", routine, *shape, flags=(side, uplo, trans * (1 + is_complex)))


CALLS = [
    *(Call("large", routine, 8192, 8192, 3.5) for routine in ("ssymm", "ssyrk", "ssyr2k")),
    Call("large", "strmm", 8192, 8192, 2.8),
    Call("large", "strsm", 16384, 16384, 2.8),
    Call("large", "zgemm", 8192, 8192, 2.7, (0, 0, 2)),
    Call("large", "zherk", 8192, 8192, 2.2),
    *(Call("updates", x, 12288, k, beta=1) for x in ("ssyrk", "ssyr2k", "cherk") for k in (128, 256, 512)),
    *_survey(),
]


class Inverse(NamedTuple):
    routine: str
    dtype: str
    n: int
    target: float

    @property
    def words(self) -> Words:
        return "torch", self.routine, self.dtype


INVERSES = [
    Inverse("inv", "float32", 16384, 1.9),
    Inverse("cholesky_inverse", "float32", 8192, 1.9),
    Inverse("inv", "complex64", 8192, 1.6),
]


def _from_c(calls: list[Call]) -> Iterator[Line]:
    with tempfile.TemporaryDirectory() as folder:
        program = compiled(Path(__file__).with_suffix(".c"), folder, ("cublas",), with_ape=False)
        with running(sys.executable, "-m", "ape", "run", program) as routed, running(program) as plain:
            turns = [[(answer(routed, x), answer(plain, x)) for x in calls] for _ in range(_ROUNDS)]
    for call, *pairs in zip(calls, *turns, strict=True):
        (*values, ours), (*expected, theirs) = (min(side, key=itemgetter(-1)) for side in zip(*pairs, strict=True))
        difference = relative_error(np.array(values), np.array(expected))
        is_right, bits = difference <= _AGREEMENT[call.routine[0]], "other" if difference else "the same"
        text = f"{call.group:<7} {call!s:<28} {theirs / ours:.2f}x of {1e3 * theirs:7.3f} ms, with {bits} bits"
        row = compared((ours, theirs), (), is_right, **call._asdict(), difference=difference)
        yield Line(is_right and theirs / ours >= call.target, text, row)


def _measured(invert: Callable[[], Tensor], a: Tensor) -> tuple[float, float]:
    """Return the best time, and the residual on a few vectors."""
    wide = torch.promote_types(a.dtype, torch.float64)
    probes = torch.randn(len(a), 8, dtype=wide, generator=torch.manual_seed(0)).cuda()
    residual = relative_error(a.to(wide) @ (invert().to(wide) @ probes), probes)
    return min(wall_seconds(invert, torch.cuda.synchronize) for _ in range(_TURNS)), residual


def _from_pytorch(inverse: Inverse) -> Line:
    torch.manual_seed(0)
    a = torch.randn(inverse.n, inverse.n, dtype=getattr(torch, inverse.dtype), device="cuda")
    invert = partial(torch.linalg.inv, a)
    if inverse.routine == "cholesky_inverse":
        a = a @ a.T / len(a) + torch.eye(len(a), device="cuda")
        invert = partial(torch.cholesky_inverse, torch.linalg.cholesky(a))
    theirs, peer = _measured(invert, a)
    with enabled("auto"):
        ours, residual = _measured(invert, a)
    is_right, call = residual <= 2 * peer, f"{inverse.routine} in {inverse.dtype}, n = {inverse.n}"
    text = f"torch   {call}: {theirs / ours:.2f}x of {1e3 * theirs:.1f} ms, residuals {residual:.1e}; {peer:.1e}"
    row = compared((ours, theirs), (residual, peer), is_right, group="torch", **inverse._asdict())
    return Line(is_right and theirs / ours >= inverse.target, text, row)


def _lines(chosen: list[Words], shrink: int) -> Iterator[Line]:
    if calls := [x._replace(n=x.n // shrink, other=x.other // shrink) for x in CALLS if x.words in chosen]:
        yield from _from_c(calls)
    yield from (_from_pytorch(x._replace(n=x.n // shrink)) for x in INVERSES if x.words in chosen)


def main() -> int:
    parser = parser_for("benchmarks.level3", __doc__)
    options, chosen = parse_with_words(parser, [x.words for x in CALLS] + [x.words for x in INVERSES])
    place = place_to_measure(tiny=False)  # even a tiny run needs a GPU
    return report(_lines(chosen, _SHRINK if options.tiny else 1), options, place.name)


if __name__ == "__main__":
    exit_with(main)

"""ape.h against cuBLAS, from a C program: `python -m benchmarks.from_c [WORD ...]`. It needs nvcc.

The operands are N(0,1) squares. The two take turns, and keep their best. The errors are those of sampled entries,
against long double. The exit status is 1 if a target is missed or a result is wrong.
"""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from ape.measure import machine
from benchmarks.c_programs import compiled, printed
from benchmarks.command import Words, exit_with, parse_with_words, parser_for
from benchmarks.report import Line, compared, report

_SIDE = 8192
_OPERATIONS = "NTC"
_TARGETS = {("s", "N"): 4, ("d", "N"): None, ("c", "N"): None, ("z", "N"): 2.7, ("z", "C"): 2.7}
_HOST_SIDES = (8192, 4096, 2048, 1536, 1024, 768, 512, 384, 256, 64, 8)  # the largest first
_MOST_HOST_TIME, _FIRST_CALL = 1.2, 1.5  # times cuBLAS's; seconds
_ERRORS = {"s": 1e-6, "c": 1e-6, "d": 1e-15, "z": 1e-15}  # the largest that count as right, unless cuBLAS's is larger


def _speeds(program: Path, side: int) -> Iterator[Line]:
    for (letter, transa), target in _TARGETS.items():
        ((ours, theirs, *errors),) = printed(program, "speed", letter, side, _OPERATIONS.index(transa))
        function, is_right = f"ape{letter.upper()}gemm", errors[0] <= max(_ERRORS[letter], errors[1])
        text = f"{function} {transa}N, n = {side}: {theirs / ours:.2f}x, errors {errors[0]:.1e}; {errors[1]:.1e}"
        row = compared((ours, theirs), errors, is_right, group="speed", function=function, transa=transa, n=side)
        yield Line(theirs / ours >= target if target else None, text, row)


def _host_times(program: Path, side: int) -> Iterator[Line]:
    sides = [n for n in _HOST_SIDES if n <= side]
    for n, (ours, theirs, *errors) in zip(sides, printed(program, "host", "s", *sides), strict=True):
        text = f"the host's time, n = {n}: {1e6 * ours:.1f} us, {ours / theirs:.2f} times cuBLAS's"
        row = compared((ours, theirs), errors, errors[0] <= _ERRORS["s"], group="host", n=n)
        yield Line(ours <= _MOST_HOST_TIME * theirs, text, row)


def _first_call(program: Path, side: int) -> Iterator[Line]:
    """The first of two runs fills the kernel cache."""
    _, ((seconds, error),) = (printed(program, "first", "s", side) for _ in range(2))
    row = {"group": "first", "n": side, "seconds": seconds, "error": error, "right": error <= _ERRORS["s"]}
    yield Line(seconds <= _FIRST_CALL, f"the first call, with a warm kernel cache: {seconds:.2f} s", row)


_GROUPS = {"speed": _speeds, "host": _host_times, "first": _first_call}


def _lines(groups: list[Words], side: int) -> Iterator[Line]:
    with tempfile.TemporaryDirectory() as folder:
        program = compiled(Path(__file__).with_suffix(".c"), folder, ("cublas",), with_ape=True)
        for (group,) in groups:
            yield from _GROUPS[group](program, side)


def main() -> int:
    options, groups = parse_with_words(parser_for("benchmarks.from_c", __doc__), [(name,) for name in _GROUPS])
    card = machine.gpu().name  # even a tiny run needs one
    return report(_lines(groups, 512 if options.tiny else _SIDE), options, card)


if __name__ == "__main__":
    exit_with(main)

"""Running a product in parts of its result, so that the workspace stays under a limit."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

from ape.cuda.layout import BATCH_AXES, ceil_div, round_up
from ape.engines import Program
from ape.errors import ApeMemoryError
from ape.problem import ADDENDS, Operands, Problem

_MAX_SIDE = 2**30  # the kernels count rows, columns, tiles and matrices in 32 bits
_MAX_MATRICES = 2**24
_MAX_ENTRIES = 2**33
_TILE = 256
_LEAST_K = 4096

Shape = tuple[int, ...]


class LimitTooLowError(ApeMemoryError):
    needed: int

    @classmethod
    def of(cls, k: int, needed: int, limit: int) -> "LimitTooLowError":
        error = cls(
            f"With k = {k}, even the smallest panel needs {needed} bytes of workspace, and the limit is {limit}. "
            "Raise it with ape.set_workspace_limit."
        )
        error.needed = needed
        return error


@dataclass(frozen=True)
class _Panels:
    problem: Problem
    shape: Shape
    programs: dict[Shape, Program]  # the panels at the edges are smaller

    @property
    def workspace(self) -> int:
        return max(program.workspace for program in self.programs.values())

    def __call__(self, operands: Operands) -> None:
        problem, whole = self.problem, self.problem.out.shape
        for origin in itertools.product(*map(range, [0] * len(whole), whole, self.shape)):
            *batch, i, j = origin
            shape = tuple(min(side, end - at) for side, end, at in zip(self.shape, whole, origin, strict=True))
            moved = operands._replace(
                a=operands.a + _offset((*batch, i, 0), problem.a.strides),
                b=operands.b + _offset((*batch, 0, j), problem.b.strides),
                **{
                    name: getattr(operands, name) + _offset(origin, x.strides)
                    for name in (*ADDENDS, "out")
                    if (x := getattr(problem, name))
                },
            )
            self.programs[shape](moved)


@dataclass(frozen=True)
class _Halves:
    """The first half of k, and then the second added to it. Only wrapping integer sums can be cut so at no cost."""

    first: Program
    second: Program
    a_offset: int
    b_offset: int

    @property
    def workspace(self) -> int:
        return max(self.first.workspace, self.second.workspace)

    def __call__(self, operands: Operands) -> None:
        self.first(operands)
        self.second(
            operands._replace(a=operands.a + self.a_offset, b=operands.b + self.b_offset, c=operands.out, beta=1)
        )


def _offset(index: Shape, strides: Shape) -> int:
    return sum(at * stride for at, stride in zip(index, strides, strict=True))


def _halved(shape: Shape) -> Shape:
    """Halve the first batch axis that can be, or else the longer side."""
    axis = next(
        (axis for axis, length in enumerate(shape[:-2]) if length > 1), len(shape) - 1 - (shape[-2] > shape[-1])
    )
    half = ceil_div(shape[axis], 2)
    if half > _TILE:
        half = round_up(half, _TILE)
    return (*shape[:axis], half, *shape[axis + 1 :])


def _is_addressable(panel: Problem) -> bool:
    small = max(panel.m, panel.n) <= _MAX_SIDE and panel.matrices <= _MAX_MATRICES and panel.out.size <= _MAX_ENTRIES
    return small and math.prod(panel.batch[:-BATCH_AXES]) == 1


def within_limit(problem: Problem, build: Callable[[Problem], Program], limit: int) -> tuple[Program, int]:
    """Return a program whose workspace fits the limit, and its number of panels."""
    try:
        return _in_panels(problem, build, limit)
    except LimitTooLowError:
        if not problem.is_integer or problem.exact_bits or problem.epilogue or problem.k <= _LEAST_K:
            raise
    half = problem.k // 2
    first, first_count = within_limit(problem.with_k(half), build, limit)
    second, second_count = within_limit(replace(problem.with_k(problem.k - half), c=problem.out), build, limit)
    return _Halves(
        first, second, half * problem.a.strides[-1], half * problem.b.strides[-2]
    ), first_count + second_count


def _in_panels(problem: Problem, build: Callable[[Problem], Program], limit: int) -> tuple[Program, int]:
    whole = shape = problem.out.shape
    if _is_addressable(problem) and (program := build(problem)).workspace <= limit:
        return program, 1
    build_panel = cache(lambda shape: build(problem.panel(shape)))
    while True:
        panel = problem.panel(shape)
        if _is_addressable(panel):
            if build_panel(shape).workspace <= limit:
                sides = [{side, end % side or side} for side, end in zip(shape, whole, strict=True)]
                programs = {part: build_panel(part) for part in itertools.product(*sides)}
                panels = _Panels(problem, shape, programs)
                if panels.workspace <= limit:
                    return panels, math.prod(map(ceil_div, whole, shape))
            if panel.out.size == 1:
                raise LimitTooLowError.of(problem.k, build_panel(shape).workspace, limit)
        shape = _halved(shape)

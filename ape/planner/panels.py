"""Running a product in parts of its result, so that the workspace stays under a limit."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from ape.arrays import ceil_div, round_up
from ape.cuda.engines import Runnable
from ape.cuda.lower.arguments import BATCH_AXES, MAX_MATRICES
from ape.errors import ApeMemoryError
from ape.formats import DOUBLES
from ape.problem import ADDENDS, Operands, Problem, Shape

_MAX_SIDE = 2**30  # the kernels count rows, columns, tiles and matrices in 32 bits
_MAX_ENTRIES = 2**33
_TILE = 256
_LEAST_K = 4096
_MANY_ROWS = 2048  # Residues take B a part at a time anyway, so with more rows than this only cutting those helps.

# More panels than this, each with fewer multiply-adds than that, would spend minutes or days in Python alone.
_MANY_PANELS, _LITTLE_WORK = 2**16, 2**20


class LimitTooLowError(ApeMemoryError):
    def __init__(self, message: str, needed: int = 0) -> None:  # unpickling passes the message alone
        super().__init__(message)
        self.needed = needed


def _too_low(cause: str, needed: int) -> LimitTooLowError:
    return LimitTooLowError(f"{cause}. Raise it with ape.set_workspace_limit.", needed)


@dataclass(frozen=True)
class _Panels:
    """Of one shape, or smaller at the edges. There may be millions, so they are listed only as they run."""

    problem: Problem
    shape: Shape
    programs: dict[Problem, Runnable]  # for each distinct part

    @classmethod
    def of(cls, problem: Problem, shape: Shape, build: Callable[[Problem], Runnable]) -> "_Panels":
        origins = itertools.product(*map(problem.distinct_starts, itertools.count(), shape))
        parts = (_part(problem, origin, shape)[0] for origin in origins)
        return cls(problem, shape, {part: build(part) for part in parts})

    @property
    def count(self) -> int:
        return math.prod(map(ceil_div, self.problem.out.shape, self.shape))

    @property
    def workspace(self) -> int:
        return max(program.workspace for program in self.programs.values())

    def __call__(self, operands: Operands) -> None:
        problem, whole = self.problem, self.problem.out.shape
        for origin in itertools.product(*map(range, [0] * len(whole), whole, self.shape)):
            if problem.symmetric and origin[-1] >= origin[-2] + self.shape[-2]:
                continue
            part, a, b = _part(problem, origin, self.shape)
            others = {name: x.offset(origin) for name in (*ADDENDS, "out") if (x := getattr(problem, name))}
            moved = {name: getattr(operands, name) + offset for name, offset in {"a": a, "b": b, **others}.items()}
            self.programs[part](operands._replace(**moved))


def _part(problem: Problem, origin: Shape, shape: Shape) -> tuple[Problem, int, int]:
    whole = problem.out.shape
    return problem.part(origin, tuple(min(side, end - at) for side, end, at in zip(shape, whole, origin, strict=True)))


@dataclass(frozen=True)
class _Halves:
    """The first half of k, and then the second added to it. Only wrapping integer sums can be cut so at no cost."""

    first: Runnable
    second: Runnable
    a_offset: int
    b_offset: int

    @property
    def workspace(self) -> int:
        return max(self.first.workspace, self.second.workspace)

    def __call__(self, operands: Operands) -> None:
        self.first(operands)
        a, b = operands.a + self.a_offset, operands.b + self.b_offset
        self.second(operands._replace(a=a, b=b, c=operands.out, beta=1))


def _halved(shape: Shape, is_double: bool = False) -> Shape:
    """Halve the first batch axis that can be, or else the longer side."""
    longer_side = len(shape) - 1 - (shape[-2] > shape[-1] or (is_double and shape[-2] > _MANY_ROWS))
    axis = next((axis for axis, length in enumerate(shape[:-2]) if length > 1), longer_side)
    half = ceil_div(shape[axis], 2)
    if half > _TILE:
        half = round_up(half, _TILE)
    return (*shape[:axis], half, *shape[axis + 1 :])


def _is_addressable(panel: Problem) -> bool:
    parts = 1 + panel.is_complex
    small = max(panel.m, parts * panel.n) <= _MAX_SIDE and parts * panel.out.size <= _MAX_ENTRIES
    return small and panel.matrices <= MAX_MATRICES and math.prod(panel.batch[:-BATCH_AXES]) == 1


def _fewest_panels(problem: Problem) -> int:
    """That the kernels' indices need, whatever the limit."""
    shape = problem.out.shape
    while not _is_addressable(problem.part((0,) * len(shape), shape)[0]):
        shape = _halved(shape)
    return math.prod(map(ceil_div, problem.out.shape, shape))


def within_limit(problem: Problem, build: Callable[[Problem], Runnable], limit: int) -> tuple[Runnable, int]:
    """Return a program whose workspace fits the limit, and its number of panels."""

    @cache  # halving k again and again gives only two lengths at each depth
    def fitted(part: Any) -> tuple[Runnable, int]:
        try:
            return _in_panels(part, build, limit)
        except LimitTooLowError:
            if not part.is_integer or part.exact_bits or part.epilogue or part.k <= _LEAST_K:
                raise
        half = part.k // 2
        first, first_count = fitted(part.with_k(half))
        second, second_count = fitted(replace(part.with_k(part.k - half), c=part.out))
        return _Halves(first, second, half * part.a.strides[-1], half * part.b.strides[-2]), first_count + second_count

    program, count = fitted(problem)
    work = problem.out.size * max(problem.k, 1)
    if count > max(_MANY_PANELS, work // _LITTLE_WORK) and count > _fewest_panels(problem):
        cause = f"A workspace limit of {limit} bytes would cut this call into {count} small panels"
        raise _too_low(f"{cause}, and the most is {_MANY_PANELS}", limit + 1)
    return program, count


def _in_panels(problem: Problem, build: Callable[[Problem], Runnable], limit: int) -> tuple[Runnable, int]:
    shape, build = problem.out.shape, cache(build)
    if _is_addressable(problem) and (program := build(problem)).workspace <= limit:
        return program, 1
    while True:
        first, _, _ = problem.part((0,) * len(shape), shape)
        if _is_addressable(first):
            needed = build(first).workspace
            if needed <= limit:
                panels = _Panels.of(problem, shape, build)
                if (needed := panels.workspace) <= limit:
                    return panels, panels.count
            if first.out.size == 1:
                cause = f"With k = {problem.k}, even the smallest panel needs {needed} bytes of workspace"
                raise _too_low(f"{cause}, and the limit is {limit}", needed)
        shape = _halved(shape, problem.dtype in DOUBLES)

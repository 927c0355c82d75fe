"""Running a product in parts of its result, so that the workspace stays under a limit."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from ape.arrays import ceil_div, round_up
from ape.costs import Estimate
from ape.cuda.lower.arguments import BATCH_AXES, MAX_MATRICES
from ape.cuda.lower.main_loops import UNKNOWN, Draft
from ape.cuda.runtime import Program, Ref, Step, moved, rebound
from ape.cuda.runtime.program import ONE, Repeat
from ape.errors import ApeMemoryError
from ape.formats import DOUBLES
from ape.problem import ADDENDS, Problem, Product, Shape

_MAX_SIDE = 2**30  # the kernels count rows, columns, tiles and matrices in 32 bits
_MAX_ENTRIES = 2**33
_TILE = 256
_LEAST_K = 4096
_MANY_ROWS = 2048  # Residues take B a part at a time anyway, so with more rows than this only cutting those helps.

# More panels than this, each with fewer multiply-adds than that, would spend minutes or days in Python alone.
_MANY_PANELS, _LITTLE_WORK = 2**16, 2**20
_WAY_OUT = "Raise it with ape.set_workspace_limit."


class LimitTooLowError(ApeMemoryError):
    def __init__(self, message: str, needed: int = 0) -> None:  # unpickling passes the message alone
        super().__init__(message)
        self.needed = needed

    @classmethod
    def of(cls, cause: str, needed: int, limit: int) -> "LimitTooLowError":
        return cls(f"{cause} {needed} bytes of workspace, and the limit is {limit}. {_WAY_OUT}", needed)


class _TooManyPanelsError(LimitTooLowError):
    """No smaller panel can mend this one."""


def require_few(count: int, limit: int, most: int = _MANY_PANELS) -> None:
    if count > most:
        cause = f"A workspace limit of {limit} bytes would cut this call into {count} small panels"
        raise _TooManyPanelsError(f"{cause}, and the most is {_MANY_PANELS}. {_WAY_OUT}", limit + 1)


class Fitted(NamedTuple):
    """A program whose workspace keeps to the limit."""

    program: Program
    panels: int
    estimate: Estimate


def _built(draft: Draft) -> Fitted:
    return Fitted(draft.program(), 1, draft.estimate)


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
    """Return how many panels the kernels' indices need, whatever the limit."""
    shape = problem.out.shape
    while not _is_addressable(problem.part((0,) * len(shape), shape)[0]):
        shape = _halved(shape)
    return math.prod(map(ceil_div, problem.out.shape, shape))


def within_limit(problem: Problem, lower: Callable[[Problem], Draft], limit: int) -> Fitted:
    """Lower the problem whole if it fits, and else in panels."""
    whole = _built(lower(problem)) if _is_addressable(problem) else None
    if whole and whole.program.workspace <= limit:
        return whole
    build = cache(lambda part: whole if whole and part == problem else _built(lower(part)))
    return _Cutter(problem, build, limit).fitted(problem)


class _Cutter:
    """Cuts one problem until its parts fit."""

    def __init__(self, problem: Problem, build: Callable[[Problem], Fitted], limit: int) -> None:
        self.build, self.limit = build, limit
        self.most = max(_MANY_PANELS, problem.out.size * max(problem.k, 1) // _LITTLE_WORK, _fewest_panels(problem))
        self.fitted = cache(self._fitted)  # halving k again and again gives only two lengths at each depth

    def _fitted(self, problem: Problem) -> Fitted:
        """Only wrapping integer sums can have k cut at no cost, by adding the second half to the first."""
        try:
            return self._in_panels(problem)
        except LimitTooLowError as error:
            wraps = problem.is_exact and not problem.exact_bits
            if isinstance(error, _TooManyPanelsError) or not wraps or problem.k <= _LEAST_K:
                raise
        assert isinstance(problem, Product)
        half = problem.k // 2
        first = self.fitted(problem.with_k(half))
        second = self.fitted(replace(problem.with_k(problem.k - half), c=problem.out))
        a, b = Ref("a", half * problem.a.strides[-1]), Ref("b", half * problem.b.strides[-2])
        adding = rebound(second.program, a=a, b=b, c=Ref("out"), integer_beta=ONE)
        workspace = max(first.program.workspace, second.program.workspace)
        return Fitted(Program((first.program, adding), workspace), self._few(first.panels + second.panels), UNKNOWN)

    def _few(self, count: int) -> int:
        require_few(count, self.limit, self.most)
        return count

    def _in_panels(self, problem: Problem) -> Fitted:
        shape = problem.out.shape
        while True:
            first, _, _ = problem.part((0,) * len(shape), shape)
            if _is_addressable(first):
                if (needed := self.build(first).program.workspace) <= self.limit:
                    fitted = self._of_shape(problem, shape)
                    if (needed := fitted.program.workspace) <= self.limit:
                        return fitted
                if first.out.size == 1:
                    raise LimitTooLowError.of(
                        f"With k = {problem.k}, even the smallest panel needs", needed, self.limit
                    )
            shape = _halved(shape, problem.dtype in DOUBLES)

    def _of_shape(self, problem: Problem, shape: Shape) -> Fitted:
        """Return panels of this shape, or smaller at the edges. There may be millions, so alike ones make a loop."""
        count, used = self._few(math.prod(map(ceil_div, problem.out.shape, shape))), list[Fitted]()
        runs = [problem.runs(axis, side) for axis, side in enumerate(shape)]

        def steps(origin: Shape) -> list[Step]:
            if len(origin) == len(shape):
                part, offsets = _part(problem, origin, shape)
                used.append(self.build(part))
                return [moved(used[-1].program, **offsets)]
            found: list[Step] = []
            for run in _below_the_diagonal(runs, origin, shape) if problem.owes_a_triangle else runs[len(origin)]:
                inner = steps((*origin, run[0]))
                found += [Repeat(len(run), _advances(problem, origin, run, shape), tuple(inner))] if run[1:] else inner
            return found

        program = Program(tuple(steps(())), max(x.program.workspace for x in used))
        seconds, launches, gemms = max(x.estimate for x in used)
        return Fitted(program, count, Estimate(count * seconds, count * launches, count * gemms))


def _part(problem: Problem, origin: Shape, shape: Shape) -> tuple[Problem, dict[str, int]]:
    """Return a panel's problem, and how many bytes further on each of its arrays starts."""
    sides = (min(side, end - at) for side, end, at in zip(shape, problem.out.shape, origin, strict=True))
    part, a, b = problem.part(origin, tuple(sides))
    others = {name: x.offset(origin) for name in (*ADDENDS, "out") if (x := getattr(problem, name))}
    return part, {"a": a, "b": b, **others}


def _advances(problem: Problem, origin: Shape, run: range, shape: Shape) -> dict[str, int]:
    """Return the bytes from one panel to the next, along the axis that follows those of `origin`."""
    rest = (0,) * (len(shape) - len(origin) - 1)
    first, second = (_part(problem, (*origin, start, *rest), shape)[1] for start in run[:2])
    return {name: second[name] - offset for name, offset in first.items() if second[name] != offset}


def _below_the_diagonal(runs: list[list[range]], origin: Shape, shape: Shape) -> list[range]:
    """Return the runs of a symmetric matrix's next axis. Each row of panels has its own length."""
    if not origin:
        return [range(start, start + 1) for run in runs[0] for start in run]
    clipped = (range(run.start, min(run.stop, origin[0] + shape[0]), run.step) for run in runs[1])
    return [run for run in clipped if run]

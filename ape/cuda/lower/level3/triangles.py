"""The passes over a triangle, and substitution with a small one."""

from dataclasses import dataclass, replace

import numpy as np

from ape.algos import Algo
from ape.arrays import Geometry, ceil_div
from ape.costs import Card, Estimate
from ape.costs import level3 as costs
from ape.cuda.lower.arguments import ResultArgs, Strides, number_defines
from ape.cuda.lower.level3 import vendor
from ape.cuda.lower.main_loops import Draft
from ape.cuda.runtime import Kernel, Program, Ref, Step, in_workspace, rebound
from ape.formats import FLOAT32
from ape.problem import RankUpdate, Routine, Spreading, Triangular

_SIDE, _THREADS = 32, 128  # as in squares.cuh
_COLUMNS, _SUBSTITUTING_THREADS = 64, 256  # as in substitute.cu


@dataclass(frozen=True, kw_only=True)
class SpreadArgs(ResultArgs):
    how: Spreading


@dataclass(frozen=True, kw_only=True)
class UpdateArgs(ResultArgs):
    OPERANDS = "a", "out", "turn_real", "turn_imaginary", "beta", "beta_imaginary"

    has_x: bool
    adds: bool
    is_doubled: bool
    is_hermitian: bool


@dataclass(frozen=True, kw_only=True)
class MendArgs(ResultArgs):
    OPERANDS = "a", "b", "out", "alpha", "alpha_imaginary"

    a: Strides
    b: Strides
    is_lower: bool
    is_conjugated: bool
    has_unit_diagonal: bool


@dataclass(frozen=True, kw_only=True)
class SubstitutionArgs(ResultArgs):
    has_unit_diagonal: bool


_NAMES: dict[type, str] = {SpreadArgs: "spread_triangle", UpdateArgs: "add_triangle", MendArgs: "mend_triangular"}
# Its blocks are few and long. If they started early, they would crowd onto the multiprocessors that are free first.
_SUBSTITUTE = Kernel.of("substitute", SubstitutionArgs, STARTS_LATE=1)


def _kernel(family: type, dtype: np.dtype) -> Kernel:
    return Kernel.of(_NAMES[family], family, **number_defines(dtype))


def kernels(dtype: np.dtype) -> list[Kernel]:
    found = [_kernel(family, dtype) for family in _NAMES]
    return [*found, _SUBSTITUTE] if dtype == FLOAT32 else found


def _squares(x: Geometry) -> int:
    return ceil_div(x.shape[0], _SIDE) * ceil_div(x.shape[1], _SIDE)


def _one_launch(step: Step, seconds: float) -> Draft:
    return Draft(Estimate(seconds, launches=1), lambda: Program((step,)))


@dataclass(frozen=True)
class GpuSteps:
    """The steps that `planner.blocks.Steps` describes."""

    card: Card

    def _over(self, args: ResultArgs, out: Geometry, squares: int, passes: float) -> Draft:
        launch = args.launch(_kernel(type(args), out.dtype), (squares, 1), _THREADS)
        return _one_launch(launch, costs.over_squares(self.card.rates, passes * out.nbytes))

    def spread(self, source: Geometry, target: Geometry, how: Spreading) -> Draft:
        return self._over(SpreadArgs.of_result(source, target, how=how), target, _squares(target), 2)

    def add_triangle(self, problem: RankUpdate) -> Draft:
        flags = {name: getattr(problem, name) for name in ("adds", "is_doubled", "is_hermitian")}
        args = UpdateArgs.of_result(None, problem.out, has_x=not problem.is_void, **flags)
        side = ceil_div(args.m, _SIDE)
        return self._over(args, problem.out, side * (side + 1) // 2, (2 + problem.adds + problem.is_doubled) / 2)

    def mend(self, problem: Triangular) -> Draft:
        flags = {name: getattr(problem, name) for name in ("is_lower", "is_conjugated", "has_unit_diagonal")}
        args = MendArgs.of_result(None, problem.out, a=Strides.of(problem.a), b=Strides.of(problem.b), **flags)
        return self._over(args, problem.out, _squares(problem.out), 1)

    def substitute(self, problem: Triangular, limit: int) -> Draft:
        """In float32 it is one launch, whose `c` is the triangle. An upper one is read from its far corner."""
        if problem.dtype != FLOAT32:
            return self.by_the_vendor(problem, limit)
        triangle, x = problem.a, problem.out
        last, sign = (0, 1) if problem.is_lower else (x.shape[0] - 1, -1)
        starts = {"c": Ref("a", triangle.offset((last, last))), "out": Ref("out", x.offset((last, 0)))}
        triangle = triangle._replace(strides=tuple(sign * stride for stride in triangle.strides))
        x = x._replace(strides=(sign * x.strides[0], x.strides[1]))
        args = SubstitutionArgs.of_result(triangle, x, has_unit_diagonal=problem.has_unit_diagonal)
        blocks = ceil_div(args.n, _COLUMNS)
        seconds = costs.substitute(self.card, tiles=ceil_div(args.m, _COLUMNS), blocks=blocks)
        launch = args.launch(_SUBSTITUTE, (blocks, 1), _SUBSTITUTING_THREADS)
        return _one_launch(rebound(launch, **starts), seconds)

    def by_the_vendor(self, problem: Routine, limit: int) -> Draft:
        if isinstance(problem, Triangular) and not problem.solves and problem.algo is not Algo.NATIVE:
            return self._mended(problem, limit)
        return vendor.draft(problem, self.card, limit)

    def _mended(self, problem: Triangular, limit: int) -> Draft:
        """cuBLAS's `trmm` pads the triangle with zeros too. `b` is kept for the mending, since it may be `out`."""
        b = problem.b.dense_copy(problem.b.is_column_major)
        keeping, mending = self.spread(problem.b, b, Spreading(is_whole=True)), self.mend(replace(problem, b=b))
        theirs = vendor.draft(problem, self.card, limit - b.nbytes)

        def program() -> Program:
            middle = theirs.program()
            kept = in_workspace(middle.workspace)
            steps = rebound(keeping.program(), c=Ref("b"), out=kept), middle, rebound(mending.program(), b=kept)
            return Program(steps, middle.workspace + b.nbytes)

        return Draft(Estimate.total(x.estimate for x in (keeping, theirs, mending)), program)

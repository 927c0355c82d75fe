"""The pass that applies complex scalars and adds a complex `c`, and the mirror of a symmetric product."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ape.arrays import Geometry, ceil_div
from ape.costs import Card
from ape.costs import device as costs
from ape.cuda.lower.arguments import ResultArgs, Strides, number_defines
from ape.cuda.lower.main_loops import Draft
from ape.cuda.runtime import Arena, Kernel, Program, Ref, Step, in_workspace, rebound
from ape.cuda.runtime.program import ZERO
from ape.formats import FLOAT32
from ape.problem import Problem, Product

MIRROR = Kernel.of("mirror", ResultArgs)  # of float32, for which it is faster

_MIRROR_SIDE = 64
_THREADS = 256


@dataclass(frozen=True, kw_only=True)
class SumArgs(ResultArgs):
    OPERANDS = "a", "c", "out", "turn_real", "turn_imaginary", "beta", "beta_imaginary"

    x: Strides
    turns_back: bool


def kernel(dtype: np.dtype, mirrors: bool) -> Kernel:
    return Kernel.of("scaled_sum", SumArgs, **number_defines(dtype), MIRRORS=int(mirrors))


def _sum(problem: Problem, x: Geometry, place: Ref, card: Card, mirrors: bool = False) -> Step:
    """Return the step that sets out = turn * x + beta * c."""
    patches = problem.matrices * ceil_div(problem.m, 8) * ceil_div(problem.n, 32)
    args = SumArgs.of(problem, x=Strides.of(x), turns_back=problem.turns_back)
    return rebound(args.launch(kernel(problem.dtype, mirrors), (min(patches, 64 * card.sms), 1), _THREADS), a=place)


def is_needed(problem: Problem) -> bool:
    """Whether the sum must follow, since a complex product itself takes only a real alpha, and no `c`."""
    is_complex = isinstance(problem, Product) and problem.is_complex and not problem.is_a_copy
    return is_complex and (problem.rotates or problem.c is not None)


def after(problem: Problem, lower: Callable[[Problem], Draft], card: Card, keeps_order: bool) -> Draft:
    """Return the product, which applies the size of alpha, and then the sum, which applies the rest.

    With a `c`, the product goes to a temporary. That is row-major, unless it `keeps_order` from `out`.
    """
    out = problem.out
    target = out.dense_copy(keeps_order and out.is_column_major) if problem.c else out
    product = lower(replace(problem, c=None, out=target, rotates=False, turns_back=False))

    def program() -> Program:
        first = product.program()
        arena = Arena(first.workspace)
        place = in_workspace(arena.take(out.nbytes)) if problem.c else Ref("out")
        multiply = rebound(first, c=ZERO, out=place, alpha=Ref("alpha_size"), beta=ZERO)
        return Program((multiply, _sum(problem, target, place, card)), arena.size)

    seconds = costs.scaled_sum(card.rates, (3 if problem.c else 2) * out.nbytes)
    return Draft(product.estimate.after(seconds), program)


def mirror(problem: Problem, card: Card) -> Step:
    """Return the step that makes `out` the symmetric matrix whose lower triangle it holds, plus beta * c."""
    if problem.dtype != FLOAT32:
        return _sum(problem, problem.out, Ref("out"), card, mirrors=True)
    side = ceil_div(problem.n, _MIRROR_SIDE)
    return ResultArgs.of(problem).launch(MIRROR, (side * (side + 1) // 2, 1), _THREADS)

"""Substitution in place with a small float32 triangle, which is a solver's diagonal block."""

from ape.arrays import ceil_div
from ape.cuda.lower.arguments import SubstitutionArgs
from ape.cuda.runtime import Kernel, Program, Ref, rebound
from ape.problem import Substitution

KERNEL = Kernel.of("substitute", SubstitutionArgs)
_COLUMNS, _THREADS = 64, 256  # of a block


def program(problem: Substitution) -> Program:
    """Return one launch, whose `c` is the triangle. An upper one is a lower one, read from its far corner."""
    triangle, x = problem.a, problem.out
    last, sign = (0, 1) if problem.is_lower else (x.shape[0] - 1, -1)
    starts = {"c": Ref("a", triangle.offset((last, last))), "out": Ref("out", x.offset((last, 0)))}
    triangle = triangle._replace(strides=tuple(sign * stride for stride in triangle.strides))
    x = x._replace(strides=(sign * x.strides[0], x.strides[1]))
    args = SubstitutionArgs.of_result(triangle, x, has_unit_diagonal=problem.has_unit_diagonal)
    return Program((rebound(args.launch(KERNEL, (ceil_div(x.shape[1], _COLUMNS), 1), _THREADS), **starts),))

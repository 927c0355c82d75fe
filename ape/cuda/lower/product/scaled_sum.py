"""The pass that applies complex scalars and adds a complex `c`, and that mirrors any type but float32."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ape.arrays import Geometry, ceil_div
from ape.costs import Card
from ape.cuda.lower.arguments import ResultArgs, Strides
from ape.cuda.runtime import Kernel, Program
from ape.problem import Problem


class SumOperands(NamedTuple):
    x: int
    c: int
    out: int
    alpha_real: float
    alpha_imaginary: float
    beta_real: float
    beta_imaginary: float
    stream: int
    log: None = None

    @classmethod
    def of(cls, x: int, c: int, out: int, alpha: complex, beta: complex, stream: int) -> "SumOperands":
        return cls(x, c, out, alpha.real, alpha.imag, beta.real, beta.imag, stream)


@dataclass(frozen=True, kw_only=True)
class SumArgs(ResultArgs):
    OPERANDS = SumOperands

    x: Strides


def kernel(dtype: np.dtype, mirrors: bool) -> Kernel:
    real = "double" if np.finfo(dtype).bits == 64 else "float"
    return Kernel.of("scaled_sum", SumArgs, REAL=real, PARTS=1 + (dtype.kind == "c"), MIRRORS=int(mirrors))


def program(problem: Problem, x: Geometry, card: Card, mirrors: bool = False) -> Program:
    """out = alpha * x + beta * c."""
    patches = problem.matrices * ceil_div(problem.m, 8) * ceil_div(problem.n, 32)
    args = SumArgs.of(problem, x=Strides.of(x))
    return Program((args.launch(kernel(problem.dtype, mirrors), (min(patches, 64 * card.sms), 1), 256),))

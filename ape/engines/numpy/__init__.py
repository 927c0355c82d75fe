"""The `numpy` engine: the executable specification, with products through the host BLAS."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ape import epilogue
from ape.algos import Recipe
from ape.arrays import HOST, device_name
from ape.engines.numpy import floats
from ape.engines.protocol import Program
from ape.problem import Operands, Outcome, Problem

Product = Callable[[NDArray[Any], NDArray[Any]], tuple[NDArray[Any], Outcome]]

# The most that NumPy's temporaries take, for each element of an operand and of the result.
_OPERAND_BYTES = 48
_RESULT_BYTES = 64


@dataclass(frozen=True)
class _Matrices:
    """Runs `product` and the epilogue on each matrix of the batch."""

    problem: Problem
    product: Product
    workspace: int  # NumPy allocates it as it goes

    def __call__(self, operands: Operands) -> None:
        problem = self.problem
        a, b, out = problem.a.at(operands.a), problem.b.at(operands.b), problem.out.at(operands.out)
        c = problem.c.at(operands.c) if problem.c else None
        with np.errstate(all="ignore"):
            for at in np.ndindex(problem.batch):
                product, outcome = self.product(a[at], b[at])
                epilogue.apply(product, None if c is None else c[at], out[at], operands.alpha, operands.beta)
                if operands.log is not None:
                    operands.log.append(outcome)


@dataclass(frozen=True)
class _Plain:
    """The host BLAS, writing straight to `out`. Handles k = 0 too."""

    problem: Problem
    workspace: int

    def __call__(self, operands: Operands) -> None:
        problem = self.problem
        a, b, out = problem.a.at(operands.a), problem.b.at(operands.b), problem.out.at(operands.out)
        c = problem.c.at(operands.c) if problem.c else None
        with np.errstate(all="ignore"):
            if problem.k == 0:
                out[...] = 0 if c is None else c if operands.beta == 1 else operands.beta * c
            elif c is None and operands.alpha == 1 and out.flags.c_contiguous:
                np.matmul(_for_blas(a), _for_blas(b), out=out)
            else:
                epilogue.apply(_for_blas(a) @ _for_blas(b), c, out, operands.alpha, operands.beta)


def _for_blas(x: NDArray[Any]) -> NDArray[Any]:
    """Copy what BLAS cannot take, which NumPy would multiply with a slow loop of its own."""
    inner, outer = sorted(x.strides[-2:])
    usable = x.flags.aligned and inner == x.itemsize and outer >= min(x.shape[-2:]) * x.itemsize
    return x if usable else np.ascontiguousarray(x)


class NumpyEngine:
    name = "numpy"

    def refusal(self, problem: Problem, recipe: Recipe | None) -> str | None:
        if problem.device != HOST:
            return f"the operands are on {device_name(problem.device)}, and a GPU array is never computed on the CPU"
        return None

    def build(self, problem: Problem, recipe: Recipe | None) -> Program:
        m, n, k = problem.m, problem.n, problem.k
        workspace = _OPERAND_BYTES * (m + n) * k + _RESULT_BYTES * m * n
        if k and recipe:
            return _Matrices(problem, partial(floats.emulate, recipe=recipe), workspace)
        if k and problem.amplifies and problem.dtype == np.float32:
            return _Matrices(problem, floats.guarded_native, workspace)
        return _Plain(problem, workspace=0)

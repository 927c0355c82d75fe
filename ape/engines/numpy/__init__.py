"""The `numpy` engine: the executable specification, with products through the host BLAS."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ape import epilogue
from ape.algos import Algo, AnyRecipe, IntegerRecipe, Recipe
from ape.arrays import HOST, device_name
from ape.engines.numpy import floats, integers, native
from ape.engines.protocol import Program
from ape.problem import Operands, Outcome, Problem

# Fills `out` from a, b, c and the scalars.
Product = Callable[[NDArray[Any], NDArray[Any], NDArray[Any] | None, NDArray[Any], Operands], Outcome]

# The most that NumPy's temporaries take, for each element of an operand and of the result.
_OPERAND_BYTES = 48
_RESULT_BYTES = 64
_UNBOUNDED_RESULT_BYTES = 256  # as Python's integers


@dataclass(frozen=True)
class _Matrices:
    """Runs `product` on each matrix of the batch."""

    problem: Problem
    product: Product
    workspace: int  # NumPy allocates it as it goes

    def __call__(self, operands: Operands) -> None:
        problem = self.problem
        a, b, out = problem.a.at(operands.a), problem.b.at(operands.b), problem.out.at(operands.out)
        c = problem.c.at(operands.c) if problem.c else None
        with np.errstate(all="ignore"):
            for at in np.ndindex(problem.batch):
                outcome = self.product(a[at], b[at], None if c is None else c[at], out[at], operands)
                if operands.log is not None:
                    operands.log.append(outcome)


def _emulated(recipe: Recipe) -> Product:
    def product(a: NDArray[Any], b: NDArray[Any], c: NDArray[Any] | None, out: NDArray[Any], call: Operands) -> Outcome:
        total, outcome = floats.emulate(a, b, recipe)
        epilogue.apply(total, c, out, call.alpha, call.beta)
        return outcome

    return product


def _of_integers(recipe: IntegerRecipe, checked: bool) -> Product:
    def product(a: NDArray[Any], b: NDArray[Any], c: NDArray[Any] | None, out: NDArray[Any], call: Operands) -> Outcome:
        alpha, beta, k = int(call.alpha), int(call.beta), a.shape[1]
        kind: type = np.uint64
        if checked:
            in_a, in_b, in_c = map(integers.largest_magnitude, (a, b, c))
            if abs(alpha) * k * in_a * in_b + abs(beta) * in_c >= 2**63:
                kind = object
        if k:
            total, outcome = integers.multiply(a, b, recipe, kind)
        else:
            total, outcome = np.zeros(out.shape, kind), Outcome(recipe.scheme.name, products=0)
        epilogue.apply_integers(total, c, out, alpha, beta, checked)
        return outcome

    return product


def _without_terms(
    a: NDArray[Any], b: NDArray[Any], c: NDArray[Any] | None, out: NDArray[Any], call: Operands
) -> Outcome:
    if c is None or call.beta == 1:
        out[...] = 0 if c is None else c
    else:
        np.multiply(c, call.beta, out=out)
    return Outcome(Algo.NATIVE, products=0)


class NumpyEngine:
    name = "numpy"

    def refusal(self, problem: Problem, recipe: AnyRecipe) -> str | None:
        if problem.device != HOST:
            return f"the operands are on {device_name(problem.device)}, and a GPU array is never computed on the CPU"
        return None

    def build(self, problem: Problem, recipe: AnyRecipe) -> Program:
        m, n, k = problem.m, problem.n, problem.k
        operands = _OPERAND_BYTES * (m + n) * k
        if isinstance(recipe, IntegerRecipe):
            result = (_UNBOUNDED_RESULT_BYTES if problem.exact_bits else _RESULT_BYTES) * m * n
            return _Matrices(problem, _of_integers(recipe, checked=bool(problem.exact_bits)), operands + result)
        if k == 0:
            return _Matrices(problem, _without_terms, workspace=0)
        if recipe is None:
            return _Matrices(problem, native.multiply, native.workspace(problem))
        return _Matrices(problem, _emulated(recipe), operands + _RESULT_BYTES * m * n)

"""The `numpy` engine: the executable specification, with products through the host BLAS."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ape import epilogue
from ape.algos import Algo, AnyRecipe, IntegerRecipe, Recipe
from ape.arrays import HOST, Geometry, device_name
from ape.engines.numpy import floats, integers, native
from ape.engines.protocol import Program, Splitter
from ape.problem import Operands, Outcome, Pieces, Problem

# Fills `out` from a, b, c and the scalars.
Product = Callable[[NDArray[Any], NDArray[Any], NDArray[Any] | None, NDArray[Any], Operands], Outcome]

# The most that NumPy's temporaries take, for each element of an operand and of the result.
_OPERAND_BYTES = 48
_RESULT_BYTES = 64
_UNBOUNDED_RESULT_BYTES = 256  # as Python's integers


@dataclass(frozen=True)
class _Matrices:
    """Runs `product` on the caller's memory."""

    problem: Problem
    product: Product
    workspace: int  # NumPy allocates it as it goes

    def __call__(self, operands: Operands) -> None:
        problem = self.problem
        a, b, out = problem.a.at(operands.a), problem.b.at(operands.b), problem.out.at(operands.out)
        c = problem.c.at(operands.c) if problem.c else None
        if not any(b.strides[:-2]):
            b = b[(0,) * (b.ndim - 2)]  # split once for the whole batch
        with np.errstate(all="ignore"):
            outcome = self.product(a, b, c, out, operands)
        if operands.log is not None:
            operands.log.append(outcome)


@dataclass(frozen=True)
class _Splitter:
    b: Geometry
    recipe: Recipe | IntegerRecipe
    pieces: Pieces
    size: int = 0

    def __call__(self, operands: Operands) -> floats.Split | integers.Split:
        rows, recipe = self.b.at(operands.b).T, self.recipe
        with np.errstate(all="ignore"):
            if isinstance(recipe, IntegerRecipe):
                return integers.split(rows, recipe)
            return floats.split(rows, recipe.scheme, recipe.strict)


def _emulated(recipe: Recipe, invariant: bool, reuses_b: bool) -> Product:
    def product(a: NDArray[Any], b: NDArray[Any], c: NDArray[Any] | None, out: NDArray[Any], call: Operands) -> Outcome:
        total, outcome = floats.emulate(a, b, recipe, invariant, call.prepared if reuses_b else None)
        epilogue.apply(total, c, out, call.alpha, call.beta)
        return outcome

    return product


def _of_integers(recipe: IntegerRecipe, checked: bool, reuses_b: bool) -> Product:
    def product(a: NDArray[Any], b: NDArray[Any], c: NDArray[Any] | None, out: NDArray[Any], call: Operands) -> Outcome:
        alpha, beta, k = int(call.alpha), int(call.beta), a.shape[-1]
        kind: type = np.uint64
        if checked:
            in_a, in_b, in_c = map(integers.largest_magnitude, (a, b, c))
            if abs(alpha) * k * in_a * in_b + abs(beta) * in_c >= 2**63:
                kind = object
        if k:
            total, outcome = integers.multiply(a, b, recipe, kind, call.prepared if reuses_b else None)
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
        if isinstance(recipe, Recipe) and problem.batch_invariant:
            recipe = recipe.in_one_pass()
        reuses_b = recipe is not None and problem.prepared == Pieces.of(self.name, recipe)
        operands = _OPERAND_BYTES * problem.matrices * (m + n) * k
        if isinstance(recipe, IntegerRecipe):
            result = (_UNBOUNDED_RESULT_BYTES if problem.exact_bits else _RESULT_BYTES) * problem.out.size
            return _Matrices(problem, _of_integers(recipe, bool(problem.exact_bits), reuses_b), operands + result)
        if k == 0:
            return _Matrices(problem, _without_terms, workspace=0)
        if recipe is None:
            return _Matrices(problem, native.multiply, native.workspace(problem))
        product = _emulated(recipe, problem.batch_invariant, reuses_b)
        return _Matrices(problem, product, operands + _RESULT_BYTES * problem.out.size)

    def splitter(self, problem: Problem, recipe: Recipe | IntegerRecipe) -> Splitter:
        return _Splitter(problem.b, recipe, Pieces.of(self.name, recipe))

"""The `numpy` engine: the executable specification, with products through the host BLAS."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ape.algos import Algo, AnyRecipe, IntegerRecipe, Recipe
from ape.arrays import HOST, Geometry, device_name
from ape.engines.numpy import floats, integers, lowering, native
from ape.engines.numpy.lowering import Product
from ape.engines.protocol import Program, Splitter
from ape.epilogue import Finish
from ape.problem import ADDENDS, Convolution, Operands, Outcome, Pieces, Problem

# The most that NumPy's temporaries take, for each element of an operand and of the result.
_OPERAND_BYTES = 48
_RESULT_BYTES = 64
_UNBOUNDED_RESULT_BYTES = 256  # as Python's numbers


@dataclass(frozen=True)
class _Matrices:
    """Runs `product` on the caller's memory."""

    problem: Problem
    product: Product
    workspace: int  # NumPy allocates it as it goes
    reuses_b: bool = False

    def __call__(self, operands: Operands) -> None:
        problem = self.problem
        a, b, out = problem.a.at(operands.a), problem.b.at(operands.b), problem.out.at(operands.out)
        addends = {name: x.at(getattr(operands, name)) for name in ADDENDS if (x := getattr(problem, name))}
        finish = Finish(out, operands.alpha, operands.beta, epilogue=problem.epilogue, **addends)
        if not any(b.strides[:-2]) and not isinstance(problem, Convolution):
            b = b[(0,) * (b.ndim - 2)]  # split once for the whole batch
        with np.errstate(all="ignore"):
            outcome = self.product(a, b, operands.prepared if self.reuses_b else None, finish)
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
            return floats.split_to_keep(rows, recipe.scheme, recipe.strict)


def _emulated(recipe: Recipe, invariant: bool) -> Product:
    def product(a: NDArray[Any], b: NDArray[Any], prepared: Any, finish: Finish) -> Outcome:
        total, outcome = floats.emulate(a, b, recipe, invariant, prepared)
        finish.store(total)
        return outcome

    return product


def _of_integers(recipe: IntegerRecipe, checked: bool) -> Product:
    def product(a: NDArray[Any], b: NDArray[Any], prepared: Any, finish: Finish) -> Outcome:
        k = a.shape[-1]
        kind: type = np.uint64
        if checked:
            in_a, in_b, in_c = map(integers.largest_magnitude, (a, b, finish.c))
            if abs(finish.alpha) * k * in_a * in_b + abs(finish.beta) * in_c >= 2**63:
                kind = object
        if k:
            total, outcome = integers.multiply(a, b, recipe, kind, prepared)
        else:
            total, outcome = np.zeros(finish.out.shape, kind), Outcome(recipe.scheme.name, products=0)
        if finish.epilogue:
            finish.store(total.view(np.int64))
        else:
            finish.store_exactly(total, checked)
        return outcome

    return product


def _without_terms(a: NDArray[Any], b: NDArray[Any], prepared: Any, finish: Finish) -> Outcome:
    if finish.epilogue:
        replace(finish, alpha=1).store(np.zeros(finish.out.shape))
    elif finish.c is None or finish.beta == 1:
        finish.out[...] = 0 if finish.c is None else finish.c
    else:
        np.multiply(finish.c, finish.beta, out=finish.out)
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
        boxed = _UNBOUNDED_RESULT_BYTES * problem.out.size * bool(problem.exact_bits or problem.epilogue)
        workspace = operands + (boxed or _RESULT_BYTES * problem.out.size)
        if problem.is_a_copy:
            return _Matrices(problem, _without_terms, 0)
        if isinstance(recipe, IntegerRecipe):
            return _Matrices(problem, _of_integers(recipe, bool(problem.exact_bits)), workspace, reuses_b)
        if k == 0:
            return _Matrices(problem, _without_terms, boxed)
        if isinstance(problem, Convolution):
            if recipe is None and lowering.has_few_long_filters(problem):
                values, sums = lowering.correlate_sizes(problem)
                workspace = _OPERAND_BYTES * values + _RESULT_BYTES * sums
                return _Matrices(problem, partial(lowering.correlate, problem), workspace)
            product = _emulated(recipe, False) if recipe else partial(native.multiply, floats.REPAIR_CHUNK)
            return _Matrices(problem, partial(lowering.convolve, problem, product), workspace)
        if recipe is None:
            product = partial(native.multiply, native.repair_chunk(problem))
            return _Matrices(problem, product, native.workspace(problem) + boxed)
        if problem.is_complex:
            product = partial(lowering.multiply_complex, _emulated(recipe, problem.batch_invariant))
            return _Matrices(problem, product, 5 * workspace)
        return _Matrices(problem, _emulated(recipe, problem.batch_invariant), workspace, reuses_b)

    def mirror(self, problem: Problem) -> Program:
        return _Matrices(problem, partial(lowering.mirror, 32 if problem.low_workspace else 256), 0)

    def splitter(self, problem: Problem, recipe: Recipe | IntegerRecipe) -> Splitter:
        return _Splitter(problem.b, recipe, Pieces.of(self.name, recipe))

"""From a problem and a recipe to the step that computes it in NumPy."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ape.algos import NATIVE, Algo, AnyRecipe, IntegerRecipe, Recipe, ResidueRecipe
from ape.arrays import Geometry
from ape.epilogue import Finish
from ape.formats import Floats
from ape.problem import ADDENDS, Convolution, Operands, Outcome, Problem, Product, Sliding, Transposed
from ape.reference import composites, convolution, floats, integers, native, residues
from ape.reference.composites import Multiply

NAME = "numpy"

# The most that NumPy's temporaries take, for each element of an operand and of the result.
_OPERAND_BYTES = 48
_RESULT_BYTES = 64
_UNBOUNDED_RESULT_BYTES = 256  # where the entries are Python's integers


def _values(x: Geometry, address: int, is_conjugated: bool) -> NDArray[Any]:
    return np.broadcast_to(x.distinct().at(address).conj(), x.shape) if is_conjugated else x.at(address)


@dataclass(frozen=True)
class _Matrices:
    """A step that runs `product` on the caller's memory."""

    problem: Problem
    product: Multiply
    workspace: int  # NumPy allocates it as it goes
    split: tuple[object, ...] | None = None  # the `Recipe.split` of a prepared B that it can use

    def run(self, operands: Operands, log: list[Outcome] | None) -> None:
        problem = self.problem
        a, b = map(_values, (problem.a, problem.b), (operands.a, operands.b), problem.conjugates)
        out = problem.out.at(operands.out)
        addends = {name: x.at(getattr(operands, name)) for name in ADDENDS if (x := getattr(problem, name))}
        alpha, beta = operands.scalars(problem.is_exact)
        finish = Finish(
            out, alpha.conjugate() if problem.turns_back else alpha, beta, epilogue=problem.epilogue, **addends
        )
        reuses_b = problem.prepared == (NAME, self.split)
        if not any(b.strides[:-2]) and not isinstance(problem, Sliding):
            b = b[(0,) * (b.ndim - 2)]  # split once for the whole batch
        with np.errstate(all="ignore"):
            outcome = self.product(a, b, operands.prepared if reuses_b else None, finish)
        if log is not None:
            log.append(outcome)


def _emulated(
    recipe: Recipe, invariant: bool, a: Floats, b: Floats, prepared: floats.Split | None, finish: Finish
) -> Outcome:
    total, outcome = floats.emulate(a, b, recipe, invariant, prepared)
    finish.store(total)
    return outcome


def _without_terms(a: NDArray[Any], b: NDArray[Any], prepared: object, finish: Finish) -> Outcome:
    if finish.epilogue:
        replace(finish, alpha=1).store(np.zeros(finish.out.shape))
    elif finish.c is None or finish.beta == 1:
        finish.out[...] = 0 if finish.c is None else finish.c
    else:
        np.multiply(finish.c, finish.beta, out=finish.out)
    return Outcome(Algo.NATIVE, products=0)


def _unbounded_bytes(problem: Problem) -> int:
    return _UNBOUNDED_RESULT_BYTES * problem.out.size if problem.exact_bits or problem.epilogue else 0


def _workspace(problem: Problem) -> int:
    operands = _OPERAND_BYTES * problem.matrices * (problem.m + problem.n) * problem.k
    return operands + (_unbounded_bytes(problem) or _RESULT_BYTES * problem.out.size)


def _floats(problem: Problem, recipe: Recipe) -> _Matrices:
    recipe = recipe.in_one_pass() if problem.batch_invariant else recipe
    return _Matrices(problem, partial(_emulated, recipe, problem.batch_invariant), _workspace(problem), recipe.split)


def _complex(problem: Product, recipe: Recipe) -> _Matrices:
    product = partial(composites.multiply_complex, _floats(problem, recipe).product)
    return _Matrices(problem, product, 5 * _workspace(problem))


def _integers(problem: Product, recipe: IntegerRecipe) -> _Matrices:
    if problem.is_a_copy:
        return _scaling(problem, recipe)
    product = partial(integers.multiply, recipe, bool(problem.exact_bits))
    return _Matrices(problem, product, _workspace(problem), recipe.split)


def _residues(problem: Product, recipe: ResidueRecipe) -> _Matrices:
    split = recipe.split if problem.b.dtype == problem.dtype else None
    workspace = 3 * recipe.scheme.parts * _workspace(problem)
    return _Matrices(problem, partial(residues.multiply, recipe), workspace, split)


def _native(problem: Product, recipe: AnyRecipe) -> _Matrices:
    product = partial(native.multiply, native.repair_chunk(problem))
    return _Matrices(problem, product, native.workspace(problem) + _unbounded_bytes(problem))


def _of_windows(recipe: AnyRecipe) -> Multiply:
    if isinstance(recipe, Recipe):
        return partial(_emulated, recipe, False)
    return partial(native.multiply, floats.REPAIR_CHUNK)


def _convolution(problem: Convolution, recipe: AnyRecipe) -> _Matrices:
    if recipe is NATIVE and convolution.has_few_long_filters(problem):
        values, sums = convolution.correlate_sizes(problem)
        workspace = _OPERAND_BYTES * values + _RESULT_BYTES * sums
        return _Matrices(problem, partial(convolution.correlate, problem), workspace)
    return _Matrices(problem, partial(convolution.convolve, problem, _of_windows(recipe)), _workspace(problem))


def _transposed(problem: Transposed, recipe: AnyRecipe) -> _Matrices:
    stages = problem.stages()
    workspace = max((_workspace(stage.problem) for stage in stages), default=0)
    return _Matrices(problem, partial(convolution.convolve_transposed, problem, stages, _of_windows(recipe)), workspace)


def _scaling(problem: Problem, recipe: AnyRecipe) -> _Matrices:
    return _Matrices(problem, _without_terms, _unbounded_bytes(problem))


_LOWERINGS: dict[tuple[str, str], Callable[[Any, Any], _Matrices]] = {
    ("product", "floats"): _floats,
    ("product", "integers"): _integers,
    ("product", "residues"): _residues,
    ("product", "native"): _native,
    ("complex", "floats"): _complex,
    ("complex", "residues"): _residues,
    ("complex", "native"): _native,
    ("convolution", "floats"): _convolution,
    ("convolution", "native"): _convolution,
    ("transposed", "floats"): _transposed,
    ("transposed", "native"): _transposed,
    ("scaling", "floats"): _scaling,
    ("scaling", "integers"): _integers,
    ("scaling", "native"): _scaling,
}


def step(problem: Problem, recipe: AnyRecipe) -> _Matrices:
    found = _LOWERINGS[problem.kind, recipe.kind](problem, recipe)
    conjugated = sum(x.distinct().nbytes for x in compress((problem.a, problem.b), problem.conjugates))
    return replace(found, workspace=found.workspace + conjugated)


def mirror(problem: Problem) -> _Matrices:
    """Return the step that makes `out` the symmetric matrix whose lower triangle it holds, plus beta * c."""
    return _Matrices(problem, partial(composites.mirror, 32 if problem.low_workspace else 256), 0)


@np.errstate(all="ignore")
def presplit(
    b: NDArray[Any], recipe: Recipe | IntegerRecipe | ResidueRecipe
) -> floats.Split | integers.Split | residues.Split:
    """Split B as `step` would. The result comes back as `Operands.prepared`."""
    if isinstance(recipe, ResidueRecipe):
        return residues.split(b.T, recipe.scheme)
    return integers.split(b.T, recipe) if isinstance(recipe, IntegerRecipe) else floats.split_to_keep(b.T, recipe)

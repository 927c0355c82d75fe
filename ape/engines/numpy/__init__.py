"""The `numpy` engine: the executable specification, with products through the host BLAS."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ape import epilogue
from ape.algos import AnyRecipe, IntegerRecipe
from ape.arrays import HOST, device_name
from ape.engines.numpy import floats, integers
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


def _with_epilogue(multiply: Callable[[NDArray[Any], NDArray[Any]], tuple[NDArray[Any], Outcome]]) -> Product:
    def product(a: NDArray[Any], b: NDArray[Any], c: NDArray[Any] | None, out: NDArray[Any], call: Operands) -> Outcome:
        total, outcome = multiply(a, b)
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
                np.matmul(_for_blas(a, out.dtype), _for_blas(b, out.dtype), out=out)
            else:
                epilogue.apply(_for_blas(a, out.dtype) @ _for_blas(b, out.dtype), c, out, operands.alpha, operands.beta)


def _for_blas(x: NDArray[Any], dtype: np.dtype) -> NDArray[Any]:
    """Copy what BLAS cannot take, which NumPy would multiply with a slow loop of its own."""
    inner, outer = sorted(x.strides[-2:])
    usable = x.flags.aligned and inner == x.itemsize and outer >= min(x.shape[-2:]) * x.itemsize
    return x if usable and x.dtype == dtype else np.ascontiguousarray(x, dtype)


class NumpyEngine:
    name = "numpy"

    def refusal(self, problem: Problem, recipe: AnyRecipe) -> str | None:
        if problem.device != HOST:
            return f"the operands are on {device_name(problem.device)}, and a GPU array is never computed on the CPU"
        return None

    def build(self, problem: Problem, recipe: AnyRecipe) -> Program:
        m, n, k = problem.m, problem.n, problem.k
        if isinstance(recipe, IntegerRecipe):
            workspace = (
                _OPERAND_BYTES * (m + n) * k
                + (_UNBOUNDED_RESULT_BYTES if problem.exact_bits else _RESULT_BYTES) * m * n
            )
            return _Matrices(problem, _of_integers(recipe, checked=bool(problem.exact_bits)), workspace)
        workspace = _OPERAND_BYTES * (m + n) * k + _RESULT_BYTES * m * n
        if k and recipe:
            return _Matrices(problem, _with_epilogue(partial(floats.emulate, recipe=recipe)), workspace)
        if k and problem.amplifies and problem.dtype == np.float32:
            return _Matrices(problem, _with_epilogue(floats.guarded_native), workspace)
        return _Plain(problem, workspace=0)

"""What the routines of level 3 run on host arrays, beside their products."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ape.arrays import Geometry
from ape.problem import Operands, Outcome, RankUpdate, Routine, Spreading, SymmetricProduct, Triangular

Matrix = NDArray[Any]


@dataclass(frozen=True)
class Pass:
    """A step that calls a function with its own arguments, and then the call's."""

    function: Callable[..., None]
    arguments: tuple[Any, ...]

    def run(self, operands: Operands, log: list[Outcome] | None) -> None:
        with np.errstate(all="ignore"):
            self.function(*self.arguments, operands)


def _times(scalar: complex, x: Matrix) -> Matrix:
    """Return the product in FP64. A scalar that is real multiplies part by part."""
    wide = np.array(x, np.promote_types(x.dtype, np.float64), order="C")
    (wide if scalar.imag else wide.view(np.float64))[...] *= scalar if scalar.imag else scalar.real
    return wide


def spread(source: Geometry, target: Geometry, how: Spreading, operands: Operands) -> None:
    a, out = source.at(operands.c), target.at(operands.out)
    if how.is_whole:
        out[...] = a
        return
    rows = slice(how.first_row, how.first_row + len(out))
    beyond = np.arange(len(a)) - np.arange(len(a))[rows, None]  # the diagonal
    out[...] = 0 if not how.mirrors else a.T[rows].conj() if how.is_hermitian else a.T[rows]
    np.copyto(out, a[rows], where=beyond <= 0)
    if how.has_unit_diagonal or how.is_hermitian:
        np.copyto(out, 1 if how.has_unit_diagonal else out.real, where=beyond == 0)
    if how.is_conjugated:
        np.conjugate(out, out=out)


def add_triangle(problem: RankUpdate, operands: Operands) -> None:
    out = problem.out.at(operands.out)
    total = _times(operands.scalars(False)[1], out if problem.adds else np.zeros_like(out))
    if not problem.is_void:
        x = Geometry.dense(out.shape, out.dtype, problem.device).at(operands.a)
        x = _times(complex(operands.turn_real, operands.turn_imaginary), x)
        total += x + (x.T.conj() if problem.is_hermitian else x.T) if problem.is_doubled else x
    if problem.is_hermitian:
        np.fill_diagonal(total, total.diagonal().real)
    np.copyto(out, total, where=np.tri(len(out), dtype=bool))


def mend(problem: Triangular, operands: Operands) -> None:
    _mend(problem, operands, problem.out.at(operands.out))


def _mend(problem: Triangular, operands: Operands, out: Matrix) -> None:
    """Compute each NaN of a triangular product again, without the terms that lie outside the triangle."""
    a, b = problem.a.at(operands.a), problem.b.at(operands.b)
    spoilt, skipped = np.isnan(out), int(problem.has_unit_diagonal)
    for i in np.flatnonzero(spoilt.any(axis=1)):
        terms = slice(i + 1 - skipped) if problem.is_lower else slice(i + skipped, None)
        row, columns = a[i].conj() if problem.is_conjugated else a[i], _times(1, b[:, spoilt[i]])
        total = (row[terms, None] * columns[terms]).sum(axis=0) + (columns[i] if skipped else 0)
        out[i, spoilt[i]] = _times(operands.scalars(False)[0], total)


def by_the_vendor(problem: Routine, operands: Operands) -> None:
    """Call the host's BLAS, through SciPy, which copies what is not column-major."""
    from scipy.linalg import get_blas_funcs

    def call(name: str, *arguments: Any, **options: Any) -> Matrix:
        return get_blas_funcs(name, dtype=problem.dtype)(alpha, *arguments, **options)  # type: ignore[no-any-return]

    a, b, out = problem.a.at(operands.a), problem.b.at(operands.b), problem.out.at(operands.out)
    (alpha, beta), c = operands.scalars(False), problem.c.at(operands.c) if problem.c else None
    match problem:
        case SymmetricProduct():
            name = "hemm" if problem.is_hermitian else "symm"
            out[...] = call(name, a.T if problem.is_conjugated else a, b, beta, c, lower=not problem.is_conjugated)
        case RankUpdate():
            name = ("her" if problem.is_hermitian else "syr") + ("2k" if problem.is_doubled else "k")
            factors = (x.T if problem.conjugates[0] else x for x in (a, b)[: 1 + problem.is_doubled])
            out[...] = call(name, *factors, beta, c, trans=2 * problem.conjugates[0], lower=problem.is_lower)
        case Triangular():
            turns = problem.is_conjugated or not problem.a.is_column_major
            is_lower, a = problem.is_lower != turns, a.T if turns else a
            flags = {"lower": is_lower, "trans_a": turns + problem.is_conjugated, "diag": problem.has_unit_diagonal}
            result = call("trsm" if problem.solves else "trmm", a, b, **flags)
            if not problem.solves:  # OpenBLAS pads a triangle with zeros too
                _mend(problem, operands, result)
            out[...] = result

"""The adapter for `cupyx.scipy.linalg`."""

from typing import Any

from cupyx.scipy import linalg

from ape.linalg.blocked import Blocked
from ape.routing import solver_calls
from ape.routing.cupy.replacing import Replacements
from ape.routing.cupy.solvers import matrix_of
from ape.routing.solver_calls import SolverCall

_TRANSPOSES = {0: False, "N": False, 1: True, "T": True, 2: True, "C": True}


def _solve_triangular(
    a: Any,
    b: Any,
    trans: Any = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = False,
) -> Any:
    if check_finite or trans not in _TRANSPOSES or not (matrix := matrix_of(a, b)):
        return None
    transposes, is_vector = _TRANSPOSES[trans], b.ndim < a.ndim

    def run(blocked: Blocked) -> Any:
        triangle, sides = a.T if transposes else a, b.reshape(len(b), -1)
        x = blocked.solve_triangular(triangle, sides, bool(lower) != transposes, bool(unit_diagonal), by_columns=True)
        x = x[:, 0] if is_vector else x
        if not (overwrite_b and b.flags.f_contiguous):
            return x
        b[...] = x  # CuPy solves in place where it can
        return b

    return solver_calls.attempt(
        SolverCall("solve_triangular", "triangular", 1 if is_vector else b.shape[-1]), matrix, run
    )


_REPLACEMENTS = Replacements((linalg, "solve_triangular", _solve_triangular))
install, remove = _REPLACEMENTS.install, _REPLACEMENTS.remove

"""The checks of the arguments that all of `ape.linalg` shares."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from ape.algos import FLOAT32_ALGOS, Algo
from ape.algos.recipes import float_algos
from ape.arrays import Geometry, View, view_of
from ape.dispatch import checks
from ape.dispatch.checks.level3 import require_blas_type
from ape.dispatch.execute import framework_context, require_room
from ape.errors import ApeTypeError, ApeValueError
from ape.formats import DOUBLES, FLOAT64
from ape.linalg.method import Method
from ape.linalg.routines import routines_of, unrouted


@contextlib.contextmanager
def checked(
    function: str, algo: str, engine: str | None, is_square: bool = True, **arrays: Any
) -> Iterator[tuple[Method, list[Any]]]:
    algo, engine = checks.algo_option(algo), checks.engine_option(engine)
    a, *others = views = [view_of(x, name) for name, x in arrays.items()]
    _check_matrix(function, a.geometry, algo, is_square)
    for b in others:
        _check_sides(a, b)
    library = a.framework.library
    with framework_context(a.framework, a) as joined, joined(views, None), unrouted():
        _check_sizes(a, *others)
        plain = [np.asarray(x.array) if library is np else x.array for x in views]
        yield Method(routines_of(library.__name__), a.geometry, algo, engine), plain


def _check_matrix(function: str, a: Geometry, algo: Algo, is_square: bool) -> None:
    require_blas_type(function, a.dtype)
    if len(a.shape) < 2 or (is_square and a.shape[-1] != a.shape[-2]):
        raise ApeValueError(
            f"`a` must be a {'square ' * is_square}matrix, or a batch of them, but has shape {a.shape}."
        )
    choices = float_algos(a.dtype in DOUBLES)
    if function == "solve" and a.dtype == FLOAT64:  # which may be factorised in float32
        choices += FLOAT32_ALGOS
    if algo not in choices:
        raise ApeValueError(f"`algo` '{algo}' is not for {a.dtype}. Choose from {', '.join(dict.fromkeys(choices))}.")


def _check_sides(a: View, b: View) -> None:
    matrix, sides = a.geometry, b.geometry
    checks.on_one_device(a=matrix, b=sides)
    if b.framework is not a.framework:
        kinds = [x.framework.library.__name__ for x in (a, b)]
        raise ApeTypeError("`a` is read as an array of {}, and `b` of {}. Convert one of them.".format(*kinds))
    if sides.dtype != matrix.dtype:
        raise ApeTypeError(f"`a` is {matrix.dtype}, but `b` is {sides.dtype}. Cast one of them.")
    if sides.shape[-2:][:1] != matrix.shape[-1:]:
        raise ApeValueError(
            f"`a` has shape {matrix.shape}, so `b` needs {matrix.shape[-1]} rows, not shape {sides.shape}."
        )
    try:
        np.broadcast_shapes(matrix.shape[:-2], sides.shape[:-2])
    except ValueError:
        raise ApeValueError(
            f"The batch axes do not broadcast: `a` has shape {matrix.shape}, and `b` {sides.shape}."
        ) from None


def _check_sizes(a: View, b: View | None = None) -> None:
    """Refuse what broadcasting has made too large to solve, before any pass over its values."""
    (shape, _, dtype, device), (low, high) = a.geometry, a.geometry.extent()
    if a.geometry.nbytes > high - low:
        is_in_turn = b and a.framework.library is np  # NumPy copies one matrix at a time, and the others a whole batch
        require_room(a.framework, Geometry.dense(shape[-2:] if is_in_turn else shape, dtype, device))
    if b:
        batch = np.broadcast_shapes(shape[:-2], b.geometry.shape[:-2])
        require_room(a.framework, Geometry.dense((*batch, *b.geometry.shape[-2:]), dtype, device))

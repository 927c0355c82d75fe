"""The checks that turn a call with BLAS's flags into a validated `Routine`."""

from typing import Any, NamedTuple

import numpy as np

from ape.algos import Algo
from ape.algos.recipes import require_fit
from ape.arrays import Geometry
from ape.cuda.runtime.cublas import OP_C, OP_T
from ape.dispatch import checks
from ape.errors import ApeTypeError, ApeValueError
from ape.formats import COMPLEX64, DOUBLES, FLOAT32
from ape.problem import Override, RankUpdate, Routine, SymmetricProduct, Triangular

ROUTINES = "gemm", "symm", "hemm", "syrk", "herk", "syrkx", "herkx", "syr2k", "her2k", "trmm", "trsm"
TRANSPOSE, ADJOINT = OP_T, OP_C  # SciPy's flags have cuBLAS's values


class Form(NamedTuple):
    """A routine's name and its flags."""

    name: str
    is_right: bool = False
    is_lower: bool = False
    operation: int = 0
    has_unit_diagonal: bool = False

    @property
    def is_hermitian(self) -> bool:
        return self.name.startswith("he")

    @property
    def is_triangular(self) -> bool:
        return self.name.startswith("tr")

    @property
    def is_an_update(self) -> bool:
        return "k" in self.name


class RoutineRequest(NamedTuple):
    """All that a routine's problem depends on. A routine without a `b` has `a` in its place."""

    form: Form
    a: Geometry
    b: Geometry
    c: Geometry | None
    out: Geometry | None
    alpha_bound: float  # as for a product. In trsm it is 1 only for an alpha of 1.
    adds: bool  # whether beta is not 0
    rotates: bool
    algo: Algo
    engine: str | None
    override: Override | None


def operation(value: object, name: str) -> int:
    if isinstance(value, int | np.integer | np.bool_) and value in (0, TRANSPOSE, ADJOINT):
        return int(value)
    kind = ApeValueError if isinstance(value, int | np.integer) else ApeTypeError
    raise kind(f"`{name}` must be 0, 1 for the transpose or 2 for the conjugate transpose, not {value!r}.")


def require_blas_type(function: str, dtype: np.dtype) -> None:
    if dtype not in (FLOAT32, COMPLEX64, *DOUBLES):
        kinds = "float32, float64, complex64 and complex128"
        raise ApeTypeError(f"{function} takes {kinds}, but `a` is {dtype}. Cast it to one of those.")


def routine_for(request: RoutineRequest) -> tuple[Routine, Geometry]:
    """Return the problem, and the geometry of a new result, which has the order of the matrix that it stands for."""
    form, a, b, c = request[:4]
    require_fit(request.algo, a.dtype)
    checks.on_one_device(a=a, b=b, c=c)
    shape = _shape_of_an_update(form, a, b) if form.is_an_update else _shape_beside_a_square(form, a, b)
    checks.fits_in_memory(shape, a.dtype)
    if c:
        checks.has_shape("c", c, shape)
    like = c or (None if form.is_an_update else b)
    result = like.dense_copy(like.is_column_major) if like else Geometry.dense(shape, a.dtype, a.device)
    out, bound = request.out or result, request.alpha_bound
    common: dict[str, Any] = {name: getattr(request, name) for name in ("algo", "engine", "override", "rotates")}
    common |= {"amplifies": bound > 1, "attenuates": bound < 1, "is_void": not (bound and a.size)}
    is_conjugated = form.operation == ADJOINT and a.dtype.kind == "c"
    if form.is_an_update:
        a, b = (x.transposed() if form.operation else x for x in (a, b))
        conjugates = (is_conjugated, not is_conjugated) if form.is_hermitian else (False, False)
        common |= {"is_b_a": form.name in ("syrk", "herk"), "is_doubled": "2" in form.name, "adds": request.adds}
        update = RankUpdate(a=a, b=b, c=c, out=out, is_lower=form.is_lower, conjugates=conjugates, **common)
        return update, result
    is_lower, c = form.is_lower, c if request.adds else None
    if bool(form.operation) != form.is_right:
        a, is_lower = a.transposed(), not is_lower
    if form.is_right:
        b, c, out = b.transposed(), c and c.transposed(), out.transposed()
    if form.is_triangular:
        solves = form.name == "trsm"
        common |= {"solves": solves, "scales": solves and bound != 1, "has_unit_diagonal": form.has_unit_diagonal}
        return Triangular(a=a, b=b, out=out, is_lower=is_lower, is_conjugated=is_conjugated, **common), result
    common |= {"is_hermitian": form.is_hermitian, "is_conjugated": form.is_hermitian and not is_lower}
    return SymmetricProduct(a=a if is_lower else a.transposed(), b=b, c=c, out=out, **common), result


def _shape_of_an_update(form: Form, a: Geometry, b: Geometry) -> tuple[int, ...]:
    if a.shape != b.shape:
        raise ApeValueError(f"`b` has shape {b.shape}, but {form.name} needs that of `a`, which is {a.shape}.")
    return (a.shape[bool(form.operation)],) * 2


def _shape_beside_a_square(form: Form, a: Geometry, b: Geometry) -> tuple[int, ...]:
    if a.shape[0] != a.shape[1]:
        raise ApeValueError(f"`a` must be square for {form.name}, but has shape {a.shape}.")
    if b.shape[form.is_right] != a.shape[0]:
        needed = f"{a.shape[0]} {'columns' if form.is_right else 'rows'}"
        cause = f"`a` has shape {a.shape} and `side` is {form.is_right:d}"
        raise ApeValueError(f"{cause}, so `b` needs {needed}, not shape {b.shape}.")
    return b.shape

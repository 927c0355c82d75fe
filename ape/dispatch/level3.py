"""From the arguments of a function of `ape.blas` to its planned call."""

from typing import Any

import numpy as np

from ape.arrays import View, view_of
from ape.dispatch import checks, products, settings
from ape.dispatch.checks.level3 import ADJOINT, TRANSPOSE, Form, RoutineRequest, require_blas_type, routine_for
from ape.dispatch.checks.signatures import GEMM_FP32, GEMM_FP64
from ape.dispatch.execute import PlannedCall, checked_plan
from ape.epilogue import scalar
from ape.errors import ApeTypeError, ApeValueError
from ape.formats import DOUBLES
from ape.problem import Operands


def _views(function: str, a: Any, b: Any, c: Any, out: Any) -> tuple[View, View, View | None, View | None]:
    first, second, added = view_of(a, "a"), view_of(b, "b"), None if c is None else view_of(c, "c")
    dtype = first.geometry.dtype
    require_blas_type(function, dtype)
    for name, x in ("a", first), ("b", second), ("c", added):
        if x and x.geometry.dtype != dtype:
            raise ApeTypeError(f"`a` is {dtype}, but `{name}` is {x.geometry.dtype}. Cast one of them.")
        if x and len(x.geometry.shape) != 2:
            raise ApeValueError(f"{function} takes matrices, but `{name}` has shape {x.geometry.shape}.")
    return first, second, added, None if out is None else _if_writable(out)


def _if_writable(x: Any) -> View | None:
    """An `overwrite` flag only allows the result to go to that array."""
    try:
        view = view_of(x, "out", written=True)
    except ApeValueError:
        return None
    return None if view.geometry.repeats_elements() else view


def planned_gemm(a: Any, b: Any, c: Any, out: Any, trans_a: int, trans_b: int, *options: Any) -> PlannedCall:
    """The options are alpha, beta, `algo` and `engine`."""
    (alpha, beta, algo, engine), views = options, _views("gemm", a, b, c, out)
    signature = GEMM_FP64 if views[0].geometry.dtype in DOUBLES else GEMM_FP32
    transposes, conjugates = (bool(trans_a), bool(trans_b)), (trans_a == ADJOINT, trans_b == ADJOINT)
    return products.planned(signature, views, algo, engine, alpha, beta, *transposes, conjugates=conjugates)


def planned(a: Any, b: Any, c: Any, out: Any, form: Form, alpha: Any, beta: Any, algo: Any, engine: Any) -> PlannedCall:
    views = _views(form.name, a, b, c, out)
    dtype = views[0].geometry.dtype
    form, real = _for_the_type(form, dtype), np.finfo(dtype).dtype
    alpha = scalar(alpha, "alpha", real if form.name == "herk" else dtype)
    beta = scalar(beta, "beta", real if form.is_hermitian and form.is_an_update else dtype)
    beta = 0 if c is None else beta
    bound = 2 if form.name == "trsm" and alpha not in (0, 1) else products.bound(alpha)
    options = checks.algo_option(algo), checks.engine_option(engine), settings.override
    request = RoutineRequest._make(
        (form, *(x and x.geometry for x in views), bound, beta != 0, type(alpha) is complex, *options)
    )
    maker = None if views[3] else views[0].framework
    plan, result = checked_plan(routine_for, maker, settings.workspace_limit, request)
    arrays = dict(zip(("a", "b", "c", "out"), views, strict=True))
    return PlannedCall(plan, arrays, {} if views[3] else {"out": result}, Operands.of_scalars(alpha, beta))


def _for_the_type(form: Form, dtype: np.dtype) -> Form:
    """A real Hermitian matrix is a symmetric one. A complex update has only one of the two transposes."""
    if dtype.kind != "c":
        return form._replace(name=form.name.replace("he", "sy", 1))
    wanted = ADJOINT if form.is_hermitian else TRANSPOSE
    if form.is_an_update and form.operation not in (0, wanted):
        raise ApeValueError(f"`trans` must be 0 or {wanted} for a complex {form.name}, not {form.operation}.")
    return form

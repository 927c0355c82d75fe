"""From the arguments of a product to its planned call."""

import sys
from typing import Any

import numpy as np

from ape.algos import Algo
from ape.arrays import View, view_of
from ape.dispatch import checks, settings
from ape.dispatch.checks.products import Request, problem_for
from ape.dispatch.checks.signatures import MATMUL, Signature, dtype_option, is_integer
from ape.dispatch.execute import USUAL_SCALARS, PlannedCall, checked_plan
from ape.dispatch.prepared import Prepared
from ape.epilogue import Epilogue, larger_part
from ape.errors import ApeValueError
from ape.formats import FLOAT32
from ape.problem import Operands

Views = tuple[View, View | Prepared, View | None, View | None]


def views_of(a: Any, b: Any, c: Any, out: Any, is_symmetric: bool = False) -> Views:
    left = view_of(a, "a")
    right = left if is_symmetric else b if type(b) is Prepared else view_of(b, "b")
    added = None if c is None else view_of(c, "c")
    return left, right, added, None if out is None else view_of(out, "out", written=True)


def planned(
    signature: Signature,
    views: Views,
    algo: Any = "auto",
    engine: Any = None,
    alpha: Any = 1,
    beta: Any = 1,
    trans_a: Any = False,
    trans_b: Any = False,
    out_dtype: Any = None,
    batch_invariant: Any = False,
    activation: Any = None,
    *,
    bias: Any = None,
    grad_at: Any = None,
    residual: Any = None,
    limit: int = sys.maxsize,
    conjugates: tuple[bool, bool] = (False, False),
) -> PlannedCall:
    """Check the arguments, and plan the product. `limit` may lower the workspace limit.

    `conjugates` says whether to multiply the conjugate of `a`, and that of `b`.
    """
    a, b, c, out = views
    algo, engine, pieces, contents = checks.algo_option(algo), checks.engine_option(engine), None, 0
    if isinstance(b, Prepared):
        _agrees(b, algo, engine, trans_b)
        if b._algo is not Algo.INT16:  # which wraps, and so must be asked for in the call itself
            algo = b._algo
        engine, pieces, contents = engine or b._engine, b._pieces, b._contents
        b = b._view
    left, right = a.geometry.dtype, b.geometry.dtype
    alpha, beta = signature.scalar(alpha, "alpha", left, right), signature.scalar(beta, "beta", left, right)
    epilogue, to_tf32 = None, type(out_dtype) is str and out_dtype.lower() == "tf32"
    out_dtype = FLOAT32 if to_tf32 else dtype_option(out_dtype)
    fractional = type(alpha) is float and is_integer(left) and is_integer(right)
    if fractional:  # unless the result is float64, as uint64 times a signed type is
        fractional = is_integer(np.result_type(left, right) if out_dtype is None else out_dtype)
    if not (bias is None and grad_at is None and residual is None and activation is None) or to_tf32 or fractional:
        addends = {"bias": bias, "grad_at": grad_at, "residual": residual}
        bias, grad_at, c = (x if x is None else view_of(x, name) for name, x in addends.items())
        activation = checks.activation_option(activation)
        epilogue = Epilogue(bias and bias.geometry, grad_at and grad_at.geometry, activation, to_tf32)
    if c is None:
        beta = 0
    geometries = [x and x.geometry for x in (a, b, c, out)]
    transposes = checks.flag(trans_a, "trans_a"), checks.flag(trans_b, "trans_b")
    options = algo, engine, out_dtype, checks.flag(batch_invariant, "batch_invariant"), epilogue, pieces
    bounds = bound(alpha), bound(beta), type(alpha) is complex
    request = Request._make((signature, *geometries, *transposes, *bounds, *options, settings.override, conjugates))
    maker = None if out else a.framework
    plan, result = checked_plan(problem_for, maker, min(settings.workspace_limit, limit), request)
    arrays = {"a": a, "b": b, "c": c, "out": out, "bias": bias, "grad_at": grad_at}
    scalars = USUAL_SCALARS[beta] if alpha == 1 and beta in (0, 1) else Operands.of_scalars(alpha, beta)
    scalars = scalars._replace(prepared=contents) if pieces else scalars
    return PlannedCall(plan, arrays, {} if out else {"out": result}, scalars)


def _agrees(b: Prepared, algo: Algo, engine: str | None, trans_b: Any) -> None:
    if algo not in (Algo.AUTO, b._algo):
        raise ApeValueError(f"`algo` is '{algo}', but `b` was prepared for '{b._algo}'.")
    if b._engine and engine not in (None, b._engine):
        raise ApeValueError(f"`engine` is '{engine}', but `b` was prepared for {b._engine!r}.")
    if checks.flag(trans_b, "trans_b"):
        raise ApeValueError("`trans_b` cannot transpose a prepared `b`. Prepare its transpose instead.")


def bound(x: complex) -> float:
    """Return as much as a plan needs to know of a scalar: 0, a power of two over an integer, or a float's side of 1."""
    if x == 0:
        return 0
    if isinstance(x, int):
        return 1 << (abs(x) - 1).bit_length()
    return 0.5 if (size := larger_part(x)) < 1 else 1 if size == 1 else 2


def planned_matmul(a: Any, b: Any, residual: Any, out: Any, bias: Any, grad_at: Any, *options: Any) -> PlannedCall:
    """Plan a call of `matmul`. The options are the first ones of `planned`."""
    return planned(MATMUL, views_of(a, b, None, out), *options, bias=bias, grad_at=grad_at, residual=residual)


def planned_gemm(a: Any, b: Any, c: Any, out: Any, signature: Signature, *options: Any) -> PlannedCall:
    """Plan a call of a `gemm` function or of `syrk`. The options are the first ones of `planned`."""
    return planned(signature, views_of(a, b, c, out, signature.symmetric), *options)

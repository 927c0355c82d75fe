"""From a public function's arguments to a cached `Plan`."""

import os
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ape.algos import AUTOMATIC, Algo
from ape.arrays import HOST, Framework, Geometry, View, view_of
from ape.cuda.runtime import device
from ape.dispatch import checks, settings
from ape.dispatch.checks.convolution import Options, Pass, convolution_for, pass_for
from ape.dispatch.checks.products import Request, problem_for
from ape.dispatch.checks.signatures import Signature, dtype_option, is_integer
from ape.dispatch.execute import Call, require_room
from ape.dispatch.prepared import Prepared
from ape.dispatch.shortcut import SHORTCUTS
from ape.epilogue import Epilogue, larger_part
from ape.errors import ApeValueError
from ape.formats import FLOAT32
from ape.planner import PLAN_CACHES, Plan, plan_cache, plan_for
from ape.problem import Problem

Views = tuple[View, View | Prepared, View | None, View | None]


def views_of(a: Any, b: Any, c: Any, out: Any, is_symmetric: bool = False) -> Views:
    left = view_of(a, "a")
    right = left if is_symmetric else b if type(b) is Prepared else view_of(b, "b")
    added = None if c is None else view_of(c, "c")
    return left, right, added, None if out is None else view_of(out, "out", written=True)


def planned(
    signature: Signature,
    views: Views,
    *,
    algo: Any = "auto",
    engine: Any = None,
    alpha: Any = 1,
    beta: Any = 1,
    trans_a: Any = False,
    trans_b: Any = False,
    out_dtype: Any = None,
    batch_invariant: Any = False,
    bias: Any = None,
    activation: Any = None,
    grad_at: Any = None,
    residual: Any = None,
    limit: int = sys.maxsize,
) -> Call:
    """Check the arguments, and plan the product. `limit` may lower the workspace limit."""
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
    if not (bias is activation is grad_at is residual is None) or to_tf32 or fractional:
        addends = {"bias": bias, "grad_at": grad_at, "residual": residual}
        bias, grad_at, c = (x if x is None else view_of(x, name) for name, x in addends.items())
        activation = checks.activation_option(activation)
        epilogue = Epilogue(bias and bias.geometry, grad_at and grad_at.geometry, activation, to_tf32)
    if c is None:
        beta = 0
    geometries = [x and x.geometry for x in (a, b, c, out)]
    transposes = checks.flag(trans_a, "trans_a"), checks.flag(trans_b, "trans_b")
    options = algo, engine, out_dtype, checks.flag(batch_invariant, "batch_invariant"), epilogue, pieces
    scalars = _bound(alpha), _bound(beta), type(alpha) is complex
    fields = signature, *geometries, *transposes, *scalars, *options, settings.override
    maker = None if out else a.framework
    plan, result = _plan(problem_for, maker, min(settings.workspace_limit, limit), Request._make(fields))
    return Call(plan, result, alpha, beta, a, b, c, out, bias, grad_at, contents)


def _agrees(b: Prepared, algo: Algo, engine: str | None, trans_b: Any) -> None:
    if algo not in (Algo.AUTO, b._algo):
        raise ApeValueError(f"`algo` is '{algo}', but `b` was prepared for '{b._algo}'.")
    if b._engine and engine not in (None, b._engine):
        raise ApeValueError(f"`engine` is '{engine}', but `b` was prepared for {b._engine!r}.")
    if checks.flag(trans_b, "trans_b"):
        raise ApeValueError("`trans_b` cannot transpose a prepared `b`. Prepare its transpose instead.")


def _bound(x: complex) -> float:
    """As much as a plan needs to know of a scalar: 0, a power of two over an integer, or a float's side of 1."""
    if x == 0:
        return 0
    if isinstance(x, int):
        return 1 << (abs(x) - 1).bit_length()
    return 0.5 if (size := larger_part(x)) < 1 else 1 if size == 1 else 2


@plan_cache
def _plan(
    check: Callable[..., tuple[Problem, Geometry]], maker: Framework | None, limit: int, *arguments: Any
) -> tuple[Plan, Geometry]:
    """Check and plan a call. `maker` is the framework that will allocate the result, unless the caller gives `out`."""
    problem, result = check(*arguments)
    if maker:
        require_room(maker, result)
    return _plan_for_calls(problem, limit), result


def _plan_for_calls(problem: Problem, limit: int) -> Plan:
    """The host's time counts only where the whole choice is ours, so that naming anything fixes a call's bits."""
    is_free = problem.algo in AUTOMATIC and not (problem.engine or problem.override or problem.batch_invariant)
    return plan_for(replace(problem, counts_host=is_free and problem.device != HOST), limit)


def planned_convolution(arrays: tuple[Any, ...], options: Options, algo: Any, engine: Any) -> Call:
    """Check the other arguments, and plan the convolution."""
    x, weight, bias, out, *_ = arrays
    a, b = view_of(x, "x"), view_of(weight, "weight")
    c = None if bias is None else view_of(bias, "bias")
    target = None if out is None else view_of(out, "out", written=True)
    geometries = [view and view.geometry for view in (a, b, c, target)]
    choices = checks.algo_option(algo), checks.engine_option(engine), settings.override
    maker = None if target else a.framework
    plan, result = _plan(convolution_for, maker, settings.workspace_limit, *geometries, options, *choices)
    return Call(plan, result, 1, int(c is not None), a, b, c, target)


def planned_pass(first: View, second: View, bias: View | None, how: Pass, algo: Algo, limit: int) -> Call:
    geometries = [view and view.geometry for view in (first, second, bias)]
    limit = min(settings.workspace_limit, limit)
    plan, result = _plan(pass_for, first.framework, limit, *geometries, how, algo, settings.override)
    return Call(plan, result, 1, int(bias is not None), first, second, bias)


def forget_plans() -> None:
    SHORTCUTS.clear()
    for cached in PLAN_CACHES:
        cached.cache_clear()


if hasattr(os, "register_at_fork"):  # a child cannot use its parent's GPU context, so it must plan again
    for forget in (forget_plans, *(cached.cache_clear for cached in device.CACHES)):
        os.register_at_fork(after_in_child=forget)

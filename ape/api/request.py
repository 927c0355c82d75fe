"""From a public function's arguments to a validated `Problem`, and its cached `Plan`."""

import math
import os
import sys
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ape.algos import Algo
from ape.api import checks, settings, shapes
from ape.api.execute import Call
from ape.api.prepared import Prepared
from ape.api.signatures import Signature, dtype_option
from ape.arrays import Geometry, View, view_of
from ape.cuda import device
from ape.epilogue import scalar
from ape.errors import ApeMemoryError, ApeTypeError, ApeValueError
from ape.planner import PLANS_KEPT, Plan, plan_for
from ape.problem import Override, Pieces, Problem


class _Request(NamedTuple):
    """All that a plan depends on."""

    signature: Signature
    a: Geometry
    b: Geometry
    c: Geometry | None
    out: Geometry | None
    trans_a: bool
    trans_b: bool
    alpha_bound: int
    beta_bound: int
    algo: Algo
    engine: str | None
    out_dtype: np.dtype | None
    batch_invariant: bool
    prepared: Pieces | None
    override: Override | None
    limit: int


Views = tuple[View, View | Prepared, View | None, View | None]


def views_of(a: Any, b: Any, c: Any, out: Any) -> Views:
    return (
        view_of(a, "a"),
        b if type(b) is Prepared else view_of(b, "b"),
        None if c is None else view_of(c, "c"),
        None if out is None else view_of(out, "out", written=True),
    )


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
) -> Call:
    """Check the arguments, and plan the product."""
    a, b, c, out = views
    alpha, beta = scalar(alpha, "alpha", signature.scalars), scalar(beta, "beta", signature.scalars)
    if c is None:
        beta = 0
    algo, engine, pieces, contents = checks.algo_option(algo), checks.engine_option(engine), None, 0
    if isinstance(b, Prepared):
        _agrees(b, algo, engine, trans_b)
        if b._algo is not Algo.INT16:  # which wraps, and so must be asked for in the call itself
            algo = b._algo
        engine, pieces, contents = engine or b._engine, b._pieces, b._contents
        b = b._view
    plan, result = _plan(
        signature,
        a.geometry,
        b.geometry,
        c and c.geometry,
        out and out.geometry,
        checks.flag(trans_a, "trans_a"),
        checks.flag(trans_b, "trans_b"),
        _bound(alpha),
        _bound(beta),
        algo,
        engine,
        dtype_option(out_dtype),
        checks.flag(batch_invariant, "batch_invariant"),
        pieces,
        settings.override,
        settings.workspace_limit,
    )
    return Call(plan, result, a, b, c, out, alpha, beta, contents if plan.reuses_b else 0)


def _agrees(b: Prepared, algo: Algo, engine: str | None, trans_b: Any) -> None:
    if algo not in (Algo.AUTO, b._algo):
        raise ApeValueError(f"`algo` is '{algo}', but `b` was prepared for '{b._algo}'.")
    if b._engine and engine not in (None, b._engine):
        raise ApeValueError(f"`engine` is '{engine}', but `b` was prepared for {b._engine!r}.")
    if checks.flag(trans_b, "trans_b"):
        raise ApeValueError("`trans_b` cannot transpose a prepared `b`. Prepare its transpose instead.")


def _bound(x: float) -> int:
    """As much as a plan needs to know of a scalar: 0, or a power of two that an integer's magnitude does not pass."""
    if x == 0:
        return 0
    return 1 << (abs(x) - 1).bit_length() if isinstance(x, int) else 1 if abs(x) <= 1 else 2


@lru_cache(maxsize=PLANS_KEPT)
def _plan(*fields: Any) -> tuple[Plan, Geometry]:
    request = _Request(*fields)
    given = {name: x for name in ("a", "b", "c", "out") if (x := getattr(request, name)) is not None}
    dtype = request.signature.result({name: x.dtype for name, x in given.items()}, request.out_dtype)
    for name, x in given.items():
        if len(x.shape) != 2 and not request.signature.broadcasts:
            raise ApeValueError(f"{request.signature.function} takes matrices, but `{name}` has shape {x.shape}.")
    checks.on_one_device(**given)
    a = request.a.transposed() if request.trans_a else request.a
    b = request.b.transposed() if request.trans_b else request.b
    if (request.trans_a or request.trans_b) and a.shape[1] != b.shape[0]:
        raise ApeValueError(
            f"The inner dimensions differ: once transposed, `a` has shape {a.shape}, and `b` {b.shape}."
        )
    shape = shapes.result_shape(a, b)
    if request.out and request.signature.broadcasts:
        shape = shapes.widened(shape, request.out.shape, core=(len(a.shape) > 1) + (len(b.shape) > 1))
    if math.prod(shape) * dtype.itemsize > sys.maxsize:
        raise ApeMemoryError(f"A result of shape {shape} is larger than any memory.")
    if request.c:
        checks.has_shape("c", request.c, shape)
    if request.out:
        checks.has_shape("out", request.out, shape)
        checks.writable("out", request.out)
    if request.batch_invariant and dtype.kind == "f" and (request.algo is Algo.NATIVE or dtype != np.float32):
        raise ApeValueError("`batch_invariant` needs float32 or integers, and an `algo` other than 'native'.")
    if a.dtype != b.dtype and dtype.kind == "f" and request.algo in (Algo.AUTO_STRICT, Algo.INT16):
        raise ApeTypeError(
            f"{a.dtype} times {b.dtype} gives float64, which rounds, "
            f"so `algo` '{request.algo}' needs an integer `out_dtype`."
        )
    result = Geometry.dense(shape, dtype, a.device)
    a, b, out = shapes.as_matrices(a, b, request.out or result)
    problem = Problem(
        a,
        b,
        request.c if request.beta_bound else None,
        out,
        request.algo,
        request.engine,
        amplifies=request.alpha_bound > 1,
        batch_invariant=request.batch_invariant and dtype.kind == "f",  # integers always are
        prepared=request.prepared,
        override=request.override,
    )
    if not request.alpha_bound:
        problem = problem.with_k(0)
    wraps = request.algo is Algo.INT16 or (request.algo is Algo.AUTO and request.signature.auto_wraps)
    if problem.is_integer and not wraps:
        problem = replace(problem, exact_bits=_exact_bits(problem, request.alpha_bound, request.beta_bound))
    return plan_for(problem, request.limit), result


if hasattr(os, "register_at_fork"):  # a child cannot use its parent's GPU context, so it must plan again
    for _cached in (_plan, plan_for, *device.CACHES):
        os.register_at_fork(after_in_child=_cached.cache_clear)


def _exact_bits(problem: Problem, alpha: int, beta: int) -> int:
    """The bits that hold any exact entry, or 0 if the result's type is sure to."""
    a, b, c = (
        max(-np.iinfo(x.dtype).min, np.iinfo(x.dtype).max) if x else 0 for x in (problem.a, problem.b, problem.c)
    )
    largest = alpha * problem.k * a * b + beta * c
    unsigned = problem.out.dtype.kind == "u"
    may_be_negative = largest > 0 and "i" in (problem.a.dtype.kind, problem.b.dtype.kind)
    if largest <= np.iinfo(problem.out.dtype).max and not (unsigned and may_be_negative):
        return 0
    return largest.bit_length() + 1

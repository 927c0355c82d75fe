"""From a public function's arguments to a validated `Problem`, and its cached `Plan`."""

import math
import os
import sys
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ape.algos import Algo
from ape.api import checks, settings
from ape.api.execute import Call
from ape.api.signatures import Signature, dtype_option
from ape.arrays import Geometry, View, view_of
from ape.cuda import device
from ape.epilogue import scalar
from ape.errors import ApeMemoryError, ApeValueError
from ape.planner import PLANS_KEPT, Plan, plan_for
from ape.problem import Problem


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
    limit: int


def views_of(a: Any, b: Any, c: Any, out: Any) -> tuple[View, View, View | None, View | None]:
    return (
        view_of(a, "a"),
        view_of(b, "b"),
        None if c is None else view_of(c, "c"),
        None if out is None else view_of(out, "out", written=True),
    )


def planned(
    signature: Signature,
    views: tuple[View, View, View | None, View | None],
    *,
    algo: Any = "auto",
    engine: Any = None,
    alpha: Any = 1,
    beta: Any = 1,
    trans_a: Any = False,
    trans_b: Any = False,
    out_dtype: Any = None,
) -> Call:
    """Check the arguments, and plan the product."""
    a, b, c, out = views
    alpha, beta = scalar(alpha, "alpha", signature.scalars), scalar(beta, "beta", signature.scalars)
    if c is None:
        beta = 0
    plan = _plan(
        signature,
        a.geometry,
        b.geometry,
        c and c.geometry,
        out and out.geometry,
        checks.flag(trans_a, "trans_a"),
        checks.flag(trans_b, "trans_b"),
        _bound(alpha),
        _bound(beta),
        checks.algo_option(algo),
        checks.engine_option(engine),
        dtype_option(out_dtype),
        settings.workspace_limit,
    )
    return Call(plan, a, b, c, out, alpha, beta)


def _bound(x: float) -> int:
    """As much as a plan needs to know of a scalar: 0, or a power of two that an integer's magnitude does not pass."""
    if x == 0:
        return 0
    return 1 << (abs(x) - 1).bit_length() if isinstance(x, int) else 1 if abs(x) <= 1 else 2


@lru_cache(maxsize=PLANS_KEPT)
def _plan(*fields: Any) -> Plan:
    request = _Request(*fields)
    given = {name: x for name in ("a", "b", "c", "out") if (x := getattr(request, name)) is not None}
    dtype = request.signature.result({name: x.dtype for name, x in given.items()}, request.out_dtype)
    for name, x in given.items():
        if len(x.shape) != 2:
            raise ApeValueError(f"{request.signature.function} takes matrices, but `{name}` has shape {x.shape}.")
    checks.on_one_device(**given)
    a = request.a.transposed() if request.trans_a else request.a
    b = request.b.transposed() if request.trans_b else request.b
    if a.shape[1] != b.shape[0]:
        left, right = " transposed" * request.trans_a, " transposed" * request.trans_b
        raise ApeValueError(f"The inner dimensions differ: `a`{left} has shape {a.shape}, and `b`{right} {b.shape}.")
    shape = (a.shape[0], b.shape[1])
    if math.prod(shape) * dtype.itemsize > sys.maxsize:
        raise ApeMemoryError(f"A result of shape {shape} is larger than any memory.")
    if request.c:
        checks.has_shape("c", request.c, shape)
    if request.out:
        checks.has_shape("out", request.out, shape)
        checks.writable("out", request.out)
    c, out = request.c if request.beta_bound else None, request.out or Geometry.dense(shape, dtype, a.device)
    problem = Problem(a, b, c, out, request.algo, request.engine, amplifies=request.alpha_bound > 1)
    if not request.alpha_bound:
        problem = problem.without_terms()
    wraps = request.algo is Algo.INT16 or (request.algo is Algo.AUTO and request.signature.auto_wraps)
    if problem.is_integer and not wraps:
        problem = replace(problem, exact_bits=_exact_bits(problem, request.alpha_bound, request.beta_bound))
    return plan_for(problem, request.limit)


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

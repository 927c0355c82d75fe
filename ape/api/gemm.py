"""`gemm_fp32`: the BLAS product, on arrays."""

from functools import lru_cache
from typing import Any

import numpy as np

from ape.algos import Algo
from ape.api import checks, settings
from ape.api.execute import Call, execute
from ape.arrays import Geometry, View, view_of
from ape.epilogue import scalar
from ape.errors import ApeValueError
from ape.planner import PLANS_KEPT, Plan, plan_for
from ape.problem import Problem

FLOAT32 = np.dtype(np.float32)


def gemm_fp32(
    a: Any,
    b: Any,
    c: Any = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    trans_a: bool = False,
    trans_b: bool = False,
    algo: Algo | str = "auto",
    engine: str | None = None,
    out: Any = None,
) -> Any:
    """Return alpha * op(a) @ op(b) + beta * c, for float32 matrices.

    Args:
        a, b: NumPy, CuPy, PyTorch or DLPack matrices on one device, with any strides. Not read if `alpha` is 0.
        c: A matrix of the result's shape. Not read if `beta` is 0, and not written unless it is `out`.
        alpha, beta: Rounded to float32. `beta` has no effect without `c`.
        trans_a, trans_b: Whether op transposes that operand.
        algo: "auto", "auto_strict", "fp32f", "fp32b", "fp32t" or "native".
        engine: "hopper", "cublas" or "numpy". None takes the best one present.
        out: Where to write the result. It may be `c`, and may overlap any operand.

    Returns:
        `out`, or a new array of `a`'s kind on its device. On a GPU the work is queued on the current stream.
    """
    return execute(gemm_call("gemm_fp32", FLOAT32, a, b, c, out, alpha, beta, trans_a, trans_b, algo, engine))


def gemm_call(
    function: str,
    dtype: np.dtype,
    a: Any,
    b: Any,
    c: Any,
    out: Any,
    alpha: Any,
    beta: Any,
    trans_a: Any,
    trans_b: Any,
    algo: Any,
    engine: Any,
) -> Call:
    """Check the arguments of `function`, and plan it."""
    views = view_of(a, "a"), view_of(b, "b")
    c_view = None if c is None else view_of(c, "c")
    out_view = None if out is None else view_of(out, "out", written=True)
    transposes = checks.flag(trans_a, "trans_a"), checks.flag(trans_b, "trans_b")
    return planned(function, dtype, *views, c_view, out_view, alpha, beta, transposes, algo, engine)


def planned(
    function: str,
    dtype: np.dtype,
    a: View,
    b: View,
    c: View | None,
    out: View | None,
    alpha: Any,
    beta: Any,
    transposes: tuple[bool, bool],
    algo: Any,
    engine: Any,
) -> Call:
    alpha, beta = scalar(alpha, "alpha", dtype), scalar(beta, "beta", dtype)
    if c is None:
        beta = 0
    geometries = a.geometry, b.geometry, c and c.geometry, out and out.geometry
    scalars = alpha != 0, abs(alpha) > 1, beta != 0
    options = checks.algo_option(algo), checks.engine_option(engine), settings.workspace_limit
    return Call(_plan(function, dtype, *geometries, transposes, *scalars, *options), a, b, c, out, alpha, beta)


@lru_cache(maxsize=PLANS_KEPT)
def _plan(
    function: str,
    dtype: np.dtype,
    a: Geometry,
    b: Geometry,
    c: Geometry | None,
    out: Geometry | None,
    transposes: tuple[bool, bool],
    multiplies: bool,
    amplifies: bool,
    reads_c: bool,
    algo: Algo,
    engine: str | None,
    limit: int,
) -> Plan:
    for name, x in (("a", a), ("b", b), ("c", c), ("out", out)):
        if x is not None:
            checks.has_dtype(function, name, x, dtype)
            if len(x.shape) != 2:
                raise ApeValueError(f"{function} takes matrices, but `{name}` has shape {x.shape}.")
    checks.on_one_device(a=a, b=b, c=c, out=out)
    a, b = (x.transposed() if transpose else x for x, transpose in zip((a, b), transposes, strict=True))
    if a.shape[1] != b.shape[0]:
        left, right = (" transposed" * transpose for transpose in transposes)
        raise ApeValueError(f"The inner dimensions differ: `a`{left} has shape {a.shape}, and `b`{right} {b.shape}.")
    shape = (a.shape[0], b.shape[1])
    if c is not None:
        checks.has_shape("c", c, shape)
    if out is not None:
        checks.has_shape("out", out, shape)
        checks.writable("out", out)
    out = out or Geometry.dense(shape, dtype, a.device)
    problem = Problem(a, b, c if reads_c else None, out, algo, engine, amplifies)
    return plan_for(problem if multiplies else problem.without_terms(), limit)

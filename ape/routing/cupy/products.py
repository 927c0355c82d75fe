"""CuPy's products. Each function takes the arguments of CuPy's, and returns None to leave the call to it."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import cupy

from ape.algos import Algo
from ape.arrays import Geometry
from ape.dispatch import shortcut
from ape.dispatch.checks import shapes
from ape.dispatch.checks.signatures import MATMUL
from ape.dispatch.execute import Call
from ape.dispatch.request import planned, views_of
from ape.errors import ApeMemoryError, ApeTypeError, ApeValueError
from ape.problem import Shape
from ape.routing import gains, switch, tally, verdict
from ape.routing.tally import Tally

_FULL_PRECISION = (1, 2)  # CuPy's compute types "default" and "pedantic"


class _Decision(NamedTuple):
    shape: Shape | None  # of the result, if ape takes the call
    tally: Tally
    flops: int = 0
    saves: float = 0


_DECISIONS: dict[tuple[Any, ...], _Decision] = {}


def are_plain(a: Any, b: Any) -> bool:
    """Of one dtype, and on the current device, where CuPy puts its result."""
    is_plain = type(a) is type(b) is cupy.ndarray and a.dtype == b.dtype
    return is_plain and a.data.device_id == b.data.device_id == cupy.cuda.runtime.getDevice()


def matmul(a: Any, b: Any, out: Any = None) -> Any:
    return _attempt("matmul", a, (a.shape, b.shape), lambda: (a, b), out) if are_plain(a, b) else None


def dot(a: Any, b: Any, out: Any = None) -> Any:
    if not (are_plain(a, b) and a.ndim and b.ndim and (out is None or (are_plain(a, out) and out.flags.c_contiguous))):
        return None
    if b.ndim <= 2:
        return _attempt("dot", a, (a.shape, b.shape), lambda: (a, b), out)
    k, others = b.shape[-2], (*b.shape[:-2], b.shape[-1])
    sides = a.shape, (k, math.prod(others))
    result = _attempt("dot", a, sides, lambda: (a, cupy.moveaxis(b, -2, 0).reshape(sides[1]))) if out is None else None
    return result if result is None else result.reshape(*a.shape[:-1], *others)


def tensordot_core(a: Any, b: Any, out: Any, n: int, m: int, k: int, shape: Any) -> Any:
    """The axes that are summed come first in both."""
    if out is not None or not are_plain(a, b):
        return None
    result = _attempt("tensordot", a, ((n, k), (k, m)), lambda: (a.reshape(k, n).T, b.reshape(k, m)))
    return result if result is None else result.reshape(shape)


def _planned(arrays: tuple[Any, ...], algo: Algo) -> Call:
    a, b, _, out, *_ = arrays
    return planned(MATMUL, views_of(a, b, None, out), algo=algo, limit=verdict.WORKSPACE_LIMIT)


def _attempt(operation: str, a: Any, sides: tuple[Shape, Shape], operands: Callable[[], Any], out: Any = None) -> Any:
    """Finding the `operands` may copy them, so it waits for the verdict."""
    algo, dtype, result = switch.algo, a.dtype, None
    may_round = dtype.char in "fF" and cupy._core.get_compute_type(dtype) not in _FULL_PRECISION
    key = operation, algo, may_round, sides, dtype, a.data.device_id
    shape, counts, flops, saves = _DECISIONS.get(key) or _decide(key)
    if shape is not None:
        try:
            if out is not None and not (are_plain(a, out) and out.shape == shape):
                raise ApeValueError("`out` is unlike the result.")
            result = shortcut.run_in_a_kernel(_planned, (*operands(), None, out, None, None), (algo,))
            verdict.PLANNING.credit += saves
        except ApeMemoryError:
            counts = tally.tally_of(operation, verdict.NO_MEMORY)
        except (ApeTypeError, ApeValueError):
            counts = tally.tally_of(operation, verdict.ODD_ARGUMENTS)
    counts.calls += 1
    counts.flops += flops
    return result


def _decide(key: tuple[Any, ...]) -> _Decision:
    operation, algo, may_round, sides, dtype, device = key
    a, b = (Geometry.dense(side, dtype, device) for side in sides)
    try:
        shape = shapes.result_shape(a, b)
        flops = verdict.flops_per_term(dtype.kind == "c") * math.prod(shape) * a.shape[-1]
        gain = partial(gains.of_product, a, b, algo, [])
        reason, saves = verdict.on_a_float_call(algo, dtype.name, True, flops, may_round, gain)
    except (ApeTypeError, ApeValueError):
        return _Decision(None, tally.tally_of(operation, verdict.ODD_ARGUMENTS))
    decision = _Decision(None if reason else shape, tally.tally_of(operation, reason), flops, saves)
    verdict.remember(_DECISIONS, key, decision, reason)
    return decision

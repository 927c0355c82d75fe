"""CuPy's products. Each function takes the arguments of CuPy's, and returns None to leave the call to it."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import cupy

from ape.algos import Algo
from ape.arrays import Geometry
from ape.dispatch import fast_path, gain
from ape.dispatch.checks import shapes
from ape.dispatch.checks.signatures import MATMUL
from ape.dispatch.execute import PlannedCall
from ape.dispatch.products import planned, views_of
from ape.errors import ApeTypeError, ApeValueError
from ape.problem import Shape
from ape.routing import router, switch, verdict

_FULL_PRECISION = (1, 2)  # CuPy's compute types "default" and "pedantic"


def are_plain(a: Any, b: Any) -> bool:
    """Whether both are plain arrays of one dtype, on the current device, where CuPy puts its result."""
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


def _planned(a: Any, b: Any, _: None, out: Any, algo: Algo) -> PlannedCall:
    return planned(MATMUL, views_of(a, b, None, out), algo=algo, limit=verdict.WORKSPACE_LIMIT)


class _Product(router.Candidate):
    is_on_a_gpu = True

    def __init__(self, operation: str, like: Any, sides: tuple[Shape, Shape], may_round: bool) -> None:
        self.operation, self.dtype, self.may_round, self.flops = operation, like.dtype.name, may_round, 0
        self.a, self.b = (Geometry.dense(side, like.dtype, like.data.device_id) for side in sides)
        try:
            self.shape = shapes.result_shape(self.a, self.b)
        except (ApeTypeError, ApeValueError):
            self.unrouted = verdict.ODD_ARGUMENTS
            return
        self.flops = verdict.flops_per_term(like.dtype.kind == "c") * math.prod(self.shape) * self.a.shape[-1]
        if self.dtype in verdict.INTEGERS:  # which CuPy multiplies itself
            self.unrouted = verdict.no_route(self.dtype)

    def gain(self, algo: Algo) -> float:
        return gain.of_product(self.a, self.b, algo, [], verdict.WORKSPACE_LIMIT)

    def runner(self, algo: Algo) -> router.Runner:
        return partial(_run, self.shape, algo)


def _run(shape: Shape, algo: Algo, operands: Callable[[], Any], out: Any) -> Any:
    a, b = operands()
    if out is not None and not (are_plain(a, out) and out.shape == shape):
        raise ApeValueError("`out` is unlike the result.")
    return fast_path.run_uncompiled(_planned, (a, b, None, out), (algo,))


def _attempt(operation: str, a: Any, sides: tuple[Shape, Shape], operands: Callable[[], Any], out: Any = None) -> Any:
    """Finding the `operands` may copy them, so it waits for the verdict."""
    if (algo := switch.algo) is None:
        return None
    may_round = a.dtype.char in "fF" and cupy._core.get_compute_type(a.dtype) not in _FULL_PRECISION
    kind = operation, may_round, sides, a.dtype, a.data.device_id
    return router.attempt(algo, False, kind, (operands, out), partial(_Product, operation, a, sides, may_round))

"""The vendor's own GEMM on operands of any stride, or plain sums of ours where that would break the contract."""

from functools import partial
from typing import NamedTuple

import numpy as np

from ape.algos import AUTOMATIC, AnyRecipe
from ape.arrays import Geometry
from ape.costs import Card, Estimate
from ape.costs import device as costs
from ape.cuda.lower import passes
from ape.cuda.lower.main_loops import Draft, MainLoops
from ape.cuda.lower.product import dots
from ape.cuda.runtime import Arena, Program, Ref, Step, cublas, in_workspace, rebound
from ape.cuda.runtime.program import ONE, ZERO, GemmCall, Gemms
from ape.formats import BFLOAT16, DOUBLES, FLOAT16, FLOAT32, FLOAT64
from ape.problem import Product

_FORMATS = {FLOAT16: "fp16", BFLOAT16: "bf16"}


def _as_blas_matrix(x: Geometry) -> cublas.Matrix | None:
    """How cuBLAS can address `x`, if it can."""
    *batch, rows, columns = x.shape
    if any(stride % x.dtype.itemsize for stride in x.strides):
        return None
    *batch_strides, row_stride, column_stride = (stride // x.dtype.itemsize for stride in x.strides)
    batch_stride = batch_strides[-1] if batch else 0
    if batch_stride < 0 or any(batch_strides[i] != batch_strides[i + 1] * batch[i + 1] for i in range(len(batch) - 1)):
        return None
    readings = ((False, rows, row_stride, columns, column_stride), (True, columns, column_stride, rows, row_stride))
    for transposed, outer, outer_stride, inner, inner_stride in readings:
        leading = outer_stride if outer > 1 else inner
        if (inner_stride == 1 or inner == 1) and inner <= leading <= cublas.MAX_DIMENSION:
            return cublas.Matrix(transposed, leading, batch_stride)
    return None


class _Place(NamedTuple):
    """Where cuBLAS finds a matrix: in the caller's array, or in a dense copy in the workspace."""

    geometry: Geometry
    matrix: cublas.Matrix
    address: Ref

    @classmethod
    def of(cls, x: Geometry, name: str, dtype: np.dtype, arena: Arena, is_apart: bool = False) -> "_Place":
        if not is_apart and x.dtype == dtype and (matrix := _as_blas_matrix(x)):
            return cls(x, matrix, Ref(name))
        dense = Geometry.dense(x.shape, dtype, x.device)
        return cls.of(dense, name, dtype, arena)._replace(address=in_workspace(arena.take(dense.nbytes)))


def _finishes_apart(problem: Product) -> bool:
    """Whether a pass of ours follows cuBLAS's plain sums, for an epilogue or for `alpha`.

    Some of cuBLAS's kernels multiply an operand by `alpha` first, and a small one then underflows.
    """
    guards_alpha = problem.attenuates and problem.algo in AUTOMATIC and problem.dtype not in DOUBLES
    return guards_alpha or problem.epilogue is not None


def draft(problem: Product, recipe: AnyRecipe, card: Card, loops: MainLoops) -> Draft:
    if dots.takes(problem):
        return dots.draft(problem, card)
    return Draft(_estimate(problem, card), partial(_program, problem, card))


def _program(problem: Product, card: Card) -> Program:
    """Return the GEMM, on two operands of one type, to that type or FP32. Any epilogue follows, on FP32 sums."""
    inputs = problem.a.dtype if problem.a.dtype == problem.b.dtype and problem.dtype != FLOAT64 else problem.dtype
    is_apart = _finishes_apart(problem)
    sums = FLOAT32 if is_apart and not problem.is_complex else problem.dtype
    arena = Arena(scratch_bytes := cublas.scratch_bytes(problem.low_workspace))
    a, b = _Place.of(problem.a, "a", inputs, arena), _Place.of(problem.b, "b", inputs, arena)
    out = _Place.of(problem.out, "out", sums, arena, is_apart)
    name = _FORMATS.get(inputs, inputs.name)
    types = cublas.types_for(f"{name} to {name}" if sums.itemsize == 2 else name)
    gemm = cublas.Gemm(*types, problem.m, problem.n, problem.k, a.matrix, b.matrix, out.matrix, problem.matrices)
    multiply = Gemms((GemmCall(gemm),), 0, scratch_bytes)

    moved = {name: x for name, x in (("a", a), ("b", b), ("out", out)) if x.address != Ref(name)}
    copied = {name: x for name, x in moved.items() if name != "out"}
    if problem.c and not is_apart:
        copied["c"] = out
    steps: list[Step] = [
        passes.copy(card, getattr(problem, name), Ref(name), x.geometry, x.address) for name, x in copied.items()
    ]
    bindings = {name: x.address for name, x in moved.items()} | ({"alpha": ONE, "beta": ZERO} if is_apart else {})
    steps.append(rebound(multiply, **bindings) if bindings else multiply)
    if is_apart and not problem.is_complex:
        steps.append(passes.apply_epilogue(card, problem, out.address.offset))
    elif "out" in moved:
        scale = Ref("alpha") if is_apart else ONE
        steps.append(passes.copy(card, out.geometry, out.address, problem.out, Ref("out"), scale))
    return Program(tuple(steps), arena.size)


def _estimate(problem: Product, card: Card) -> Estimate:
    """Return the time with the casts before cuBLAS and the epilogue after it, which are passes over memory."""
    a, b = problem.a, problem.b
    is_narrow = a.dtype == b.dtype and a.dtype.itemsize == 2
    casts = [x.size for x in (a, b) if x.dtype.itemsize == 2 and not is_narrow]
    finished = [problem.out.size] if _finishes_apart(problem) else []
    gemm = costs.dgemm if problem.dtype in DOUBLES else costs.hgemm if is_narrow else costs.sgemm
    seconds = gemm(card.rates, problem) + costs.passes(card.rates, casts, finished)
    return Estimate(seconds, len(casts + finished), gemms=1)

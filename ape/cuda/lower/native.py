"""The vendor's own GEMM on operands of any stride."""

from dataclasses import dataclass, replace

import numpy as np

from ape.algos import AUTOMATIC
from ape.arrays import Geometry
from ape.cuda.lower import passes
from ape.cuda.lower.layout import Arena
from ape.cuda.runtime import cublas
from ape.cuda.runtime.device import Gpu
from ape.cuda.runtime.program import Step, Steps
from ape.formats import BFLOAT16, DOUBLES, FLOAT16, FLOAT32, FLOAT64
from ape.problem import Operands, Problem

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


@dataclass(frozen=True)
class _Place:
    """Where cuBLAS finds a matrix: in the caller's array, or in a dense copy in the workspace."""

    geometry: Geometry
    matrix: cublas.Matrix
    offset: int | None = None

    @classmethod
    def of(cls, x: Geometry, dtype: np.dtype, arena: Arena) -> "_Place":
        if x.dtype == dtype and (matrix := _as_blas_matrix(x)):
            return cls(x, matrix)
        dense = Geometry.dense(x.shape, dtype, x.device)
        return replace(cls.of(dense, dtype, arena), offset=arena.take(dense.nbytes))

    def address(self, own: int, operands: Operands) -> int:
        return own if self.offset is None else operands.workspace + self.offset


def finishes_apart(problem: Problem) -> bool:
    """Whether a pass of ours follows cuBLAS's plain sums, for an epilogue or for `alpha`.

    Some of cuBLAS's kernels multiply an operand by `alpha` first, and a small one then underflows.
    """
    guards_alpha = problem.attenuates and problem.algo in AUTOMATIC and problem.dtype not in DOUBLES
    return guards_alpha or problem.epilogue is not None


def build(gpu: Gpu, problem: Problem) -> Steps:
    """cuBLAS takes two operands of one type, and gives that type or FP32. An epilogue follows it, on FP32 sums."""
    inputs = problem.a.dtype if problem.a.dtype == problem.b.dtype and problem.dtype != FLOAT64 else problem.dtype
    is_apart, sums = finishes_apart(problem), problem.out
    if is_apart:
        sums = Geometry.dense(sums.shape, sums.dtype if problem.is_complex else FLOAT32, problem.device)
    gpu.load([passes.copy_kernel(inputs), passes.copy_kernel(sums.dtype)])
    arena = Arena()
    scratch_size = cublas.scratch_bytes(problem)
    scratch = arena.take(scratch_size)
    a, b, out = (
        _Place.of(problem.a, inputs, arena),
        _Place.of(problem.b, inputs, arena),
        _Place.of(sums, sums.dtype, arena),
    )
    if is_apart:
        out = replace(out, offset=arena.take(sums.nbytes))
    name = _FORMATS.get(inputs, inputs.name)
    kind = f"{name} to {name}" if sums.dtype.itemsize == 2 else name
    gemm = cublas.Gemm(kind, problem.m, problem.n, problem.k, a.matrix, b.matrix, out.matrix, problem.matrices)

    def copy_in(name: str, source: Geometry, place: _Place) -> Step:
        launch = passes.copy(gpu, source, place.geometry)

        def step(operands: Operands) -> None:
            address, target = getattr(operands, name), place.address(operands.out, operands)
            if address != target:  # `out` may be `c`
                launch(operands._replace(c=address, out=target, beta=1.0))

        return step

    def multiply(operands: Operands) -> None:
        addresses = a.address(operands.a, operands), b.address(operands.b, operands)
        with cublas.borrowed_handle(gpu, operands.stream, operands.workspace + scratch, scratch_size) as handle:
            scalars = (1, 0) if is_apart else (operands.alpha, operands.beta)
            gemm(handle, *addresses, out.address(operands.out, operands), *scalars)

    operands = (("a", problem.a, a), ("b", problem.b, b))
    steps = [copy_in(name, source, place) for name, source, place in operands if place.offset is not None]
    if problem.c and not is_apart:
        steps.append(copy_in("c", problem.c, out))
    steps.append(multiply)
    if is_apart and not problem.is_complex:
        finish = passes.apply_epilogue(gpu, problem)
        steps.append(lambda operands: finish(operands._replace(a=out.address(0, operands))))
    elif out.offset is not None:
        copy_out = passes.copy(gpu, out.geometry, problem.out)
        steps.append(lambda x: copy_out(x._replace(c=out.address(0, x), beta=x.alpha if is_apart else 1.0)))
    return Steps(steps, arena.size)

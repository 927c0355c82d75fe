"""The passes over an array that multiply no matrices: a copy, an epilogue, and the mirror of a triangle."""

import numpy as np

from ape.arrays import Geometry
from ape.costs.cards import Card
from ape.cuda.lower.layout import Layout, ceil_div
from ape.cuda.runtime.compiler import Kernel
from ape.cuda.runtime.device import Gpu
from ape.cuda.runtime.program import Launch, Launches, Steps
from ape.formats import BFLOAT16, COMPLEX64, COMPLEX128, FLOAT16, FLOAT32, FLOAT64
from ape.problem import Problem

_THREADS = 256
_ELEMENTS = {
    FLOAT16: "u16",
    BFLOAT16: "u16",
    FLOAT32: "float",
    FLOAT64: "double",
    COMPLEX64: "Complex<float>",
    COMPLEX128: "Complex<double>",
}

APPLY_EPILOGUE = Kernel.of("apply_epilogue")
MIRROR = Kernel.of("mirror")
_MIRROR_SIDE = 64


def copy_kernel(dtype: np.dtype) -> Kernel:
    return Kernel.of("scaled_copy", ELEMENT=_ELEMENTS[dtype])


KERNELS = (copy_kernel(FLOAT16), copy_kernel(FLOAT32), APPLY_EPILOGUE.variant(has_epilogue=True))


def _copy_launch(card: Card, source: Geometry | None, target: Geometry) -> Launch:
    """out = beta * c, or zeros."""
    if target.is_column_major:  # threads run along the last axis
        source, target = source and source.transposed(), target.transposed()
    layout = Layout.of_result(source, target)
    blocks = min(ceil_div(target.size, _THREADS), 32 * card.sms)
    return Launch(copy_kernel(target.dtype), layout, (blocks, 1), _THREADS)


def copy(gpu: Gpu, source: Geometry | None, target: Geometry) -> Launches:
    gpu.load([copy_kernel(target.dtype)])
    return Launches(gpu, _copy_launch(gpu.card, source, target))


def apply_epilogue(gpu: Gpu, problem: Problem) -> Launches:
    gpu.load([APPLY_EPILOGUE.variant(has_epilogue=bool(problem.epilogue))])
    blocks = min(ceil_div(problem.matrices * problem.m * ceil_div(problem.n, 4), _THREADS), 64 * gpu.card.sms)
    return Launches(gpu, Launch(APPLY_EPILOGUE, Layout.of_problem(problem), (blocks, 1), _THREADS))


def mirror(gpu: Gpu, problem: Problem) -> Steps:
    gpu.load([MIRROR])
    side = ceil_div(problem.n, _MIRROR_SIDE)
    return Steps([Launches(gpu, Launch(MIRROR, Layout.of_problem(problem), (side * (side + 1) // 2, 1), _THREADS))])


def scale_only(gpu: Gpu, problem: Problem) -> Steps:
    """A float product with nothing to multiply."""
    if problem.epilogue:
        launch = apply_epilogue(gpu, problem)
        return Steps([lambda operands: launch(operands._replace(a=0, alpha=1))])
    return Steps([copy(gpu, problem.c, problem.out)])

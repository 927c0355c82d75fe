"""The passes over an array that multiply no matrices: a copy, an epilogue, and a sum of planes."""

import numpy as np

from ape.algos import AnyRecipe
from ape.arrays import Geometry, ceil_div
from ape.costs import Card
from ape.cuda.lower.arguments import CopyArgs, EpilogueArgs, PlanesArgs, with_epilogue
from ape.cuda.lower.main_loops import UNKNOWN, Draft, MainLoops
from ape.cuda.runtime import Arena, Kernel, Launch, Program, Ref, rebound
from ape.cuda.runtime.program import ONE, Rebound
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

APPLY_EPILOGUE = Kernel.of("apply_epilogue", EpilogueArgs)
ADD_PLANES = Kernel.of("add_planes", PlanesArgs)
_ADD_THREADS = 128


def copy_kernel(dtype: np.dtype) -> Kernel:
    return Kernel.of("scaled_copy", CopyArgs, ELEMENT=_ELEMENTS[dtype])


KERNELS = (copy_kernel(FLOAT16), copy_kernel(FLOAT32), with_epilogue(APPLY_EPILOGUE))


def scaled_copy(card: Card, source: Geometry | None, target: Geometry, is_conjugated: bool = False) -> Launch:
    """Return the launch that sets out = beta * c, or zeros."""
    if target.is_column_major:  # threads run along the last axis
        source, target = source and source.transposed(), target.transposed()
    blocks = min(ceil_div(target.size, _THREADS), 32 * card.sms)
    args = CopyArgs.of_result(source, target, is_conjugated=is_conjugated)
    return args.launch(copy_kernel(target.dtype), (blocks, 1), _THREADS)


def copy(
    card: Card, source: Geometry, at: Ref, target: Geometry, to: Ref, scale: Ref = ONE, is_conjugated: bool = False
) -> Rebound:
    launch = scaled_copy(card, source, target, is_conjugated)
    return Rebound({"c": at, "out": to, "beta": scale}, (launch,), unless_in_place=True)


def apply_epilogue(card: Card, problem: Problem, sums: int | None) -> Launch:
    """Finish the dense sums at this offset in the workspace, or zeros."""
    blocks = min(ceil_div(problem.matrices * problem.m * ceil_div(problem.n, 4), _THREADS), 64 * card.sms)
    args = EpilogueArgs.of(problem, has_sums=sums is not None, sums=sums or 0)
    return args.launch(APPLY_EPILOGUE, (blocks, 1), _THREADS)


def room_for_planes(problem: Problem, count: int, sides: tuple[int, int], arena: Arena) -> dict[str, int]:
    """Make room for the planes, and return the fields of `PlanesArgs`. A single plane is the result itself."""
    count = count if count > 1 else 0
    planes = arena.take(8 * count * problem.matrices * sides[0] * sides[1])
    return {"padded_m": sides[0], "padded_n": sides[1], "planes": planes, "plane_count": count}


def add_planes(problem: Problem, room: dict[str, int], card: Card) -> list[Launch]:
    blocks = min(ceil_div(problem.out.size, _ADD_THREADS), 32 * card.sms)
    return [PlanesArgs.of(problem, **room).launch(ADD_PLANES, (blocks, 1), _ADD_THREADS)] if room["plane_count"] else []


def scaling(problem: Problem, recipe: AnyRecipe, card: Card, loops: MainLoops) -> Draft:
    """Return the way to a float product with nothing to multiply."""
    if problem.epilogue:
        return Draft(UNKNOWN, lambda: Program((rebound(apply_epilogue(card, problem, None), alpha=ONE),)))
    return Draft(UNKNOWN, lambda: Program((scaled_copy(card, problem.c, problem.out),)))

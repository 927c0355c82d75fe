"""Which lowering serves which kinds of problem and recipe."""

from collections.abc import Callable
from typing import Any, NamedTuple

from ape.costs import Card, Estimate
from ape.cuda.lower import passes
from ape.cuda.lower.convolution import direct, emulated, transposed
from ape.cuda.lower.main_loops import MainLoops
from ape.cuda.lower.product import complexes, floats, integers, native, residues
from ape.cuda.runtime import Program


class Lowering(NamedTuple):
    """Each function takes a problem and a recipe first."""

    program: Callable[[Any, Any, Card, MainLoops], Program]
    estimate: Callable[[Any, Any, Card, MainLoops], Estimate] | None = None  # if `auto` has another way to weigh
    calls_cublas: bool = False


_NATIVE = Lowering(native.program, native.estimate, calls_cublas=True)
_RESIDUES = Lowering(residues.program, residues.estimate)

LOWERINGS = {
    ("product", "floats"): Lowering(floats.program, floats.estimate),
    ("product", "integers"): Lowering(integers.program),
    ("product", "residues"): _RESIDUES,
    ("product", "native"): _NATIVE,
    ("complex", "floats"): Lowering(complexes.program, complexes.estimate),
    ("complex", "residues"): _RESIDUES,
    ("complex", "native"): _NATIVE,
    ("convolution", "floats"): Lowering(emulated.program, emulated.estimate),
    ("convolution", "native"): Lowering(direct.program, direct.estimate),
    ("transposed", "floats"): Lowering(transposed.program, transposed.estimate),
    ("transposed", "native"): Lowering(transposed.native_program, transposed.native_estimate),
    ("scaling", "floats"): Lowering(passes.scaling),
    ("scaling", "integers"): Lowering(integers.scaling),
    ("scaling", "native"): Lowering(passes.scaling),
}

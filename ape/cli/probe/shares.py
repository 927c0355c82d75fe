"""Timing the launches of real plans, and comparing each with the ceiling that it comes nearest to."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ape.cli.probe.cases import Case, cases
from ape.cli.probe.rig import STREAM, Rig, random_values
from ape.cuda.lower import table
from ape.cuda.runtime import Kernel, Program, cublas, device, executor
from ape.problem import Operands

_PATTERN = 262_139  # values that an operand repeats: a prime, so that its rows differ


@dataclass(frozen=True)
class Share:
    product: str
    seconds: float
    ceiling: str
    rate: float  # operations or bytes a second
    share: float

    @classmethod
    def of(cls, product: str, seconds: float, work: Mapping[str, int], ceilings: Mapping[str, float]) -> "Share":
        nearest = max(work, key=lambda name: work[name] / ceilings[name])
        rate = work[nearest] / seconds
        return cls(product, seconds, nearest, rate, rate / ceilings[nearest])


def measure(rig: Rig, wanted: Collection[Kernel], ceilings: Mapping[str, float]) -> dict[Kernel, Share]:
    """Time the wanted kernels. Each plan runs whole and in order, so every kernel finds what its predecessor leaves."""
    found: dict[Kernel, Share] = {}
    pattern, ordinal = cache(partial(random_values, count=_PATTERN)), rig.gpu.ordinal
    for case in cases(rig.gpu.card.architecture, rig.gpu.card.sms):
        if not any(kernel.name in case.busy and kernel not in found for kernel in wanted):
            continue
        program = table.lower(case.problem, case.problem.recipe, device.described(ordinal), case.engine).program()
        steps = [Program((step,)) for step in program.steps]
        kernels = [next((launch.kernel for launch in step.launches()), None) for step in steps]
        new = [x for x in kernels if x and x in wanted and x.name in case.busy and x not in found]
        if not new or (None in kernels and case.engine.name == "cublas" and cublas.refusal()):
            continue
        with rig.scope():
            operands = _operands(rig, case, program, pattern)
            times = rig.seconds([partial(executor.Executable(step, ordinal), operands, STREAM, None) for step in steps])
        for kernel in new:
            work = case.work(kernel.name, program.workspace)
            found[kernel] = Share.of(str(case), times[kernels.index(kernel)], work, ceilings)
    return found


def _operands(rig: Rig, case: Case, program: Program, pattern: Callable[[np.dtype], NDArray[Any]]) -> Operands:
    problem = case.problem
    a, b, c = (rig.filled(x.nbytes, pattern(x.dtype)) if x else 0 for x in (problem.a, problem.b, problem.c))
    out, workspace = rig.allocate(problem.out.nbytes), rig.allocate(program.workspace)
    alpha, beta = (0, 1) if problem.c else (1, 0)
    return Operands.of_scalars(alpha, beta)._replace(a=a, b=b, c=c, out=out, workspace=workspace)

"""Substitution with a float32 diagonal block on a GPU, by a kernel of our own.

With many right-hand sides cuBLAS's would take a third of the whole solve, and under PyTorch it follows the TF32 flag.
"""

from ape.arrays import HOST, Geometry, View
from ape.dispatch.plans import plan_for
from ape.formats import FLOAT32
from ape.problem import Operands, Substitution


def takes(x: Geometry) -> bool:
    """Whether the kernel solves for these right-hand sides."""
    return x.device != HOST and x.dtype == FLOAT32 and x.shape[1] > 1


def substitute(triangle: View, x: View, lower: bool, unit: bool) -> None:
    """Solve in place, on the current stream. The device must be current."""
    run = plan_for(Substitution(triangle.geometry, x.geometry, lower, unit), 0).executable()
    run(Operands(a=triangle.address, out=x.address), x.framework.stream(x.geometry.device), None)
